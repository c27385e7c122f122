/* A new generation must run the same program: the executable, and the user's own libraries. */
#include "files.h"
#include "layout.h"

#include <fcntl.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A file's stamp is the CRC-32 of its bytes, so that building or copying it again is no edit. In a
 * checkpoint of the first release, a file above this size has its modification time instead. */
enum { ONCE_KNOWN_BY_TIME = 64 << 20 };

/* The executable comes first. */
static struct mra_files code;
static struct stat *seen;

bool mra_is_users(const char *path)
{
    static const char *const SYSTEM[] = {"/proc/", "/sys/",    "/dev/",  "/etc/",      "/run/",
                                         "/lib/",  "/usr/lib", "/lib64/", "/usr/share/"};
    for (size_t index = 0; index < sizeof SYSTEM / sizeof *SYSTEM; index++)
        if (strncmp(path, SYSTEM[index], strlen(SYSTEM[index])) == 0)
            return false;
    return !strstr(path, "/.cache/");
}

static bool take_stamp(const char *path, struct mra_file *file, struct stat *status)
{
    char buffer[1 << 15];
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    bool known = fstat(descriptor, status) == 0;
    file->size = status->st_size;
    file->stamp = 0;
    for (ssize_t got; (got = read(descriptor, buffer, sizeof buffer)) > 0;)
        file->stamp = mra_crc((uint32_t)file->stamp, buffer, (size_t)got);
    close(descriptor);
    return known;
}

static void add(const char *path, const char *contents)
{
    size_t count = (size_t)code.count;
    code.each = mra_allocate(code.each, (count + 1) * sizeof *code.each);
    seen = mra_allocate(seen, (count + 1) * sizeof *seen);
    memset(&code.each[count], 0, sizeof *code.each);
    snprintf(code.each[count].path, PATH_MAX, "%s", path);
    code.count += take_stamp(contents, &code.each[count], &seen[count]);
}

static int add_library(struct dl_phdr_info *library, size_t bytes, void *unused)
{
    char path[PATH_MAX];
    (void)bytes, (void)unused;
    if (strchr(library->dlpi_name, '/') && realpath(library->dlpi_name, path) && mra_is_users(path))
        add(path, path);
    return 0;
}

/* The link leads to what runs, even if its name has since been given to another file. */
void mra_note_code(void)
{
    char path[PATH_MAX] = "", *gone;
    if (readlink("/proc/self/exe", path, sizeof path - 1) < 0)
        return;
    if ((gone = strstr(path, " (deleted)")))
        *gone = '\0';
    add(path, "/proc/self/exe");
    dl_iterate_phdr(add_library, NULL);
}

struct mra_files mra_list_code(void)
{
    size_t bytes = (size_t)code.count * sizeof *code.each;
    struct mra_files copy = {mra_allocate(NULL, bytes), code.count};
    if (bytes)
        memcpy(copy.each, code.each, bytes);
    return copy;
}

static bool differ(const struct mra_file *a, const struct mra_file *b)
{
    return a->size != b->size || a->stamp != b->stamp;
}

void mra_refuse_edit(const char *path)
{
    if (!mra_refused())
        snprintf(mra_refusal.edited, sizeof mra_refusal.edited, "%.999s", path);
    mra_refuse("%s was edited or removed after the job began, so a new generation would not run "
               "the same program; put it back, and build a copy", path);
}

void mra_check_code_unedited(void)
{
    struct mra_file now;
    struct stat status;
    for (int64_t index = 0; index < code.count; index++) {
        const struct mra_file *then = &code.each[index];
        bool untouched = stat(then->path, &status) == 0 && mra_same_file(&status, &seen[index]) &&
                         memcmp(&status.st_ctim, &seen[index].st_ctim, sizeof status.st_ctim) == 0;
        if (!untouched && (!take_stamp(then->path, &now, &status) || differ(&now, then)))
            mra_refuse_edit(then->path);
    }
}

static bool has_its_time(const struct stat *now, const struct mra_file *then)
{
    return then->size > ONCE_KNOWN_BY_TIME && then->size == now->st_size &&
           then->stamp == now->st_mtime;
}

const char *mra_edited_since(const struct mra_files *before)
{
    for (int64_t ours = 0; ours < code.count; ours++)
        for (int64_t theirs = 0; theirs < before->count; theirs++)
            if ((ours + theirs == 0 ||
                 strcmp(code.each[ours].path, before->each[theirs].path) == 0) &&
                differ(&code.each[ours], &before->each[theirs]) &&
                !has_its_time(&seen[ours], &before->each[theirs]))
                return code.each[ours].path;
    return NULL;
}
