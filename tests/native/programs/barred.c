/* Linked with --wrap=process_vm_readv, it leaves a new rank only the sockets. */
#include <sys/types.h>

ssize_t __wrap_process_vm_readv(void)
{
    return -1;
}
