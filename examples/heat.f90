! Heat spreads over a square plate, whose left edge is kept hot. Each rank has a band of columns.
!
!     mpif90 -O2 heat.f90 $(marea build --fortran) -o heat
!     marea submit -n 1-4 --malleable -- ./heat 512 100000
program heat
    use, intrinsic :: iso_fortran_env, only: int64, real64
    use marea
    use mpi_f08
    implicit none

    real(real64), allocatable, target :: u(:, :)
    real(real64), allocatable :: next(:, :)
    integer :: n, step, steps, rank, first, last, left, right, i, j

    call MPI_Init()
    n = argument(1, 512)
    steps = argument(2, 5000)
    if (n < 1 .or. n > 40000 .or. steps < 0) error stop 'usage: heat [SIZE from 1 to 40000 [STEPS]]'
    call MPI_Comm_rank(MPI_COMM_WORLD, rank)
    call marea_split(n, first, last)
    left = merge(rank - 1, MPI_PROC_NULL, first <= last .and. first > 1)
    right = merge(rank + 1, MPI_PROC_NULL, first <= last .and. last < n)

    ! This rank's band, inside a frame of ghost cells. It starts with warm spots all over.
    allocate (u(0:n + 1, first - 1:last + 1), next(n, first:last), source=20.0_real64)
    do j = first, last
        u(1:n, j) = [(20 + mod((i - 1)*(j - 1), 61), i=1, n)]
    end do
    if (first == 1) u(:, 0) = 100

    step = 0
    do while (marea_step(step, steps, [marea_block('u', u, halo=1)]))
        call shift(first, left, last + 1, right)
        call shift(last, right, first - 1, left)
        do j = first, last
            next(:, j) = 0.25_real64*(((u(1:n, j - 1) + u(1:n, j + 1)) + u(0:n - 1, j)) + u(2:, j))
        end do
        u(1:n, first:last) = next
        step = step + 1
    end do

    call report()
    call MPI_Finalize()

contains

    integer function argument(position, default)
        integer, intent(in) :: position, default
        character(32) :: text
        integer :: status
        argument = default
        if (position > command_argument_count()) return
        call get_command_argument(position, text)
        read (text, *, iostat=status) argument
        if (status /= 0) argument = -1
    end function

    subroutine shift(sent, to, received, from)
        integer, intent(in) :: sent, to, received, from
        call MPI_Sendrecv(u(:, sent), n + 2, MPI_DOUBLE_PRECISION, to, 0, &
                          u(:, received), n + 2, MPI_DOUBLE_PRECISION, from, 0, &
                          MPI_COMM_WORLD, MPI_STATUS_IGNORE)
    end subroutine

    ! Gathers the plate on rank 0, which prints its mean and a digest of its every bit.
    subroutine report()
        integer(int64), parameter :: prime = 1000000000039_int64
        real(real64), allocatable :: plate(:)
        integer, allocatable :: counts(:), starts(:)
        integer(int64) :: digest
        integer :: ranks
        call MPI_Comm_size(MPI_COMM_WORLD, ranks)
        allocate (plate(merge(n*n, 0, rank == 0)), counts(ranks))
        next(:, :) = u(1:n, first:last)
        call MPI_Allgather(size(next), 1, MPI_INTEGER, counts, 1, MPI_INTEGER, MPI_COMM_WORLD)
        starts = [(sum(counts(:i - 1)), i=1, ranks)]
        call MPI_Gatherv(next, size(next), MPI_DOUBLE_PRECISION, &
                         plate, counts, starts, MPI_DOUBLE_PRECISION, 0, MPI_COMM_WORLD)
        if (rank /= 0) return
        digest = 0
        do i = 1, size(plate)
            digest = mod(digest*1000003 + mod(transfer(plate(i), digest), prime), prime)
        end do
        print '(a, f0.6, a, i0, a, i0)', 'mean temperature ', sum(plate)/n/n, ' after ', steps, &
            ' steps, digest ', digest
    end subroutine

end program
