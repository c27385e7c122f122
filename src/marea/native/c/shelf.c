/* A program outside the queue keeps its own checkpoints, as marea/protocol/shelf.py lays out. */
#include "steps.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MARK ".marea-checkpoint"

struct path {
    char text[PATH_MAX];
};

static struct path joined(const char *folder, const char *name)
{
    struct path path;
    if (snprintf(path.text, sizeof path.text, "%s/%s", folder, name) >= PATH_MAX)
        path.text[0] = '\0';
    return path;
}

static struct path named(const char *name)
{
    return joined(mra_launch()->shelf, name);
}

static bool exists(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0;
}

static bool is_link(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0 && S_ISLNK(status.st_mode);
}

static bool is_file(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

/* A checkpoint of marea 0.1.0 has no mark, and is known by how its index begins. */
static bool is_mareas(const char *folder)
{
    static const char *const HEADERS[] = {"marea native checkpoint ", "{\"marea_checkpoint\":"};
    char start[32] = "";
    errno = 0;
    /* Whoever would resume from another user's checkpoint must hear why they cannot. */
    if (is_file(joined(folder, MARK).text) || errno == EACCES)
        return true;
    struct path index = joined(folder, "index");
    int file = is_file(index.text) ? open(index.text, O_RDONLY | O_CLOEXEC) : -1;
    if (file < 0)
        return false;
    bool was_read = read(file, start, sizeof start - 1) > 0;
    close(file);
    return was_read && (strncmp(start, HEADERS[0], strlen(HEADERS[0])) == 0 ||
                        strncmp(start, HEADERS[1], strlen(HEADERS[1])) == 0);
}

/* The N of `step-N` or `marea-step-N`, or -1 for any other name. */
static int64_t step_in(const char *name)
{
    int64_t step;
    char again[32];
    name += strncmp(name, "marea-", 6) == 0 ? 6 : 0;
    if (sscanf(name, "step-%18" SCNd64, &step) != 1)
        return -1;
    sprintf(again, "step-%" PRId64, step);
    return strcmp(again, name) == 0 ? step : -1;
}

/* Whether the shelf holds a `step-N` of the user's. */
static bool is_crowded(const char *shelf)
{
    bool crowded = false;
    DIR *folder = opendir(shelf);
    for (struct dirent *entry; folder && !crowded && (entry = readdir(folder));)
        crowded = step_in(entry->d_name) >= 0 && !is_mareas(joined(shelf, entry->d_name).text);
    if (folder)
        closedir(folder);
    return crowded;
}

/* Where the checkpoint of a step is, or is going to be. */
static struct path of_step(const char *shelf, int64_t step)
{
    char name[48];
    sprintf(name, "marea-step-%" PRId64, step);
    struct path prefixed = joined(shelf, name), plain = joined(shelf, name + 6);
    return !is_mareas(plain.text) && (is_mareas(prefixed.text) || is_crowded(shelf)) ? prefixed
                                                                                     : plain;
}

/* Moves the files that marea wrote in a checkpoint, or removes them if `to` is NULL. The program
 * may have written its own there too, and those stay. The files by which a checkpoint is known go
 * last. */
static void clear_out(const char *checkpoint, const char *to)
{
    static const char *const LAST[] = {
        "appended", "job.json", "checks.json", "checks.json.partial", "contents.json", "index", MARK,
    };
    DIR *folder = is_link(checkpoint) || !is_mareas(checkpoint) ? NULL : opendir(checkpoint);
    if (!folder)
        return;
    for (size_t last = 0; last < sizeof LAST / sizeof *LAST;) {
        struct dirent *entry = last ? NULL : readdir(folder);
        const char *name = entry ? entry->d_name : LAST[last++];
        if (entry && (strncmp(name, "rank-", 5) != 0 || !name[5] ||
                      name[5 + strspn(name + 5, "0123456789")]))
            continue;
        if (to)
            rename(joined(checkpoint, name).text, joined(to, name).text);
        else
            unlink(joined(checkpoint, name).text);
    }
    closedir(folder);
    rmdir(checkpoint);
}

static void set_aside(const char *damaged)
{
    char aside[PATH_MAX + 32];
    for (int number = 1; number == 1 || exists(aside); number++) {
        int length = sprintf(aside, "%s.damaged", damaged);
        if (number > 1)
            sprintf(aside + length, ".%d", number);
        clear_out(aside, NULL);
    }
    if (!is_link(damaged) && mkdir(aside, 0700) == 0) {
        clear_out(damaged, aside);
        mra_keep_appends(aside);
    }
}

char *mra_absolute(const char *path)
{
    char *folder = path[0] == '/' ? NULL : getcwd(NULL, 0), *whole;
    while (strncmp(path, "./", 2) == 0)
        path += 2;
    if (asprintf(&whole, "%s%s%s", folder ? folder : "", folder ? "/" : "", path) < 0)
        mra_abort("out of memory");
    free(folder);
    return whole;
}

int64_t mra_newest_on_shelf(const char *shelf, int64_t below)
{
    int64_t newest = -1, step;
    DIR *folder = opendir(shelf);
    for (struct dirent *entry; folder && (entry = readdir(folder));)
        if ((step = step_in(entry->d_name)) > newest && step < below &&
            is_mareas(joined(shelf, entry->d_name).text))
            newest = step;
    if (folder)
        closedir(folder);
    return newest;
}

void mra_journal_on_shelf(const char *shelf, char path[PATH_MAX])
{
    int64_t step = mra_newest_on_shelf(shelf, INT64_MAX);
    strcpy(path, (step < 0 ? joined(shelf, ".marea-appended")
                           : joined(of_step(shelf, step).text, "appended")).text);
}

/* The path of the draft with this number, followed by `suffix`. */
static struct path draft_path(int number, const char *suffix)
{
    char name[64];
    if (number == 1)
        snprintf(name, sizeof name, MRA_DRAFT "%s", suffix);
    else
        snprintf(name, sizeof name, MRA_DRAFT "-%d%s", number, suffix);
    return named(name);
}

static void drop_if_mareas(struct path draft)
{
    if (!is_link(draft.text) && is_mareas(draft.text))
        mra_remove_folder(draft.text);
}

/* Removes marea's own drafts, and gives the first number whose names the user has not taken. */
static int drop_drafts(void)
{
    for (int number = 1;; number++) {
        struct path whole = draft_path(number, ""), partial = draft_path(number, ".partial");
        drop_if_mareas(whole);
        drop_if_mareas(partial);
        if (!exists(whole.text) && !exists(partial.text))
            return number;
    }
}

/* Makes the marked folder in which the ranks write. The result is the draft's number, or else 0
 * with errno set. */
static int new_draft(void)
{
    int number = drop_drafts();
    struct path partial = draft_path(number, ".partial");
    if (mkdir(partial.text, 0700) != 0)
        return 0;
    int mark = open(joined(partial.text, MARK).text, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (mark >= 0 && close(mark) == 0)
        return number;
    int cause = errno;
    rmdir(partial.text);
    errno = cause;
    return 0;
}

void mra_check_shelf(void)
{
    const char *shelf = mra_launch()->shelf;
    if (mra_world.rank != 0)
        return;
    const char *obstacle = mra_hold_folder(shelf);
    if (!obstacle && !marea_resumed() && mra_newest_on_shelf(shelf, INT64_MAX) >= 0)
        obstacle = "another run has just saved itself there";
    if (!obstacle) {
        if (!marea_resumed())
            unlink(named(".marea-appended").text);
        if (new_draft()) {
            drop_drafts();
            return;
        }
        obstacle = strerror(errno);
    }
    mra_refuse("cannot keep checkpoints in %.1000s: %s; set MAREA_CHECKPOINT_DIR to another folder",
               shelf, obstacle);
}

void mra_open_shelved(struct mra_source *source)
{
    static struct path place;
    const char *shelf = mra_launch()->shelf;
    for (int64_t step = INT64_MAX, damaged = -1;; damaged = step) {
        if (mra_world.rank == 0)
            step = mra_newest_on_shelf(shelf, step);
        /* The last keeps its name, lest the next run begin afresh and overwrite the outputs. */
        if (mra_world.rank == 0 && damaged >= 0 && step >= 0)
            set_aside(place.text);
        mra_broadcast(&step, sizeof step, 0);
        if (step < 0) {
            mra_refuse("no checkpoint in %s is whole; remove it to begin again", shelf);
            mra_give_up();
        }
        place = of_step(shelf, step);
        if (mra_open_source(place.text, source) || !mra_refusal.damaged)
            return;
        mra_say("warning: %s", mra_refusal.reason);
        mra_forget_refusal();
        mra_close_source(source);
    }
}

static bool name_draft(const char *draft, const char *name)
{
    if (exists(name)) {
        errno = EEXIST;
        return is_mareas(name);
    }
    return rename(draft, name) == 0 && mra_sync_folder(name, "..");
}

/* The newest stays, and one to fall back on. */
static void keep_draft(const char *draft, int64_t step)
{
    const char *shelf = mra_launch()->shelf;
    struct path kept = of_step(shelf, step);
    if (!name_draft(draft, kept.text))
        mra_refuse("cannot write the checkpoint %s: %m", kept.text);
    int64_t old = mra_newest_on_shelf(shelf, mra_newest_on_shelf(shelf, INT64_MAX));
    while ((old = mra_newest_on_shelf(shelf, old)) >= 0)
        clear_out(of_step(shelf, old).text, NULL);
}

void mra_shelve(const struct mra_boundary *at)
{
    struct mra_manifest manifest = {0};
    const char *obstacle = mra_world.rank == 0 ? mra_hold_folder(mra_launch()->shelf) : NULL;
    mra_flush_streams();
    int number = 0;
    if (mra_world.rank == 0 && !obstacle && !(number = new_draft()))
        obstacle = strerror(errno);
    if (obstacle)
        mra_refuse("cannot keep checkpoints in %.1000s: %s", mra_launch()->shelf, obstacle);
    mra_broadcast(&number, sizeof number, 0);
    struct path draft = draft_path(number, "");
    if (mra_agree() && mra_capture(at, &manifest) && mra_save(&manifest, draft.text) &&
        mra_world.rank == 0)
        keep_draft(draft.text, at->step);
    if (number && mra_world.rank == 0)
        drop_drafts();
    if (!mra_agree())
        mra_say("warning: no checkpoint was written at step %" PRId64 ": %s", at->step,
                mra_refusal.reason);
    mra_forget_refusal();
    mra_free_manifest(&manifest);
}
