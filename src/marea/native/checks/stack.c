/* The local variables of the functions that have called marea_step, in memory and in registers. */
#include "checks.h"

#include <dlfcn.h>
#include <string.h>
#include <unwind.h>

/* Compilers put single variables at one end of a frame, and arrays between. */
enum { MAX_FRAMES = 32, EDGE_BYTES = 8192, PIECE_BYTES = 4096, MAX_PIECES = 128 };

/* The registers that survive a call, by their DWARF numbers. */
#if defined(__x86_64__)
static const int REGISTERS[] = {3, 6, 12, 13, 14, 15};
#elif defined(__aarch64__)
static const int REGISTERS[] = {19, 20, 21, 22, 23, 24, 25, 26, 27, 28,
                                72, 73, 74, 75, 76, 77, 78, 79};
#else
static const int REGISTERS[] = {-1};
#endif
enum { REGISTER_COUNT = sizeof REGISTERS / sizeof *REGISTERS };

/* The frames beyond the library's, from the innermost. Each ends where the next begins. */
struct trace {
    struct frame {
        uintptr_t start, code, function;
    } frames[MAX_FRAMES];
    int count;
    /* As the innermost has them. It has saved those of the others in its frame. */
    uint64_t registers[REGISTER_COUNT];
};

static struct trace first;
static struct mra_region regions[MAX_FRAMES];

static _Unwind_Reason_Code add_frame(struct _Unwind_Context *context, void *argument)
{
    struct trace *trace = argument;
    uintptr_t code = _Unwind_GetIP(context) - 1;
    if (mra_is_library_code(code)) {
        trace->count = 0;
        return _URC_NO_REASON;
    }
    for (int index = 0; trace->count == 0 && index < REGISTER_COUNT; index++)
        trace->registers[index] =
            REGISTERS[index] < 0 ? 0 : _Unwind_GetGR(context, REGISTERS[index]);
    trace->frames[trace->count++] =
        (struct frame){_Unwind_GetCFA(context), code, _Unwind_GetRegionStart(context)};
    return trace->count < MAX_FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

static bool is_users(const struct frame *frame)
{
    Dl_info object, own;
    return dladdr((void *)frame->code, &object) && dladdr(__start_marea_text, &own) &&
           (object.dli_fbase == own.dli_fbase || mra_is_users(object.dli_fname));
}

/* Offsets count from the stack pointer, since a frame that is realigned varies at its other end. */
void mra_watch_stack(void)
{
    char function[MRA_NAME_BYTES / 2];
    _Unwind_Backtrace(add_frame, &first);
    for (int index = 0; index + 1 < first.count; index++) {
        struct mra_extent extent = {first.frames[index].start, first.frames[index + 1].start};
        if (extent.end <= extent.start || !is_users(&first.frames[index]))
            continue;
        size_t pieces = (extent.end - extent.start) / MAX_PIECES / PIECE_BYTES + 1;
        char *name = mra_allocate(NULL, sizeof function + 32);
        mra_name_code(first.frames[index].code, false, function);
        sprintf(name, "a local variable of %s", function);
        regions[index] =
            (struct mra_region){name, extent, EDGE_BYTES, pieces * PIECE_BYTES, false, NULL};
        mra_watch(&regions[index]);
    }
}

bool mra_is_on_stack(uintptr_t address)
{
    for (int index = 0; index < first.count; index++)
        if (regions[index].extent.start <= address && address < regions[index].extent.end)
            return true;
    return false;
}

static void report_registers(const struct trace *now)
{
    char name[MRA_NAME_BYTES];
    struct mra_change changes[2];
    for (int index = 0; index < REGISTER_COUNT; index++) {
        struct mra_word word = {first.registers[index], now->registers[index], 0, 0};
        snprintf(name, sizeof name, "%s (in register %d)", regions[0].name, REGISTERS[index]);
        /* A register holds one variable, so no part of what it held before lives on. */
        bool changed = word.then != word.now;
        word.then = ~word.now;
        if (changed && mra_changes_in(word, changes))
            mra_report(name, "outside", &changes[0].sums);
    }
}

void mra_report_stack(void)
{
    struct trace now = {.count = 0};
    _Unwind_Backtrace(add_frame, &now);
    for (int then = 0; then < first.count; then++)
        for (int index = 0; regions[then].name && index + 1 < now.count; index++)
            if (now.frames[index].function == first.frames[then].function &&
                now.frames[index + 1].start == regions[then].extent.end) {
                mra_report_region(&regions[then]);
                if (then == 0 && index == 0)
                    report_registers(&now);
            }
}
