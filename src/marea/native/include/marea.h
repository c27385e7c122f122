/* marea: MPI programs that grow, shrink and move while they run.
 *
 *     for (int i = 0; marea_step(i, steps, marea_block(u, rows + 2, n, MPI_DOUBLE, 1)); i++)
 *
 * The loop's condition lists all that must survive. It is evaluated before every step, so the
 * program may swap, move and reallocate its arrays as it likes. Outside the queue, marea_step is
 * `step < steps`. A misuse prints its cause and ends the program with exit code 2.
 */
#ifndef MAREA_H
#define MAREA_H

#include <mpi.h>
#include <stdint.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MAREA_MAX_DIMS 7

/* A limit for a loop that ends when all ranks break. */
#define MAREA_FOREVER INT64_MAX

/* The rank that a record belongs to, in this generation. */
typedef int marea_owner(const void *record);

/* Made by the macros below. Its members are private. */
typedef struct {
    char name[64];
    int kind, dims, split, column_major;
    void *data;
    MPI_Datatype type;
    int64_t element;
    struct {
        int64_t length, stride, size, start, halo, block, procs, periodic;
    } axes[MAREA_MAX_DIMS];
    int *count, *capacity;
    marea_owner *owner;
} marea_field;

/* True while `step < limit`. `step` is an integer variable that the loop increases. In a resumed
 * generation the first call fills `step` and the fields; in a retired one the call exits.
 * Collective over MPI_COMM_WORLD.
 *
 * The fields are evaluated once more after `step` and the single plain values have arrived, so
 * that they may depend on those, as u[step % 2] does. */
#ifdef __cplusplus
#define marea_step(step, limit, ...) MAREA_STEP_(step, limit, {__VA_ARGS__})
#else
#define marea_step(step, limit, ...) \
    MAREA_STEP_(step, limit, (const marea_field[]){__VA_ARGS__}, \
                (int)(sizeof((const marea_field[]){__VA_ARGS__}) / sizeof(marea_field)))
#endif

/* The same, for an array of fields. Make them again whenever their data has moved. */
#define marea_step_fields(step, limit, fields, count) MAREA_STEP_(step, limit, fields, count)

/* Call it after a `break`, so that the queue need not wait for a step that never comes. */
void marea_leave(void);

/* This rank's slab of an array that is split by rows in rank order. `rows` includes `halo` ghost
 * rows at each end. */
#define marea_block(data, rows, row_length, type, halo) \
    marea_block_(#data, MAREA_CELL_(data), data, rows, row_length, type, halo)

/* This rank's tile of a row-major array, given as to MPI_Type_create_subarray. `subsizes` leaves
 * out the halos[d] ghost cells that the tile has at each end of dimension d. `halos` and `periods`
 * may be NULL. */
#define marea_tile(data, dims, sizes, subsizes, starts, halos, periods, type) \
    marea_tile_(#data, MAREA_CELL_(data), data, dims, sizes, subsizes, starts, halos, periods, type)

/* This rank's part of a ScaLAPACK matrix, from its descriptor and blacs_gridinfo. */
#define marea_cyclic(data, desc, nprow, npcol, myrow, mycol, type) \
    marea_cyclic_(#data, MAREA_CELL_(data), data, desc, nprow, npcol, myrow, mycol, type)

/* *count records, in an array with room for `capacity`. Without an `owner`, they keep their order
 * and are dealt as by marea_split. */
#define marea_records(data, count, capacity, type, owner) \
    marea_records_(#data, MAREA_CELL_(data), data, count, capacity, NULL, type, owner)

/* The same, where *pointer is NULL or from malloc. It is reallocated if *capacity is too small. */
#define marea_growing_records(pointer, count, capacity, type, owner) \
    marea_records_(#pointer, MAREA_CELL_(*(pointer)), pointer, count, 0, capacity, type, owner)

/* Values that are the same on every rank. */
#define marea_plain(data, count, type) \
    marea_plain_(#data, MAREA_CELL_(data), data, count, type)

/* Numbers of which each rank holds a part. After a resize rank 0 has the sum, the others 0. */
#define marea_sum(data, count, type) \
    marea_sum_(#data, MAREA_CELL_(data), data, count, type)

/* Values that only rank 0 holds. */
#define marea_root(data, count, type) \
    marea_root_(#data, MAREA_CELL_(data), data, count, type)

/* True in every generation but the first, even before MPI_Init. */
int marea_resumed(void);

typedef struct {
    int64_t first, count;
} marea_rows;

/* This rank's rows out of n, counted from 0. A program that splits with it can be balanced. */
marea_rows marea_split(int64_t n);

enum { MAREA_PENDING, MAREA_GRANTED, MAREA_CUT_DOWN, MAREA_DEFERRED, MAREA_IGNORED };

typedef struct {
    /* `ranks` is the size that the job has or is about to have, and 0 while it is pending. */
    int outcome, ranks;
} marea_answer;

/* Asks for this many ranks, and waits for nothing. Asking again only gives the news. */
marea_answer marea_request(int ranks);

/* Saves the state before the next step. Every rank must call it, in the same step. */
void marea_checkpoint(void);

/* A seed that no other rank or generation gets. In the first generation it is reproducible. */
uint64_t marea_seed(uint64_t seed);

/* As fopen, but a resumed generation goes on from where the state was saved. */
FILE *marea_fopen(const char *path, const char *mode);

/* For the macros. The remainder makes the compiler refuse a step that is no integer. */
#define MAREA_STEP_(step, limit, ...) \
    (marea_arriving_() ? marea_arrive_(&(step), sizeof(step), __VA_ARGS__) \
                       : (void)sizeof((step) % 2), \
     marea_step_(&(step), sizeof(step), (int64_t)(limit), __VA_ARGS__))
/* The bytes of the number that `data` points to, or 0 if that is not plain to see. */
#ifdef __cplusplus
#define MAREA_CELL_(data) marea_cell_(data)
#else
#define MAREA_CELL_(data) \
    (int)_Generic((data), double *: sizeof(double), float *: sizeof(float), int *: sizeof(int), \
                  long *: sizeof(long), long long *: sizeof(long long), default: 0)
#endif
int marea_arriving_(void);
void marea_arrive_(void *step, size_t bytes, const marea_field *fields, int count);
int marea_step_(void *step, size_t bytes, int64_t limit, const marea_field *fields, int count);
marea_field marea_block_(const char *, int, void *, int64_t, int64_t, MPI_Datatype, int);
marea_field marea_tile_(const char *, int, void *, int, const int *, const int *, const int *,
                        const int *, const int *, MPI_Datatype);
marea_field marea_cyclic_(const char *, int, void *, const int *, int, int, int, int,
                          MPI_Datatype);
marea_field marea_records_(const char *, int, void *, int *, int, int *, MPI_Datatype,
                           marea_owner *);
marea_field marea_plain_(const char *, int, void *, int64_t, MPI_Datatype);
marea_field marea_sum_(const char *, int, void *, int64_t, MPI_Datatype);
marea_field marea_root_(const char *, int, void *, int64_t, MPI_Datatype);

#ifdef __cplusplus
}

#include <initializer_list>

inline int marea_cell_(const void *) { return 0; }
inline int marea_cell_(const double *) { return sizeof(double); }
inline int marea_cell_(const float *) { return sizeof(float); }
inline int marea_cell_(const int *) { return sizeof(int); }
inline int marea_cell_(const long *) { return sizeof(long); }
inline int marea_cell_(const long long *) { return sizeof(long long); }

/* These have no frames of their own, whose leftovers would pass for the program's variables. */
__attribute__((always_inline)) inline void marea_arrive_(void *step, size_t bytes,
                                                         std::initializer_list<marea_field> fields)
{
    marea_arrive_(step, bytes, fields.begin(), static_cast<int>(fields.size()));
}

__attribute__((always_inline)) inline int marea_step_(void *step, size_t bytes, int64_t limit,
                                                      std::initializer_list<marea_field> fields)
{
    return marea_step_(step, bytes, limit, fields.begin(), static_cast<int>(fields.size()));
}
#endif

#endif
