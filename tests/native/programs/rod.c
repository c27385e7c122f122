/* Heat in a rod, with scratch arrays, timers and a report every few steps. It crawls until a file
 * `release` appears. Each macro FORGETS_… adds something that only the last line reads. */
#include <marea.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { CELLS = 600, STEPS = 6000 };

static double waited;

int main(int argc, char **argv)
{
    int rank, ranks, frames = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    marea_rows mine = marea_split(CELLS);
    int n = (int)mine.count, left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;
    long *u = calloc(n + 2, sizeof *u), *next = calloc(n + 2, sizeof *next);
    long *flux = malloc((n + 1) * sizeof *flux), *dose = calloc(n, sizeof *dose);
    long here = 0, all = 0, seconds = 0;
    double now = 0, peak = 0, max_flux = 0;
    char label[32];
    MPI_Request requests[4];
    MPI_Status statuses[4];
    time_t began = time(NULL) - 1;
    for (int i = 1; i <= n; i++)
        u[i] = (mine.first + i) % 17 * 1000;

    for (int step = 0; marea_step(step, STEPS, marea_block(u, n + 2, 1, MPI_LONG, 1)); step++) {
        double before = MPI_Wtime();
        MPI_Irecv(&u[0], 1, MPI_LONG, left, 0, MPI_COMM_WORLD, &requests[0]);
        MPI_Irecv(&u[n + 1], 1, MPI_LONG, right, 1, MPI_COMM_WORLD, &requests[1]);
        MPI_Isend(&u[n], 1, MPI_LONG, right, 0, MPI_COMM_WORLD, &requests[2]);
        MPI_Isend(&u[1], 1, MPI_LONG, left, 1, MPI_COMM_WORLD, &requests[3]);
        MPI_Waitall(4, requests, statuses);
        waited += MPI_Wtime() - before;
        max_flux = 0;
        for (int i = 0; i <= n; i++) {
            flux[i] = (u[i + 1] - u[i]) / 3;
            max_flux = flux[i] > max_flux ? flux[i] : max_flux;
        }
        for (int i = 1; i <= n; i++)
            next[i] = u[i] + flux[i] - flux[i - 1] + (mine.first + i + step) % 5;
        long *old = u;
        u = next, next = old;
#ifdef FORGETS_TIME
        now += 0.5;
#endif
#ifdef FORGETS_PEAK
        peak = step % 5000 + 1.5 > peak ? step % 5000 + 1.5 : peak;
#endif
#ifdef FORGETS_ARRAY
        for (int i = 0; i < n; i++)
            dose[i] += u[i + 1];
#endif
        if (step % 20 == 0) {
            sprintf(label, "after step %d", step);
            if (rank == 0)
                printf("%s: %ld\n", label, u[1]);
#ifdef FORGETS_FRAMES
            frames++;
#endif
        }
        seconds = time(NULL) - began;
        if (access("release", F_OK) != 0)
            usleep(20000);
    }

    for (int i = 0; i < n; i++)
        here += u[i + 1] * (mine.first + i) + dose[i];
    MPI_Reduce(&here, &all, 1, MPI_LONG, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0)
        printf("%ld at time %g, in %d frames, up to %g%s\n", all, now, frames, peak,
               waited < 0 || seconds < 0 || max_flux < 0 ? "?" : "");
    free(u), free(next), free(flux), free(dose);
    return MPI_Finalize();
}
