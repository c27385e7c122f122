/* Only rank 0 steps. The others go on to a barrier or, given an argument, to MPI_Finalize. */
#include <marea.h>
#include <mpi.h>

int main(int argc, char **argv)
{
    int rank;
    double sum = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0)
        for (int step = 0; marea_step(step, 3, marea_plain(&sum, 1, MPI_DOUBLE)); step++)
            sum += step;
    if (argc == 1)
        MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
