/* The sizes of files that are first opened for appending after a checkpoint, which cannot know of
 * them. marea/protocol/shelf.py gives the format. Nothing here is collective. */
#include "steps.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

static void find_journal(const char *shelf, char path[PATH_MAX])
{
    int64_t step = mra_newest_on_shelf(shelf, INT64_MAX);
    if (step < 0)
        snprintf(path, PATH_MAX, "%s/appended", shelf);
    else
        snprintf(path, PATH_MAX, "%s/step-%" PRId64 "/appended", shelf, step);
}

void mra_note_append(const char *path)
{
    char name[PATH_MAX], buffer[2 * PATH_MAX];
    struct stat status;
    const char *shelf = mra_launch()->address ? getenv("MAREA_SHELF") : mra_launch()->shelf;
    if (!shelf || !shelf[0])
        return;
    find_journal(shelf, name);
    FILE *journal = fopen(name, "ae");
    if (!journal)
        return;
    /* One write, since ranks share the file. */
    setvbuf(journal, buffer, _IOFBF, sizeof buffer);
    fprintf(journal, "%lld %s%c", stat(path, &status) == 0 ? (long long)status.st_size : -1, path,
            0);
    fclose(journal);
}

void mra_undo_appends(void)
{
    char name[PATH_MAX], *entry = NULL, *path;
    size_t room = 0;
    struct stat status;
    find_journal(mra_launch()->shelf, name);
    FILE *journal = fopen(name, "re");
    if (!journal)
        return;
    for (ssize_t got; (got = getdelim(&entry, &room, 0, journal)) > 0 && !entry[got - 1];) {
        long long size = strtoll(entry, &path, 10);
        if (*path++ != ' ' || stat(path, &status) != 0 || !S_ISREG(status.st_mode))
            continue;
        if (size < 0 ? unlink(path) != 0 : status.st_size > size && truncate(path, size) != 0)
            mra_abort("cannot go on with %s: %m", path);
    }
    free(entry);
    fclose(journal);
    unlink(name);
}
