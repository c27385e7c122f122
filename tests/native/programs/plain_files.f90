! The same as plain_files.c.
program plain_files
    use mpi
    use marea
    implicit none
    integer :: step, factor, error
    integer, target :: total
    call mpi_init(error)
    step = 0
    total = 0
    open (10, file='input')
    read (10, *) factor
    close (10)
    open (10, file='progress')
    close (10)
    do while (marea_step(step, 9, [marea_plain('total', total)]))
        total = total + factor
        open (10, file='log', position='append')
        write (10, '(i0)') total
        close (10)
        open (10, file='progress')
        write (10, '(i0)') step
        close (10)
        if (step == 2) call marea_checkpoint()
        if (.not. marea_resumed()) then
            if (step == 6) stop 1
        end if
        step = step + 1
    end do
    call mpi_finalize(error)
end program
