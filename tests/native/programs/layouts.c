/* Random fields of every layout, split anew at each size, whose every cell is checked on arrival.
 * Usage: layouts SEED. It steps until a file `release` appears. */
#include <assert.h>
#include <marea.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ROUNDS = 25, FIELDS = 4 * ROUNDS, POISON = -7777777 };

static int rank, ranks, count;
static marea_field fields[FIELDS + 4];
static struct expectation {
    int *found, *wanted;
    size_t cells;
} expected[FIELDS];

/* Shapes are drawn alike in every generation, splits alike on every rank of one. */
static unsigned shapes, splits;

static int draw(unsigned *seed, int low, int high)
{
    return low + rand_r(seed) % (high - low + 1);
}

static void cut(int size, int parts, int mine, int *start, int *length)
{
    for (int part = 0, from = 0; part < parts; part++) {
        int to = part == parts - 1 ? size : draw(&splits, from, size);
        if (part == mine)
            *start = from, *length = to - from;
        from = to;
    }
}

static struct expectation *expect(size_t cells)
{
    expected[count] =
        (struct expectation){calloc(cells + 1, sizeof(int)), calloc(cells + 1, sizeof(int)), cells};
    return &expected[count];
}

static void add_block(int large)
{
    int size = draw(&shapes, 1, 12), width = large ? 70000 : draw(&shapes, 1, 90);
    int halo = draw(&shapes, 0, 3), start = 0, rows = 0;
    cut(size, ranks, rank, &start, &rows);
    struct expectation *each = expect((size_t)(rows + 2 * halo) * width);
    for (size_t cell = 0; cell < each->cells; cell++)
        each->wanted[cell] = (start - halo) * width + (int)cell;
    fields[count++] = marea_block(each->found, rows + 2 * halo, width, MPI_INT, halo);
}

static void add_tile(int large)
{
    int dims = large ? 2 : draw(&shapes, 1, 3), left = ranks, place = rank;
    int sizes[3], own[3], starts[3], halos[3], periods[3];
    size_t cells = 1;
    for (int dim = 0; dim < dims; dim++) {
        int parts = dim == dims - 1 ? left : draw(&splits, 1, left);
        while (left % parts)
            parts--;
        sizes[dim] = !large ? draw(&shapes, 1, 9) : dim ? large : 20000;
        halos[dim] = draw(&shapes, 0, 2);
        periods[dim] = draw(&shapes, 0, 1);
        cut(sizes[dim], parts, place % parts, &starts[dim], &own[dim]);
        left /= parts, place /= parts;
        cells *= own[dim] ? own[dim] + 2 * halos[dim] : 0;
    }
    struct expectation *each = expect(cells);
    for (size_t cell = 0; cell < cells; cell++)
        for (int dim = dims - 1, rest = (int)cell, weight = 1; dim >= 0; dim--, weight *= 300) {
            int length = own[dim] + 2 * halos[dim],
                index = starts[dim] - halos[dim] + rest % length;
            each->wanted[cell] +=
                weight * (periods[dim] ? (index + 2 * sizes[dim]) % sizes[dim] : index);
            rest /= length;
        }
    fields[count++] = marea_tile(each->found, dims, sizes, own, starts, halos, periods, MPI_INT);
}

static void add_cyclic(void)
{
    int m = draw(&shapes, 1, 20), n = draw(&shapes, 1, 20), nprow = draw(&splits, 1, ranks);
    int npcol = ranks / nprow, inside = rank < nprow * npcol, leading = m + draw(&splits, 0, 2);
    int myrow = inside ? rank / npcol : -1, mycol = inside ? rank % npcol : -1;
    int desc[9] = {1, 0, m, n, 0, 0, 0, 0, leading};
    desc[4] = draw(&splits, 1, 4), desc[5] = draw(&splits, 1, 4);
    desc[6] = draw(&splits, 0, nprow - 1), desc[7] = draw(&splits, 0, npcol - 1);
    struct expectation *each = expect((size_t)leading * n);
    for (size_t cell = 0; cell < each->cells; cell++)
        each->wanted[cell] = POISON;
    for (int j = 0, column = 0; j < n; j++)
        if ((j / desc[5] + desc[7]) % npcol == mycol) {
            for (int i = 0, row = 0; i < m; i++)
                if ((i / desc[4] + desc[6]) % nprow == myrow)
                    each->wanted[column * leading + row++] = 100 * i + j;
            column++;
        }
    fields[count++] = marea_cyclic(each->found, desc, nprow, npcol, myrow, mycol, MPI_INT);
}

static void add_values(void)
{
    int length = draw(&shapes, 0, 5), kind = draw(&shapes, 0, 1);
    struct expectation *each = expect(length);
    for (int cell = 0; cell < length; cell++)
        each->wanted[cell] = kind || rank == 0 ? 10 + cell : POISON;
    fields[count++] =
        kind ? marea_plain(each->found, length, MPI_INT) : marea_root(each->found, length, MPI_INT);
}

static int owner(const void *record)
{
    return *(const int *)record * 7 % ranks;
}

int main(int argc, char **argv)
{
    enum { RECORDS = 101 };
    int dealt[RECORDS], *owned = NULL, dealt_count = 0, owned_count = 0, capacity = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    shapes = atoi(argv[1]), splits = 1000 * shapes + ranks;
    for (int round = 0; round < ROUNDS; round++) {
        add_block(round == 0);
        add_tile(round == 1 ? 30 : round == 2 ? 200 : 0);
        add_cyclic();
        add_values();
    }
    for (struct expectation *each = expected; each < expected + FIELDS; each++)
        for (size_t cell = 0; cell < each->cells; cell++)
            each->found[cell] = marea_resumed() ? POISON : each->wanted[cell];

    double parts[2] = {rank + 1, 0};
    long total = marea_resumed() ? 0 : ranks * (ranks + 1) / 2;
    if (!marea_resumed() && rank == ranks - 1) {
        owned = malloc(sizeof dealt);
        for (capacity = RECORDS; owned_count < RECORDS; owned_count++, dealt_count++)
            owned[owned_count] = dealt[dealt_count] = owned_count;
    }
    fields[count++] = marea_sum(parts, 2, MPI_DOUBLE);
    fields[count++] = marea_plain(&total, 1, MPI_LONG);
    fields[count++] = marea_records(dealt, &dealt_count, RECORDS, MPI_INT, NULL);
    fields[count++] = marea_growing_records(&owned, &owned_count, &capacity, MPI_INT, owner);

    int checked = 0, released = 0;
    for (short step = 0; marea_step_fields(step, MAREA_FOREVER, fields, count); step++) {
        if (marea_resumed() && !checked++) {
            marea_rows mine = marea_split(RECORDS);
            int at = 0;
            for (struct expectation *each = expected; each < expected + FIELDS; each++)
                assert(memcmp(each->found, each->wanted, each->cells * sizeof(int)) == 0);
            assert(total > 0 && parts[0] == (rank == 0 ? total : 0));
            assert(dealt_count == mine.count);
            for (int record = 0; record < dealt_count; record++)
                assert(dealt[record] == mine.first + record);
            for (int record = 0, seen; record < RECORDS; record++) {
                for (int other = seen = 0; other < owned_count; other++)
                    seen += owned[other] == record;
                assert(seen == (owner(&record) == rank));
                at += seen;
            }
            assert(at == owned_count && at <= capacity);
            if (rank == 0)
                printf("all arrived on %d\n", ranks);
        }
        usleep(10000);
        released = access("release", F_OK) == 0;
        MPI_Bcast(&released, 1, MPI_INT, 0, MPI_COMM_WORLD);
        if (released)
            break;
    }
    marea_leave();
    free(owned);
    MPI_Finalize();
}
