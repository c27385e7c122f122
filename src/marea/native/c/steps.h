/* The loop, and what happens between two of its steps. All is collective unless it says not. */
#ifndef MRA_STEPS_H
#define MRA_STEPS_H

#include "state.h"

/* The program, between two steps. */
struct mra_boundary {
    int64_t step, limit;
    const marea_field *fields;
    int count;
    /* The steps that this generation has taken, whatever the program adds to `step` in each. */
    int64_t taken;
    const void *variable;
    size_t variable_bytes;
};

/* step.c. Not collective. */
int64_t mra_read_integer(const void *variable, size_t bytes);
/* The limit as the protocol writes it. The text lasts until the next call. */
const char *mra_total_steps(int64_t limit);

/* arrival.c: how a resumed generation comes by its state. Both return only on success. */
/* Fills the single plain values, and gives the step. */
int64_t mra_arrive(const struct mra_layout *layout);
/* Fills the rest, and returns once the job is ours. True if `*limit` is an earlier run's. */
bool mra_take_over(const marea_field *fields, int count, int64_t *limit);

/* termination.c. Not collective. A program that has a handler of its own keeps it. */
void mra_catch_termination(void);

/* pause.c */
bool mra_capture(const struct mra_boundary *at, struct mra_manifest *manifest);
/* Rank 0 brings the order. It returns to go on, or ends the program. */
void mra_pause(struct mra_message *order, const struct mra_boundary *at, int64_t stopped);
/* Moves the agreed reason aside, and refuses every later pause with it. */
void mra_refuse_pauses(void);
/* Tells the supervisor the agreed reason, and forgets it. A step of -1 is unknown. */
void mra_send_refusal(int resize, int64_t step);

/* check.c: looks for orders and wishes, and says in how many steps to look again. */
void mra_begin_checks(int64_t step);
int64_t mra_check(const struct mra_boundary *at);
extern bool mra_checkpoint_wanted;

/* checks/evidence.c. All of these do nothing unless the supervisor has asked for evidence. Only
 * mra_observe_setup, mra_inspect and mra_observe_if_due are collective. */
void mra_note_arrival(void);
void mra_observe_setup(const struct mra_boundary *at, const struct mra_layout *layout);
void mra_begin_observing(const struct mra_boundary *at);
/* Leaves out the variables that are known to be harmless, unless `everything` is wanted. */
void mra_inspect(const struct mra_boundary *at, bool everything);
void mra_open_window(const struct mra_boundary *at);
void mra_observe_if_due(const struct mra_boundary *at);
int64_t mra_steps_to_observation(const struct mra_boundary *at);
void mra_observe_end(const struct mra_boundary *at);

/* shelf.c: checkpoints outside the queue. The first three are not collective. */
char *mra_absolute(const char *path);
/* The highest step below `below`, or -1. */
int64_t mra_newest_on_shelf(const char *shelf, int64_t below);
void mra_journal_on_shelf(const char *shelf, char path[PATH_MAX]);
void mra_check_shelf(void);
void mra_open_shelved(struct mra_source *source);
void mra_shelve(const struct mra_boundary *at);

/* folder_lock.c. Call it before each change to the folder, which it makes if need be. The result is
 * why the folder is not this run's, or NULL. Not collective. */
const char *mra_hold_folder(const char *folder);

/* journal.c. Not collective. Only a new run, from a checkpoint that was made in the folder `before`,
 * undoes appends; within one job the supervisor does. */
void mra_note_append(const char *path);
/* The folder of this run's checkpoints, in the queue or outside it; or NULL. */
const char *mra_shelf(void);
/* Cuts a file that was opened for appending, unless others have added to it since. */
void mra_cut_appended(const char *path, int64_t size);
void mra_undo_appends(const char *before);
/* Adds the journal of a checkpoint that has been set aside to that of the newest. */
void mra_keep_appends(const char *damaged);

/* wishes.c: the signal and the period that ask for a checkpoint. Not collective. */
void mra_read_wishes(void);
bool mra_take_wish(void);
void mra_restart_period(void);

/* request.c. Not collective. */
void mra_begin_requests(struct mra_answer inherited);
void mra_hear_answer(struct mra_answer answer);
void mra_send_request(bool last_chance);

/* meter.c: each rank's compute time. Only mra_measure is collective. */
void mra_restart_meter(void);
bool mra_meter_is_due(void);
void mra_measure(int64_t steps);

#endif
