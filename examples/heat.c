/* Heat spreads over a square plate, whose top edge is kept hot. Each rank has a band of rows.
 *
 *     mpicc -O2 heat.c $(marea build) -o heat
 *     marea submit -n 1-4 --malleable -- ./heat 512 100000
 */
#include <inttypes.h>
#include <marea.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Gathers the plate on rank 0, which prints its mean and a digest of its every bit. */
static void report(const double *band, int cells, int size, int steps)
{
    int rank, ranks, width = size + 2;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int *counts = calloc(ranks, sizeof *counts), *starts = calloc(ranks, sizeof *starts);
    double *plate = rank == 0 ? malloc(sizeof *plate * size * width) : NULL;
    MPI_Gather(&cells, 1, MPI_INT, counts, 1, MPI_INT, 0, MPI_COMM_WORLD);
    for (int other = 1; other < ranks; other++)
        starts[other] = starts[other - 1] + counts[other - 1];
    MPI_Gatherv(band, cells, MPI_DOUBLE, plate, counts, starts, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    if (rank == 0) {
        double sum = 0;
        uint64_t digest = 0, bits;
        for (int i = 0; i < size; i++)
            for (int j = 1; j <= size; j++) {
                sum += plate[i * width + j];
                memcpy(&bits, &plate[i * width + j], sizeof bits);
                digest = (digest * 1000003 + bits % 1000000000039) % 1000000000039;
            }
        printf("mean temperature %.6f after %d steps, digest %" PRIu64 "\n", sum / size / size,
               steps, digest);
    }
    free(counts);
    free(starts);
    free(plate);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    int size = argc > 1 ? atoi(argv[1]) : 512, steps = argc > 2 ? atoi(argv[2]) : 5000, rank;
    if (size < 1 || size > 40000 || steps < 0) {
        fprintf(stderr, "usage: %s [SIZE from 1 to 40000 [STEPS]]\n", argv[0]);
        MPI_Finalize();
        return 2;
    }
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    marea_rows mine = marea_split(size);
    int first = mine.first, rows = mine.count, width = size + 2;
    int above = rows && first > 0 ? rank - 1 : MPI_PROC_NULL;
    int below = rows && first + rows < size ? rank + 1 : MPI_PROC_NULL;

    /* This rank's band, inside a frame of ghost cells. It starts with warm spots all over. */
    double (*u)[width] = malloc((rows + 2) * sizeof *u);
    double (*next)[width] = malloc((rows + 2) * sizeof *next);
    for (int i = 0; i < rows + 2; i++)
        for (int j = 0; j < width; j++) {
            int inside = 1 <= i && i <= rows && 1 <= j && j <= size;
            u[i][j] = first + i == 0 ? 100 : 20 + (inside ? (first + i - 1) * (j - 1) % 61 : 0);
            next[i][j] = u[i][j];
        }

    for (int t = 0; marea_step(t, steps, marea_block(u, rows + 2, width, MPI_DOUBLE, 1)); t++) {
        MPI_Sendrecv(u[1], width, MPI_DOUBLE, above, 0, u[rows + 1], width, MPI_DOUBLE, below, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Sendrecv(u[rows], width, MPI_DOUBLE, below, 0, u[0], width, MPI_DOUBLE, above, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int i = 1; i <= rows; i++)
            for (int j = 1; j <= size; j++)
                next[i][j] = 0.25 * (u[i - 1][j] + u[i + 1][j] + u[i][j - 1] + u[i][j + 1]);
        double (*old)[width] = u;
        u = next;
        next = old;
    }

    report(u[1], rows * width, size, steps);
    free(u);
    free(next);
    MPI_Finalize();
    return 0;
}
