/* The supervisor's side of things: the variables and messages of marea/protocol/runtime.py. */
#ifndef MRA_LINK_H
#define MRA_LINK_H

#include "world.h"

#include <limits.h>
#include <sys/uio.h>

/* launch.c. The address is NULL outside the queue. */
struct mra_launch {
    const char *address, *token, *network;
    int generation, ranks;
};
const struct mra_launch *mra_launch(void);
/* This rank's rows out of n, as marea_split gives them. */
int64_t mra_share(int64_t n, int64_t *first);
/* Whether the program's split would follow new weights. */
extern bool mra_follows_weights;

enum mra_verb { MRA_NOTHING, MRA_PAUSE, MRA_CONTINUE, MRA_RETIRE, MRA_FETCH, MRA_GO, MRA_ANSWERED };

struct mra_message {
    enum mra_verb verb;
    int generation, resize;
    /* Pause's checkpoint, or Fetch's source. */
    char place[PATH_MAX];
};

/* json.c */
bool mra_parse(const char *line, struct mra_message *message);
/* In quotes. The text lasts until the next call. */
const char *mra_quoted(const char *text);
/* A number of seconds, in a form that no locale changes. */
#define MRA_SECONDS "%llde-9"
#define mra_nanoseconds(seconds) ((long long)((seconds) * 1e9))

/* link.c. Only a rank that has connected sends and hears anything, and once the supervisor is
 * gone, none does. mra_connect gives the supervisor's process id, or 0. */
int mra_connect(void);
/* `members` each begin with a comma. */
void mra_send(const char *type, const char *members, ...) __attribute__((format(printf, 2, 3)));
/* MRA_NOTHING if no order comes in time, or ever. A negative time has no end. */
void mra_receive(int milliseconds, struct mra_message *message);

/* sockets.c. A socket is -1, with errno set, if it cannot be had. */
#define MRA_ADDRESS_BYTES 96
int mra_dial(const char *address);
/* On this host's address in `network` or, if that is NULL, for this host only. Refuses. */
int mra_listen(const char *network, char address[MRA_ADDRESS_BYTES]);
void mra_hurry(int socket);
/* Sends or receives all of the vectors, and uses them up. */
bool mra_stream(int socket, struct iovec *vectors, int count, bool sending);
bool mra_send_all(int socket, const void *data, size_t bytes);
bool mra_receive_all(int socket, void *data, size_t bytes);

/* proof.c: each side shows that it knows the job's token, without sending it. */
bool mra_prove(int socket, bool serving);
uint64_t mra_siphash(const uint64_t key[2], const void *data, size_t bytes);
bool mra_random(void *data, size_t bytes);

#endif
