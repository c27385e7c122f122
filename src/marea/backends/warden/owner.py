"""Giving up root's rights for those of a job's owner, in a process that was forked to do so."""

import ctypes
import os
import pwd
import shutil
import signal
from contextlib import suppress
from pathlib import Path

_PR_SET_PDEATHSIG = 1
_PR_SET_DUMPABLE = 4
_PR_SET_CHILD_SUBREAPER = 36
_prctl = ctypes.CDLL(None).prctl


def become(account: pwd.struct_passwd) -> None:
    """For good. Its user can signal this process from now on, but not look into it."""
    os.initgroups(account.pw_name, account.pw_gid)
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)
    _prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
    os.environ["HOME"] = account.pw_dir


def adopt_orphans() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with(parent: int) -> None:
    """After `become`, which would undo it."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    if os.getppid() != parent:
        os._exit(1)


def sweep(folder: Path, uid: int) -> None:
    """Remove a folder that a job has filled. What is in it is touched only as the job's owner."""
    own = os.geteuid()
    with suppress(OSError):
        if (found := folder.lstat()).st_uid != uid:
            return
        if uid != own:
            os.setgroups([])
            os.setegid(found.st_gid)
            os.seteuid(uid)
        try:
            with suppress(RecursionError):
                shutil.rmtree(folder, ignore_errors=True)
        finally:
            os.seteuid(own)
        folder.rmdir()
