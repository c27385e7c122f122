/* The sizes of files that are first opened for appending after a checkpoint, which cannot know of
 * them. marea/protocol/shelf.py gives the format. Nothing here is collective. */
#include "steps.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <unistd.h>

const char *mra_shelf(void)
{
    const char *shelf = mra_launch()->address ? getenv("MAREA_SHELF") : mra_launch()->shelf;
    shelf = shelf ? shelf : mra_learnt_shelf;
    return shelf[0] ? shelf : NULL;
}

/* False for a run that keeps no checkpoints. */
static bool find_journal(char path[PATH_MAX])
{
    const char *shelf = mra_shelf();
    if (!shelf)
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
    mra_open_receipt_book();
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

/* Copies what follows `size` to a new file among the cuts, whose path it leaves in `kept`. */
static bool keep_end(const char *path, off_t size, char kept[PATH_MAX])
{
    const char *cuts = mra_launch()->address ? getenv("MAREA_CUTS") : NULL;
    if (!cuts && !mra_shelf())
        return errno = ENOENT, false;
    int length = snprintf(kept, PATH_MAX, "%.4000s%s", cuts ? cuts : mra_shelf(), cuts ? "" : "/cut");
    mkdir(kept, 0700);
    snprintf(kept + length, (size_t)(PATH_MAX - length), "/%.50s.XXXXXX", strrchr(path, '/') + 1);
    ssize_t sent = -1;
    int from = open(path, O_RDONLY | O_CLOEXEC), to = from < 0 ? -1 : mkostemp(kept, O_CLOEXEC);
    while (to >= 0 && (sent = sendfile(to, from, &size, 1 << 30)) > 0)
        continue;
    if (from >= 0)
        close(from);
    return to >= 0 && close(to) == 0 && sent == 0;
}

#define UNCUT "warning: %s is not cut back, and may repeat lines from byte %lld on, because "

void mra_cut_appended(const char *path, int64_t size)
{
    char kept[PATH_MAX];
    struct stat before, now;
    if (stat(path, &before) != 0 || before.st_size <= size)
        return;
    enum mra_author author = mra_author(path, size, before.st_size);
    if (author == MRA_PRESUMABLY_THIS_JOB && !keep_end(path, size, kept))
        mra_say(UNCUT "its end cannot be kept: %m", path, (long long)size);
    else if (author == MRA_OTHERS_TOO || stat(path, &now) != 0 || now.st_size != before.st_size)
        mra_say(UNCUT "another program has added to it too", path, (long long)size);
    else if (truncate(path, size) != 0)
        mra_abort("cannot go on with %s: %m", path);
    else if (author == MRA_PRESUMABLY_THIS_JOB)
        mra_say("the last %lld bytes of %s were cut off, since the job will write its own again; "
                "in case some were another job's, they are kept in %s",
                (long long)(before.st_size - size), path, kept);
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
        mra_cut_appended(path, mra_max(size, 0));
        if (size < 0 && stat(path, &status) == 0 && !status.st_size && unlink(path) != 0)
            mra_abort("cannot go on with %s: %m", path);
    }
    free(entry);
    fclose(journal);
    unlink(name);
}
