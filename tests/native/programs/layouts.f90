! Fortran's fields, whose every cell is checked on arrival, and a file written as it goes.
! It steps until a file `release` appears.
module particles
    use, intrinsic :: iso_c_binding
    implicit none
    integer :: rank, ranks
    type :: particle
        integer :: id
        real(c_double) :: x(3)
    end type
contains
    integer(c_int) function owner(record) bind(c)
        integer(c_int), intent(in) :: record
        owner = mod(record, ranks)
    end function
end module

program layouts
    use marea
    use mpi
    use particles
    implicit none
    integer, parameter :: n = 7, total = 23
    real, allocatable, target :: rows(:, :), wide(:, :), tile(:, :, :)
    complex(c_double), allocatable, target :: matrix(:, :)
    real(c_double), allocatable, target :: history(:)
    type(particle), target :: swarm(total)
    character(5), target :: label
    logical, target :: flag
    integer, target :: count, tally(3, 2)
    integer(c_int64_t), target :: step
    integer :: first, last, error, i, j, log
    logical :: released

    call MPI_Init(error)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
    call marea_split(n, first, last)
    allocate (rows(first - 2:last + 2, 3), wide(8, first:last), source=-1.0)
    allocate (tile(0:5, first - 1:last + 1, 2), source=-1.0)
    allocate (matrix(n + 1, n), source=(0.0_c_double, 0.0_c_double))
    if (rank == 0) allocate (history(4), source=0.0_c_double)
    label = ''
    flag = .false.
    count = 0
    tally = 0
    if (.not. marea_resumed()) call visit(.true.)
    if (rank == 0) call marea_open(log, 'log.txt')
    if (rank == 0) write (log, '(a)') 'steps'

    step = 0
    do while (marea_step(step, marea_forever, [ &
                         marea_block('rows', rows, halo=2, dim=1), &
                         marea_block('wide', wide(2::3, :)), &
                         marea_tile('tile', tile, [4, n, 2], [1, first, 1], [1, 1, 0], &
                                    [.false., .true., .false.]), &
                         marea_cyclic('matrix', matrix, [1, 0, n, n, 2, 2, 0, 0, n + 1], &
                                      ranks, 1, rank, 0), &
                         marea_records('swarm', swarm, count, c_funloc(owner)), &
                         marea_plain('label', label), marea_plain('flag', flag), &
                         marea_sum('tally', tally(2, :)), marea_root('history', history)]))
        call visit(.false.)
        if (rank == 0) write (log, '(i0)') step
        step = step + 1
        inquire (file='release', exist=released)
        call MPI_Bcast(released, 1, MPI_LOGICAL, 0, MPI_COMM_WORLD, error)
        if (released) exit
    end do
    call marea_leave()
    if (rank == 0) print '(i0)', step
    call MPI_Finalize(error)

contains

    subroutine hold(found, wanted, setting)
        real, intent(inout) :: found
        integer, intent(in) :: wanted
        logical, intent(in) :: setting
        if (setting) found = real(wanted)
        if (nint(found) /= wanted) error stop 'a cell is wrong'
    end subroutine

    ! Sets the state, or checks it.
    subroutine visit(setting)
        logical, intent(in) :: setting
        integer, allocatable :: mine(:)
        do j = first - 2, last + 2
            do i = 1, 3
                call hold(rows(j, i), 10*j + i, setting)
                if (first <= j .and. j <= last) call hold(wide(3*i - 1, j), 100*j + i, setting)
            end do
        end do
        do j = first - 1, last + 1
            do i = 0, 5
                call hold(tile(i, j, 2), 10*modulo(j - 1, n) + i, setting)
            end do
        end do
        mine = pack([(i, i=1, n)], [(mod(ishft(i - 1, -1), ranks) == rank, i=1, n)])
        do j = 1, n
            if (setting) matrix(:size(mine), j) = cmplx(mine, j, c_double)
            if (any(abs(matrix(:size(mine), j) - cmplx(mine, j, c_double)) > 0)) error stop 'matrix'
        end do
        mine = pack([(i, i=1, total)], [(mod(i, ranks) == rank, i=1, total)])
        if (setting) then
            count = size(mine)
            swarm(:count) = [(particle(mine(i), mine(i)), i=1, count)]
            label = 'marea'
            flag = .true.
            if (rank == 0) tally(2, :) = [5, 6]
            if (rank == 0) history = 9
        end if
        if (count /= size(mine) .or. any(mod(swarm(:count)%id, ranks) /= rank)) error stop 'owners'
        if (nint(sum(swarm(:count)%x(3))) /= sum(mine)) error stop 'swarm'
        if (label /= 'marea' .or. .not. flag .or. any(nint(wide(1, :)) /= -1)) error stop 'plain'
        if (any(tally(2, :) /= merge([5, 6], 0, rank == 0))) error stop 'sum'
        if (any(tally(1, :) /= 0)) error stop 'beside the sum'
        if (rank == 0) then
            if (any(nint(history) /= 9)) error stop 'root'
        end if
    end subroutine

end program
