/* Has a field of each layout, saves before step 3, and fails unless each is right at its end. */
#include <assert.h>
#include <marea.h>

enum { ROWS = 6 };

int main(int argc, char **argv)
{
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    marea_rows mine = marea_split(ROWS);
    int all = ROWS, first = (int)mine.first, count = (int)mine.count, held = 0;
    int dealt = (ROWS - rank + ranks - 1) / ranks, desc[] = {1, 0, ROWS, 1, 1, 1, 0, 0, ROWS};
    int tile[ROWS] = {0}, records[ROWS] = {0}, plain = 0, sum = 0, root = 0;
    double block[ROWS + 2] = {0}, cyclic[ROWS] = {0};
    for (int row = 0; row < count && !marea_resumed(); row++)
        block[row + 1] = tile[row] = records[held++] = first + row;
    for (int row = 0; row < dealt && !marea_resumed(); row++)
        cyclic[row] = rank + row * ranks;

    FILE *log = rank == 0 ? marea_fopen("log.txt", "w") : NULL;
    for (int step = 0;
         marea_step(step, 5, marea_block(block, count + 2, 1, MPI_DOUBLE, 1),
                    marea_tile(tile, 1, &all, &count, &first, NULL, NULL, MPI_INT),
                    marea_cyclic(cyclic, desc, ranks, 1, rank, 0, MPI_DOUBLE),
                    marea_records(records, &held, ROWS, MPI_INT, NULL),
                    marea_plain(&plain, 1, MPI_INT), marea_sum(&sum, 1, MPI_INT),
                    marea_root(&root, 1, MPI_INT));
         step++) {
        plain++, root++, sum += count;
        if (log)
            fprintf(log, "%d\n", step);
        if (log && step >= 3) {
            FILE *late = marea_fopen("late.txt", "a");
            fprintf(late, "%d\n", step);
            fclose(late);
        }
        if (step == 2)
            marea_checkpoint();
    }

    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    assert(plain == 5 && sum == 5 * ROWS && held == count && (rank || root == 5));
    for (int row = 0; row < count; row++)
        assert(block[row + 1] == first + row && tile[row] == first + row &&
               records[row] == first + row);
    for (int row = 0; row < dealt; row++)
        assert(cyclic[row] == rank + row * ranks);
    MPI_Finalize();
}
