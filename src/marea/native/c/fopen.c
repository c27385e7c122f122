/* marea_fopen: C's side of outputs.c. */
#include "files.h"

#include <fcntl.h>
#include <unistd.h>

static bool redirect(intptr_t handle, int descriptor, const char *path)
{
    int file = open(path, (fcntl(descriptor, F_GETFL) & (O_ACCMODE | O_APPEND)) | O_CREAT, 0666);
    bool done = file >= 0 && dup2(file, descriptor) >= 0 && fseek((FILE *)handle, 0, SEEK_END) == 0;
    if (file >= 0)
        close(file);
    return done;
}

FILE *marea_fopen(const char *path, const char *mode)
{
    char own[16] = "";
    if (mode[0] != 'w' && mode[0] != 'a')
        return fopen(path, mode);
    struct mra_opening *opening = mra_prepare_opening(path, mode[0] == 'a');
    if (!opening)
        return NULL;
    /* A file that goes on is there already, and the program may seek in it as "w" allows. */
    bool goes_on = mode[0] == 'w' && opening->keep && access(opening->path, F_OK) == 0;
    for (size_t from = 0, to = 0; mode[from] && to < sizeof own - 1; from++)
        if (mode[from] != 'x' || !marea_resumed())
            own[to++] = mode[from];
    FILE *file = fopen(opening->path, goes_on ? "r+" : own);
    if (file && goes_on)
        fseek(file, 0, SEEK_END);
    opening->redirect = redirect;
    opening->handle = (intptr_t)file;
    return file;
}
