! Rank 1 sleeps in each step, and rank 0 waits for it, through the binding that F08 chooses.
program waits
    use marea
#ifdef F08
    use mpi_f08
#else
    use mpi
#endif
    implicit none
    interface
        subroutine usleep(microseconds) bind(c)
            use, intrinsic :: iso_c_binding
            integer(c_int), value :: microseconds
        end subroutine
    end interface
    integer, target :: step
    integer :: rank, first, last, total, error
    type(marea_answer) :: answer

    call MPI_Init(error)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
    call marea_split(10, first, last)
    step = 0
    do while (marea_step(step, marea_forever, [marea_field ::]))
        answer = marea_request(2 + marea_seed(1)*0)
        if (answer%outcome /= marea_pending) error stop 'nobody has answered'
        if (rank == 1) call usleep(10000)
        call MPI_Barrier(MPI_COMM_WORLD, error)
        if (rank == 1) call usleep(10000)
        call MPI_Allreduce(rank, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
        if (total /= 1) error stop 'the call did not pass through'
        step = step + 1
    end do
end program
