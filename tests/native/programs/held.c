/* Linked with --wrap=marea_step_, it makes a program's steps crawl until a file `release` appears.
 */
#include <marea.h>
#include <unistd.h>

int __real_marea_step_(void *, size_t, int64_t, const marea_field *, int);

int __wrap_marea_step_(void *step, size_t bytes, int64_t limit, const marea_field *fields,
                       int count)
{
    if (access("release", F_OK) != 0)
        usleep(50000);
    return __real_marea_step_(step, bytes, limit, fields, count);
}
