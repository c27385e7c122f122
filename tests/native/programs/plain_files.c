/* Reads its input and appends to a log without marea's calls. It takes a checkpoint after step 2,
 * and dies in step 6 of its first run. It also rewrites a file that its set-up has read. */
#include <marea.h>
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    int factor = 0, total = 0;
    FILE *file = fopen("input", "r");
    if (fscanf(file, "%d", &factor) != 1)
        return 3;
    fclose(file);
    fclose(fopen("progress", "r"));
    for (int step = 0; marea_step(step, 9, marea_plain(&total, 1, MPI_INT)); step++) {
        total += factor;
        fprintf(file = fopen("log", "a"), "%d\n", total);
        fclose(file);
        fprintf(file = fopen("progress", "w"), "%d\n", step);
        fclose(file);
        if (step == 2)
            marea_checkpoint();
        if (step == 6 && !marea_resumed())
            _exit(1);
    }
    return MPI_Finalize();
}
