/* gfortran keeps a block of parameters on the stack for each I/O statement, and its library works
 * in that block. The linker sends the statements through here, so that the blocks do not pass for
 * variables that the steps change. */
#include "../c/waiting.h"
#include "../checks/checks.h"

/* The sizes are those of libgfortran 5, on a 64-bit machine. */
#define STATEMENT(name, bytes) \
    void __real__gfortran_st_##name(void *block); \
    void __wrap__gfortran_st_##name(void *block) \
    { \
        struct mra_extent extent = {(uintptr_t)block, (uintptr_t)block + (bytes)}; \
        if (mra_waiting.observed && mra_is_on_stack(extent)) \
            mra_hide(extent); \
        __real__gfortran_st_##name(block); \
    }

STATEMENT(read, 528)
STATEMENT(write, 528)
STATEMENT(inquire, 528)
STATEMENT(open, 344)
STATEMENT(close, 56)
STATEMENT(flush, 48)

/* With default integers, SYSTEM_CLOCK counts milliseconds. */
void __real__gfortran_system_clock_4(int32_t *count, int32_t *rate, int32_t *largest);
void __wrap__gfortran_system_clock_4(int32_t *count, int32_t *rate, int32_t *largest)
{
    static _Thread_local struct mra_skew skew;
    __real__gfortran_system_clock_4(count, rate, largest);
    if (count && *count >= 0)
        *count = (int32_t)((*count + mra_skew(&skew, 7, 64)) & INT32_MAX);
}
