/* The memory that the program's own code has allocated, named by where that was done. */
#include "checks.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* A block up to this size may be a struct, and is compared word by word while that is cheap. */
    SMALL_BYTES = 512,
    ALL_SMALL_BYTES = 32 << 10,
    /* More blocks than this from one call are rows or nodes, and share one name. */
    MAX_NAMES_PER_SITE = 64,
};

/* The blocks that were there when the loop began, in the order of `by_site_and_age`. */
static struct watched {
    struct mra_block block;
    struct mra_region region;
} *watched;
static size_t count;

static int by_site_and_age(const void *first, const void *second)
{
    const struct mra_block *a = first, *b = second;
    if (a->site != b->site)
        return a->site < b->site ? -1 : 1;
    return (a->serial > b->serial) - (a->serial < b->serial);
}

static void sort(struct mra_blocks blocks)
{
    if (blocks.count)
        qsort(blocks.each, blocks.count, sizeof *blocks.each, by_site_and_age);
}

static char *name_block(const struct mra_block *block, size_t number, size_t siblings)
{
    char place[MRA_NAME_BYTES / 2], *name = mra_allocate(NULL, MRA_NAME_BYTES - 32);
    const char *holder = mra_static_pointing_to(block->extent.start);
    mra_name_code(block->site, true, place);
    if (siblings > MAX_NAMES_PER_SITE)
        sprintf(name, "the memory allocated in %s", place);
    else if (holder)
        sprintf(name, "the data of %.160s", holder);
    else
        sprintf(name, siblings > 1 ? "the array allocated in %s (number %zu)"
                                   : "the array allocated in %s", place, number);
    return name;
}

static void watch_site(const struct mra_block *blocks, size_t siblings)
{
    static size_t small_bytes;
    bool pooled = siblings > MAX_NAMES_PER_SITE;
    char *name = NULL;
    for (const struct mra_block *each = blocks; each < blocks + siblings; each++) {
        size_t bytes = each->extent.end - each->extent.start;
        if (!mra_is_readable(each->extent))
            continue;
        bool small = !pooled && bytes <= SMALL_BYTES && (small_bytes += bytes) <= ALL_SMALL_BYTES;
        name = pooled && name ? name : name_block(each, (size_t)(each - blocks) + 1, siblings);
        struct watched *added = MRA_APPEND(watched, count);
        *added = (struct watched){*each, {name, each->extent, small * bytes, bytes, true, NULL}};
        mra_watch(&added->region);
    }
}

void mra_watch_heap(struct mra_blocks blocks)
{
    sort(blocks);
    for (size_t first = 0, end = 0; first < blocks.count; first = end) {
        while (end < blocks.count && blocks.each[end].site == blocks.each[first].site)
            end++;
        watch_site(blocks.each + first, end - first);
    }
}

void mra_report_heap(struct mra_blocks blocks)
{
    char place[MRA_NAME_BYTES / 2], name[MRA_NAME_BYTES];
    uintptr_t named = 0;
    sort(blocks);
    for (const struct mra_block *each = blocks.each; each < blocks.each + blocks.count; each++) {
        const struct watched *old =
            count ? bsearch(each, watched, count, sizeof *watched, by_site_and_age) : NULL;
        if (!mra_is_readable(each->extent))
            continue;
        if (old) {
            mra_report_region(&old->region);
            continue;
        }
        if (named != each->site) {
            mra_name_code(named = each->site, true, place);
            sprintf(name, "the memory that a step allocates in %s", place);
        }
        mra_report_whole(name, each->extent);
    }
}
