/* The sizes of files that are first opened for appending after a checkpoint, which cannot know of
 * them. marea/protocol/shelf.py gives the format. Nothing here is collective. */
#include "steps.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* False for a run that keeps no checkpoints. */
static bool find_journal(char path[PATH_MAX])
{
    const char *shelf = mra_launch()->address ? getenv("MAREA_SHELF") : mra_launch()->shelf;
    shelf = shelf ? shelf : mra_learnt_shelf;
    if (!shelf[0])
        return false;
    mra_journal_on_shelf(shelf, path);
    return true;
}

enum { CHECKSUM_DIGITS = 8 };

static const char *checksum_of(const char *noted)
{
    static char digits[CHECKSUM_DIGITS + 1];
    sprintf(digits, "%08" PRIx32, mra_crc(0, noted, strlen(noted)));
    return digits;
}

void mra_note_append(const char *path)
{
    char name[PATH_MAX], noted[PATH_MAX + 32], buffer[2 * PATH_MAX];
    struct stat status;
    FILE *journal = find_journal(name) ? fopen(name, "ae") : NULL;
    if (!journal)
        return;
    /* One write, since ranks share the file. */
    setvbuf(journal, buffer, _IOFBF, sizeof buffer);
    long long size = stat(path, &status) == 0 ? (long long)status.st_size : -1;
    snprintf(noted, sizeof noted, "%lld %s", size, path);
    fprintf(journal, "%s%s%c", checksum_of(noted), noted, 0);
    fclose(journal);
}

void mra_keep_appends(const char *damaged)
{
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%s/appended", damaged);
    FILE *from = fopen(name, "re"), *to = from && find_journal(name) ? fopen(name, "ae") : NULL;
    for (int byte; to && (byte = getc(from)) != EOF;)
        putc(byte, to);
    if (to)
        fclose(to);
    if (from)
        fclose(from);
}

void mra_undo_appends(const char *before)
{
    char name[PATH_MAX], *entry = NULL, *noted;
    size_t room = 0;
    struct stat status;
    FILE *journal = find_journal(name) ? fopen(name, "re") : NULL;
    if (!journal)
        return;
    for (ssize_t got; (got = getdelim(&entry, &room, 0, journal)) > 0 && !entry[got - 1];) {
        if (got <= CHECKSUM_DIGITS ||
            memcmp(entry, checksum_of(entry + CHECKSUM_DIGITS), CHECKSUM_DIGITS) != 0)
            continue;
        long long size = strtoll(entry + CHECKSUM_DIGITS, &noted, 10);
        const char *path = *noted == ' ' ? mra_moved(before, noted + 1) : "";
        if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
            continue;
        if (size < 0 ? unlink(path) != 0 : status.st_size > size && truncate(path, size) != 0)
            mra_abort("cannot go on with %s: %m", path);
    }
    free(entry);
    fclose(journal);
    unlink(name);
}
