! marea: MPI programs that grow, shrink and move while they run.
!
!     do while (marea_step(step, steps, [marea_block('u', u, halo=1)]))
!         ...
!         step = step + 1
!     end do
!
! The loop's condition lists all that must survive. Give each such variable the TARGET attribute,
! since marea_step fills it through its address. The module uses none of MPI's own, so it goes with
! mpi_f08, mpi and mpif.h alike. marea.h says more of each call.
module marea
    use, intrinsic :: iso_c_binding
    use, intrinsic :: iso_fortran_env, only: error_unit, output_unit
    implicit none
    private

    public :: marea_field, marea_step, marea_leave, marea_forever
    public :: marea_block, marea_tile, marea_cyclic, marea_records
    public :: marea_plain, marea_sum, marea_root
    public :: marea_resumed, marea_split, marea_seed, marea_open, marea_checkpoint
    public :: marea_request, marea_answer, marea_pending, marea_granted, marea_cut_down
    public :: marea_deferred, marea_ignored

    integer(c_int64_t), parameter :: marea_forever = huge(0_c_int64_t)

    enum, bind(c)
        enumerator :: marea_pending, marea_granted, marea_cut_down
        enumerator :: marea_deferred, marea_ignored
    end enum

    ! descriptors.c asserts that C's marea_field fits.
    type, bind(c) :: marea_field
        private
        integer(c_int64_t) :: words(72)
    end type

    type, bind(c) :: marea_answer
        integer(c_int) :: outcome, ranks
    end type

    type, bind(c) :: rows
        integer(c_int64_t) :: first, count
    end type

    interface
        ! True while step < limit. Both are integers, of any kind.
        logical(c_bool) function marea_step(step, limit, fields) bind(c, name='mra_fortran_step')
            import
            type(*), intent(inout), target :: step(..)
            type(*), target :: limit(..)
            type(marea_field), intent(in) :: fields(:)
        end function

        subroutine marea_leave() bind(c)
        end subroutine

        subroutine marea_checkpoint() bind(c)
        end subroutine

        type(marea_answer) function marea_request(ranks) bind(c)
            import
            integer(c_int), value :: ranks
        end function

        ! This rank's slab of an array that is split in rank order along `dim`, by default its last.
        type(marea_field) function marea_block(name, array, halo, dim) &
            bind(c, name='mra_fortran_block')
            import
            character(*, c_char), intent(in) :: name
            type(*), intent(inout), target :: array(..)
            integer(c_int), intent(in), optional :: halo, dim
        end function

        ! This rank's tile of an array of shape `sizes`. `first` is the index in it, from 1, of the
        ! first cell inside the halo. `periodic` has a logical for each dimension.
        type(marea_field) function marea_tile(name, array, sizes, first, halo, periodic) &
            bind(c, name='mra_fortran_tile')
            import
            character(*, c_char), intent(in) :: name
            type(*), intent(inout), target :: array(..)
            integer(c_int), intent(in) :: sizes(:), first(:)
            integer(c_int), intent(in), optional :: halo(:)
            type(*), intent(in), optional :: periodic(:)
        end function

        ! This rank's part of a ScaLAPACK matrix, from its descriptor and blacs_gridinfo.
        type(marea_field) function marea_cyclic(name, array, desc, nprow, npcol, myrow, mycol) &
            bind(c, name='mra_fortran_cyclic')
            import
            character(*, c_char), intent(in) :: name
            type(*), intent(inout), target :: array(..)
            integer(c_int), intent(in) :: desc(9)
            integer(c_int), value :: nprow, npcol, myrow, mycol
        end function

        ! The first `count` records along the last dimension. `owner` is c_funloc of a bind(c)
        ! function that takes a record and gives its rank.
        type(marea_field) function marea_records(name, array, count, owner) &
            bind(c, name='mra_fortran_records')
            import
            character(*, c_char), intent(in) :: name
            type(*), intent(inout), target :: array(..)
            integer(c_int), intent(inout), target :: count
            type(c_funptr), intent(in), optional :: owner
        end function

        ! The same on every rank.
        type(marea_field) function marea_plain(name, value) bind(c, name='mra_fortran_plain')
            import
            character(*, c_char), intent(in) :: name
            type(*), intent(inout), target :: value(..)
        end function

        ! Numbers of which each rank holds a part. After a resize rank 0 has the sum, the others 0.
        type(marea_field) function marea_sum(name, value) bind(c, name='mra_fortran_sum')
            import
            character(*, c_char), intent(in) :: name
            type(*), intent(inout), target :: value(..)
        end function

        ! Only rank 0 holds it.
        type(marea_field) function marea_root(name, value) bind(c, name='mra_fortran_root')
            import
            character(*, c_char), intent(in) :: name
            type(*), intent(inout), target :: value(..)
        end function

        integer(c_int) function c_resumed() bind(c, name='marea_resumed')
            import
        end function

        type(rows) function c_split(n) bind(c, name='marea_split')
            import
            integer(c_int64_t), value :: n
        end function

        integer(c_int64_t) function c_seed(seed) bind(c, name='marea_seed')
            import
            integer(c_int64_t), value :: seed
        end function

        type(c_ptr) function c_prepare(file, appending, path, keep) &
            bind(c, name='mra_fortran_prepare')
            import
            character(*, c_char), intent(in) :: file
            logical(c_bool), value :: appending
            character(*, c_char), intent(out) :: path
            logical(c_bool), intent(out) :: keep
        end function

        subroutine c_opened(opening, unit) bind(c, name='mra_fortran_opened')
            import
            type(c_ptr), value :: opening
            integer(c_int), value :: unit
        end subroutine
    end interface

    ! This rank's indices out of 1 to n. Where it has none, last is first - 1.
    interface marea_split
        module procedure split_32, split_64
    end interface

    ! A seed that no other rank or generation gets, of the kind of the one given.
    interface marea_seed
        module procedure seed_32, seed_64
    end interface

contains

    logical function marea_resumed()
        marea_resumed = c_resumed() /= 0
    end function

    subroutine split_64(n, first, last)
        integer(c_int64_t), intent(in) :: n
        integer(c_int64_t), intent(out) :: first, last
        type(rows) :: mine
        mine = c_split(n)
        first = mine%first + 1
        last = mine%first + mine%count
    end subroutine

    subroutine split_32(n, first, last)
        integer(c_int32_t), intent(in) :: n
        integer(c_int32_t), intent(out) :: first, last
        type(rows) :: mine
        mine = c_split(int(n, c_int64_t))
        first = int(mine%first + 1, c_int32_t)
        last = int(mine%first + mine%count, c_int32_t)
    end subroutine

    integer(c_int64_t) function seed_64(seed)
        integer(c_int64_t), intent(in) :: seed
        seed_64 = c_seed(seed)
    end function

    integer(c_int32_t) function seed_32(seed)
        integer(c_int32_t), intent(in) :: seed
        seed_32 = int(ibits(c_seed(int(seed, c_int64_t)), 0, 31), c_int32_t)
    end function

    ! Opens a new unit for writing. A resumed generation goes on from where the state was saved.
    subroutine marea_open(unit, file, append, form, access)
        integer, intent(out) :: unit
        character(*), intent(in) :: file
        logical, intent(in), optional :: append
        character(*), intent(in), optional :: form, access
        character(4096, c_char) :: path
        character(16) :: own_form, own_access
        logical(c_bool) :: appending, keep
        type(c_ptr) :: opening

        appending = .false.
        own_access = 'sequential'
        own_form = 'formatted'
        if (present(append)) appending = logical(append, c_bool)
        if (present(access)) own_access = access
        if (index('stream STREAM Stream', trim(own_access)) > 0) own_form = 'unformatted'
        if (present(form)) own_form = form
        opening = c_prepare(file, appending, path, keep)
        open (newunit=unit, file=trim(path), action='write', form=own_form, access=own_access, &
              position=merge('append', 'rewind', logical(keep)))
        call c_opened(opening, int(unit, c_int))
    end subroutine

    subroutine flush_unit(path, length) bind(c, name='mra_fortran_flush')
        integer(c_int), value :: length
        character(kind=c_char), intent(in) :: path(length)
        character(length) :: file
        integer :: unit, status
        if (length == 0) then
            flush (output_unit, iostat=status)
            flush (error_unit, iostat=status)
        else
            file = transfer(path, file)
            inquire (file=file, number=unit, iostat=status)
            if (status == 0 .and. unit /= -1) flush (unit, iostat=status)
        end if
    end subroutine

    ! The size is MRA_GENERATOR_WORDS of checks.h.
    subroutine read_generator(state) bind(c, name='mra_fortran_generator')
        integer(c_int32_t), intent(inout) :: state(64)
        integer :: words
        call random_seed(size=words)
        if (words <= size(state)) call random_seed(get=state(:words))
    end subroutine

    ! Opening a unit on another file closes it first, and keeps its number.
    logical(c_bool) function reopen(unit, path, length) bind(c, name='mra_fortran_reopen')
        integer(c_int), value :: unit, length
        character(kind=c_char), intent(in) :: path(length)
        character(length) :: file
        character(16) :: form, access
        integer :: status
        file = transfer(path, file)
        inquire (unit, form=form, access=access)
        open (unit, file=file, action='write', form=form, access=access, position='append', &
              iostat=status)
        reopen = logical(status == 0, c_bool)
    end function

end module
