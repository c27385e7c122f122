/* Logs its steps in the scratch folder, until a file `stop` appears. */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
#include <marea.h>

int main(void)
{
    char path[4096];
    int unused = 0;
    MPI_Init(NULL, NULL);
    sprintf(path, "%s/log", getenv("SLURM_TMPDIR"));
    FILE *log = marea_fopen(path, "w");
    for (int t = 0; marea_step(t, MAREA_FOREVER, marea_plain(&unused, 1, MPI_INT)); t++) {
        fprintf(log, "%d\n", t);
        nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
        if (t == 5)
            fclose(fopen("begun", "w"));
        if (t > 5 && access("stop", F_OK) == 0)
            break;
    }
    marea_leave();
    return MPI_Finalize();
}
