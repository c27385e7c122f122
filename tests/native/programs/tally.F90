! Counts in a table, with work arrays, timers and a log. It crawls until a file `release` appears.
module tables
    implicit none
    integer, allocatable :: work(:, :), visits(:, :)
end module

program tally
    use marea
    use tables
#ifdef F08
    use mpi_f08
#else
    use mpi
#endif
    implicit none
    interface
        subroutine usleep(microseconds) bind(c)
            use iso_c_binding
            integer(c_int), value :: microseconds
        end subroutine
    end interface
    integer, allocatable, target :: u(:, :), v(:, :), old(:, :)
    integer :: step, rank, first, last, j, error, log, frames, here, total, tick, tock, ticks
    real :: noise
    logical :: released
    character(32) :: label

    call MPI_Init(error)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
    call marea_split(30, first, last)
    allocate (u(8, first:last), v(8, first:last), work(8, first:last), visits(8, first:last))
    do j = first, last
        u(:, j) = j
    end do
    visits = 0
    frames = 0
    ticks = 0
    noise = 0
    call random_init(repeatable=.true., image_distinct=.false.)
    if (rank == 0) call marea_open(log, 'log.txt')

    ! It counts in twos.
    step = 0
    do while (marea_step(step, 12000, [marea_block('u', u)]))
        call system_clock(tick)
        if (step == 0 .and. rank == 0) write (log, '(a)') 'step total'
        work = 3*u + step
        v = mod(work, 1009)
        call move_alloc(u, old)
        call move_alloc(v, u)
        call move_alloc(old, v)
#ifdef FORGETS
        visits = visits + mod(u, 2)
        call random_number(noise)
#endif
        if (mod(step, 40) == 0) then
            here = sum(u)
            call MPI_Allreduce(here, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
            write (label, '(a, i0)') 'step ', step
            if (rank == 0) write (log, *) trim(label), total
#ifdef FORGETS
            frames = frames + 1
#endif
        end if
        inquire (file='release', exist=released)
        if (.not. released) call usleep(20000)
        call system_clock(tock)
        ticks = ticks + tock - tick
        step = step + 2
    end do

    here = sum(u) + sum(visits)
    call MPI_Allreduce(here, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
    if (rank == 0) print *, total, frames, noise, ticks < 0
    call MPI_Finalize(error)
end program
