/* A program outside the queue keeps its own checkpoints, as marea/protocol/shelf.py lays out. */
#include "steps.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct path {
    char text[PATH_MAX];
};

static struct path named(const char *name)
{
    struct path path;
    snprintf(path.text, sizeof path.text, "%s/%s", mra_launch()->shelf, name);
    return path;
}

static struct path of_step(int64_t step, const char *suffix)
{
    char name[48];
    sprintf(name, "step-%" PRId64 "%s", step, suffix);
    return named(name);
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
    char name[32];
    DIR *folder = opendir(shelf);
    for (struct dirent *entry; folder && (entry = readdir(folder));)
        if (sscanf(entry->d_name, "step-%18" SCNd64, &step) == 1 && step < below &&
            sprintf(name, "step-%" PRId64, step) && strcmp(name, entry->d_name) == 0)
            newest = mra_max(newest, step);
    if (folder)
        closedir(folder);
    return newest;
}

static void drop_drafts(void)
{
    mra_remove_folder(named("draft").text);
    mra_remove_folder(named("draft.partial").text);
}

void mra_check_shelf(void)
{
    struct path draft = named("draft");
    if (mra_world.rank != 0)
        return;
    drop_drafts();
    if (!marea_resumed())
        unlink(named("appended").text);
    for (char *slash = draft.text; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(draft.text, strchr(slash + 1, '/') ? 0777 : 0700);
    }
    if (strlen(draft.text) > PATH_MAX - 64)
        errno = ENAMETOOLONG;
    else if (mkdir(draft.text, 0700) == 0 && rmdir(draft.text) == 0)
        return;
    mra_refuse("cannot keep checkpoints in %.1000s: %m; set MAREA_CHECKPOINT_DIR to another folder",
               mra_launch()->shelf);
}

void mra_open_shelved(struct mra_source *source)
{
    static struct path place;
    for (int64_t step = INT64_MAX, damaged = -1;; damaged = step) {
        if (mra_world.rank == 0)
            step = mra_newest_on_shelf(mra_launch()->shelf, step);
        /* The last keeps its name, lest the next run begin afresh and overwrite the outputs. */
        if (mra_world.rank == 0 && damaged >= 0 && step >= 0) {
            mra_remove_folder(of_step(damaged, ".damaged").text);
            rename(place.text, of_step(damaged, ".damaged").text);
            mra_keep_appends(of_step(damaged, ".damaged").text);
        }
        mra_broadcast(&step, sizeof step, 0);
        if (step < 0) {
            mra_refuse("no checkpoint in %s is whole; remove it to begin again",
                       mra_launch()->shelf);
            mra_give_up();
        }
        place = of_step(step, "");
        if (mra_open_source(place.text, source) || !mra_refusal.damaged)
            return;
        mra_say("warning: %s", mra_refusal.reason);
        mra_forget_refusal();
        mra_close_source(source);
    }
}

/* The newest stays, and one to fall back on. Half of one is never left under its name. */
static void keep_draft(int64_t step)
{
    const char *shelf = mra_launch()->shelf;
    struct path kept = of_step(step, "");
    if (access(kept.text, F_OK) != 0 &&
        (rename(named("draft").text, kept.text) != 0 || !mra_sync_folder(shelf, "."))) {
        mra_refuse("cannot write the checkpoint %s: %m", kept.text);
        return;
    }
    int64_t old = mra_newest_on_shelf(shelf, mra_newest_on_shelf(shelf, INT64_MAX));
    while (drop_drafts(), (old = mra_newest_on_shelf(shelf, old)) >= 0)
        rename(of_step(old, "").text, named("draft").text);
}

void mra_shelve(const struct mra_boundary *at)
{
    struct mra_manifest manifest;
    mra_flush_streams();
    if (mra_world.rank == 0)
        drop_drafts();
    if (mra_capture(at, &manifest) && mra_save(&manifest, named("draft").text) &&
        mra_world.rank == 0)
        keep_draft(at->step);
    if (!mra_agree())
        mra_say("warning: no checkpoint was written at step %" PRId64 ": %s", at->step,
                mra_refusal.reason);
    mra_forget_refusal();
    mra_free_manifest(&manifest);
}
