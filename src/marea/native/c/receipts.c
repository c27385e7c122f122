/* Receipts, which show which bytes of a shared file this job has appended itself.
 * marea/protocol/receipts.py gives the format. Nothing here is collective. */
#include "steps.h"

#include <dirent.h>
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#define PREFIX ".marea-receipts."
enum { WHOLE_FILE = -1, LONGEST_WRITE = 1 << 30 };

struct receipt {
    int64_t offset;
    uint32_t length, checksum;
};

/* The open file of this host's receipts. */
static int book = -1;
static struct stat book_status;

static uint32_t seed_of(const char *path)
{
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    return mra_crc(0, name, strlen(name));
}

bool mra_is_receipt_book(const struct stat *file)
{
    return book >= 0 && mra_same_file(file, &book_status);
}

bool mra_open_receipt_book(void)
{
    char path[PATH_MAX];
    struct stat status;
    struct utsname host;
    /* The program may have closed the descriptor, and reused its number. */
    if (book >= 0 && fstat(book, &status) == 0 && mra_is_receipt_book(&status)) {
        if (status.st_nlink)
            return true;
        close(book);
    }
    book = -1;
    if (!mra_shelf() || uname(&host) != 0 ||
        snprintf(path, sizeof path, "%s/" PREFIX "%s", mra_shelf(), host.nodename) >= PATH_MAX)
        return false;
    book = open(path, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600);
    return book >= 0 && fstat(book, &book_status) == 0;
}

static void keep(const char *path, int64_t offset, const void *data, size_t bytes)
{
    struct receipt receipt = {(int64_t)htole64((uint64_t)offset), htole32((uint32_t)bytes),
                              htole32(mra_crc(seed_of(path), data, bytes))};
    /* Without the receipt, the file is left uncut. */
    ssize_t unused = write(book, &receipt, sizeof receipt);
    (void)unused;
}

void mra_claim(const char *path)
{
    if (mra_open_receipt_book())
        keep(path, WHOLE_FILE, "", 0);
}

ssize_t mra_append(const char *path, int descriptor, const void *data, size_t bytes,
                   ssize_t (*put)(int, const void *, size_t))
{
    struct stat status;
    int error = errno;
    /* The scratch file of a resumed set-up has no name, and needs no receipts. */
    bool kept = fstat(descriptor, &status) == 0 && status.st_nlink && mra_open_receipt_book();
    errno = error;
    if (!kept)
        return put(descriptor, data, bytes);
    bytes = bytes < LONGEST_WRITE ? bytes : LONGEST_WRITE;
    /* The receipt comes first, since the rank may be killed between the two. */
    keep(path, status.st_size, data, bytes);
    ssize_t done = put(descriptor, data, bytes);
    off_t start = done > 0 ? lseek(descriptor, 0, SEEK_CUR) - done : 0;
    if (done > 0 && (start != status.st_size || (size_t)done != bytes))
        keep(path, start, data, (size_t)done);
    /* Fortran goes back to fill in a long record's length, which spoils the earlier receipt. */
    if (done > 0 && start < status.st_size)
        mra_claim(path);
    return done;
}

/* The receipts whose writes may lie between two offsets of one file. */
struct evidence {
    struct receipt *each;
    size_t count, room;
    bool found_book, claimed;
};

static void read_book(FILE *file, uint32_t seed, int64_t start, int64_t end, struct evidence *found)
{
    found->found_book = true;
    for (struct receipt one; fread(&one, sizeof one, 1, file) == 1;) {
        one = (struct receipt){(int64_t)le64toh((uint64_t)one.offset), le32toh(one.length),
                               le32toh(one.checksum)};
        found->claimed |= one.offset == WHOLE_FILE && one.checksum == seed;
        if (one.offset < start || !one.length || one.offset > end - one.length)
            continue;
        if (found->count == found->room) {
            found->room = 2 * found->room + 64;
            found->each = mra_allocate(found->each, found->room * sizeof one);
        }
        found->each[found->count++] = one;
    }
}

static int compare_offsets(const void *a, const void *b)
{
    const struct receipt *one = a, *other = b;
    return (one->offset > other->offset) - (one->offset < other->offset);
}

static bool matches(FILE *file, uint32_t checksum, const struct receipt *receipt)
{
    char buffer[1 << 14];
    if (fseeko(file, receipt->offset, SEEK_SET) != 0)
        return false;
    for (size_t left = receipt->length, got; left; left -= got) {
        if (!(got = fread(buffer, 1, left < sizeof buffer ? left : sizeof buffer, file)))
            return false;
        checksum = mra_crc(checksum, buffer, got);
    }
    return checksum == receipt->checksum;
}

enum mra_author mra_author(const char *path, int64_t start, int64_t end)
{
    char name[PATH_MAX];
    struct evidence found = {0};
    uint32_t seed = seed_of(path);
    FILE *file;
    DIR *folder = mra_shelf() ? opendir(mra_shelf()) : NULL;
    for (struct dirent *entry; folder && (entry = readdir(folder));)
        if (strncmp(entry->d_name, PREFIX, strlen(PREFIX)) == 0 &&
            snprintf(name, sizeof name, "%s/%s", mra_shelf(), entry->d_name) < PATH_MAX &&
            (file = fopen(name, "re"))) {
            read_book(file, seed, start, end, &found);
            fclose(file);
        }
    if (folder)
        closedir(folder);
    if (found.count && (file = fopen(path, "re"))) {
        qsort(found.each, found.count, sizeof *found.each, compare_offsets);
        int64_t proven = start;
        for (struct receipt *one = found.each; one < found.each + found.count; one++)
            if (one->offset <= proven && one->offset + one->length > proven &&
                matches(file, seed, one))
                proven = one->offset + one->length;
        start = proven;
        fclose(file);
    }
    free(found.each);
    if (start == end)
        return MRA_THIS_JOB;
    return found.claimed || !found.found_book ? MRA_PRESUMABLY_THIS_JOB : MRA_OTHERS_TOO;
}
