/* The job's files across a resize: its code must not change, and its outputs must go on. */
#ifndef MRA_FILES_H
#define MRA_FILES_H

#include "world.h"

#include <limits.h>

struct mra_file {
    char path[PATH_MAX];
    int64_t size;
    /* Of code, what an edit changes. Of an output, whether it is open. */
    int64_t stamp;
};

struct mra_files {
    struct mra_file *each;
    int64_t count;
};

/* code.c: the executable and its libraries, as rank 0 sees them. The checks refuse. */
void mra_note_code(void);
struct mra_files mra_list_code(void);
void mra_check_code_unedited(void);
void mra_check_same_code(const struct mra_files *before);
bool mra_is_users(const char *path);

/* outputs.c: the files of marea_fopen and marea_open. */
struct mra_language {
    void (*flush)(void *handle);
    /* Makes the handle write to the end of `path`, and no longer where it did. */
    bool (*redirect)(void *handle, const char *path);
};
/* Says where to write, which `scratch` may hold, and whether to keep what is there. */
struct mra_opening {
    const char *path;
    bool keep;
    char scratch[32];
};
void mra_before_opening(const char *path, bool appending, struct mra_opening *opening);
void mra_after_opening(const char *path, bool appending, const struct mra_opening *opening,
                       const struct mra_language *language, void *handle, int descriptor);
bool mra_is_output(const char *path);
/* Collective. The first flushes the outputs; the second ends the set-up, with those inherited. */
struct mra_files mra_list_outputs(void);
void mra_resume_outputs(const struct mra_files *inherited);

/* streams.c */
extern void (*mra_flush_fortran)(void);
void mra_flush_streams(void);
/* Marks each standard stream that may lead to the supervisor, and counts the marks. */
int mra_mark_end_of_setup(void);
bool mra_any_file_open(void);
/* Refuses a file that the set-up has left open for writing. */
void mra_check_nothing_open(void);
/* The lowest descriptor that is open for writing to this file, or -1. */
int mra_descriptor_of(const char *path);

#endif
