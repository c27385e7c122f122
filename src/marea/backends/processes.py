"""Finds, measures and signals a job's processes, wherever they have gone.

A supervisor is a subreaper, so that even a daemon stays among its descendants. To tell one
generation from another, and to find a job whose supervisor has died, each process also bears a
mark: its soft RLIMIT_LOCKS. Linux ignores that limit, and it survives `setsid` and `env -i`.
"""

import ctypes
import errno
import os
import re
import resource
import signal
from collections.abc import Iterable
from contextlib import suppress

import psutil

from marea.model.units import KIB, Bytes, Seconds

RLIMIT_LOCKS = 10
SERIALS = 1 << 24
"""A mark is the job's, a multiple of this, plus the serial number of one of its generations."""
MPI_LIBRARY = re.compile(rb"/libmpi(ch|_abi|_cray|_gnu_\d+|_intel)?(-\w+)?\.so")
"""Matches the path of the main library of any MPI."""

_KERNEL_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")
_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER = 1, 4, 36
_PF_FORKNOEXEC = 0x40
_PIDFD_SEND_SIGNAL = 424
_libc = ctypes.CDLL(None, use_errno=True)
_prctl = _libc.prctl


def adopt_orphans() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def bar_inspection() -> None:
    _prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)


def die_with(parent: int, by: signal.Signals = signal.SIGKILL) -> None:
    """A later change of user undoes it."""
    _prctl(_PR_SET_PDEATHSIG, by, 0, 0, 0)
    if os.getppid() != parent:
        os._exit(1)


def new_mark() -> int:
    return (1 + int.from_bytes(os.urandom(5)) // 8) * SERIALS


def bear(mark: int) -> None:
    """Mark this process, and so all that it will start."""
    # Under a finite hard limit nothing can be marked, and only descent finds a process.
    with suppress(ValueError):
        resource.setrlimit(RLIMIT_LOCKS, (mark, resource.getrlimit(RLIMIT_LOCKS)[1]))


def mark_of(pid: int) -> int | None:
    try:
        return resource.prlimit(pid, RLIMIT_LOCKS)[0]
    except OSError:
        return None


def _anyones_mark(pid: int) -> int | None:
    """Slower, but in a container even root may lack the right to ask for another user's limits."""
    found = re.search(rb"^Max file locks +(\d+)", read(pid, "limits"), re.MULTILINE)
    return int(found[1]) if found else None


def descendants(pid: int) -> list[int]:
    """Parents come before their children."""
    if not _KERNEL_LISTS_CHILDREN:
        try:
            return [child.pid for child in psutil.Process(pid).children(recursive=True)]
        except psutil.Error:
            return []
    # psutil reads every process of the machine to answer, which a busy one makes slow.
    family = [pid]
    for parent in family:
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{parent}/task"):
                family += map(int, read(parent, f"task/{thread}/children").split())
    return family[1:]


def children(pid: int) -> list[int]:
    return [child for child in descendants(pid) if parent(child) == pid]


def orphans(job_mark: int, uid: int | None = None) -> list[int]:
    """The living processes of a job that has no supervisor, among all of this machine's.

    Anyone can bear a mark, so with `uid` only that user's processes count.
    """
    mark = mark_of if uid is None else _anyones_mark
    marked = [pid for pid in psutil.pids() if 0 <= (mark(pid) or 0) - job_mark < SERIALS]
    found = {member for pid in marked for member in (pid, *descendants(pid))}
    # A server that the job itself started bears its mark.
    return [pid for pid in found - {os.getpid()} if is_alive(pid) and _is_of(pid, uid)]


def kill_owned(pids: Iterable[int], uid: int | None) -> None:
    """With `uid`, never another user's, not even one that has just been given the same id."""
    if uid is None:
        send(pids, signal.SIGKILL)
        return
    for pid in pids:
        with suppress(OSError):
            # An open folder in /proc goes on meaning one process, even when its id is reused.
            process = os.open(f"/proc/{pid}", os.O_RDONLY | os.O_DIRECTORY)
            try:
                if _is_of(pid, uid) and not _kill_through(process) and _is_of(pid, uid):
                    os.kill(pid, signal.SIGKILL)
            finally:
                os.close(process)


def _kill_through(process: int) -> bool:
    """Kill the process whose folder in /proc is open. False if the kernel has no call for that.

    Linux has had the call since 5.1. It is made by its number, because many builds of Python and
    of the C library leave it out.
    """
    arguments = map(ctypes.c_long, (_PIDFD_SEND_SIGNAL, process, signal.SIGKILL, 0, 0))
    return _libc.syscall(*arguments) == 0 or ctypes.get_errno() == errno.ESRCH


def is_alive(pid: int) -> bool:
    try:
        process = psutil.Process(pid)
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.Error:
        return False


def send(pids: Iterable[int], number: signal.Signals | int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def catches(pid: int, number: int) -> bool:
    """Whether it has a handler for the signal."""
    mask = re.search(rb"^SigCgt:\s*(\w+)", read(pid, "status"), re.MULTILINE)
    return bool(mask and int(mask[1], 16) >> (number - 1) & 1)


def parent(pid: int) -> int | None:
    return _status(pid, b"PPid:")


def name(pid: int) -> str:
    """For a script that was run by its own path, this is the script's name."""
    return os.fsdecode(read(pid, "comm").strip())


def executable_name(pid: int) -> str:
    try:
        return os.path.basename(os.readlink(f"/proc/{pid}/exe"))
    except OSError:
        return ""


def command_line(pid: int) -> bytes:
    return read(pid, "cmdline")


def is_fork(pid: int) -> bool:
    """Whether it has run no program since it was forked."""
    fields = _stat(pid)
    return bool(fields and int(fields[6]) & _PF_FORKNOEXEC)


def is_stopped(pid: int) -> bool:
    return _stat(pid)[:1] == [b"T"]


def waits_for_child(pid: int) -> bool:
    return read(pid, "wchan") == b"do_wait"


def uses_mpi(pid: int) -> bool:
    """Whether it has loaded an MPI library, as launchers and their daemons have not."""
    return MPI_LIBRARY.search(read(pid, "maps")) is not None


def unreaped_status(pid: int) -> int:
    """The exit status of a zombie, as a shell gives it, or 0 if it has gone."""
    code = os.waitstatus_to_exitcode(int(fields[49])) if (fields := _stat(pid)) else 0
    return code if code >= 0 else 128 - code


def bind(pids: Iterable[int], cpus: Iterable[int]) -> None:
    for pid in pids:
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{pid}/task"):
                os.sched_setaffinity(int(thread), cpus)


def resident_memory(pid: int) -> Bytes:
    """Quick, but a page that is shared counts in each process."""
    sizes = read(pid, "statm").split()
    return int(sizes[1]) * resource.getpagesize() if sizes else 0


def own_memory(pid: int) -> Bytes:
    """Its part of the pages that no file backs; the kernel can take the others back at will."""
    sizes = {line.split()[0]: line.split()[1] for line in read(pid, "smaps_rollup").splitlines()}
    return (int(sizes.get(b"Pss:", 0)) - int(sizes.get(b"Pss_File:", 0))) * KIB


def cpu_seconds(pid: int) -> Seconds:
    """With that of the children that it has reaped."""
    try:
        return sum(psutil.Process(pid).cpu_times()[:4])
    except psutil.Error:
        return 0.0


def main_thread_seconds(pid: int) -> Seconds:
    """The CPU time of its first thread alone."""
    fields = read(pid, f"task/{pid}/stat").rpartition(b")")[2].split()
    return sum(map(int, fields[11:13])) / os.sysconf("SC_CLK_TCK")


def _stat(pid: int) -> list[bytes]:
    """The fields that follow its name."""
    return read(pid, "stat").rpartition(b")")[2].split()


def _is_of(pid: int, uid: int | None) -> bool:
    return uid is None or _status(pid, b"Uid:") == uid


def _status(pid: int, name: bytes) -> int | None:
    lines = read(pid, "status").split(b"\n")
    return next((int(line.split()[1]) for line in lines if line.startswith(name)), None)


def read(pid: int, name: str) -> bytes:
    """One of its files in /proc, or nothing if that cannot be read."""
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def available_memory() -> Bytes | None:
    """What the machine could give a new process without swapping, if the kernel says."""
    with suppress(OSError), open("/proc/meminfo", "rb") as file:
        for line in file:
            if line.startswith(b"MemAvailable:"):
                return int(line.split()[1]) * 1024
    return None
