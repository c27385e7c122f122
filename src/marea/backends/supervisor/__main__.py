"""The warm parent. For each job folder that it is sent on standard input, it forks a supervisor.

It has loaded all that a supervisor needs, and exits when the server does.
"""

import gc
import os
import signal
import socket
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import NoReturn


def _reap(*_: object) -> None:
    """Ignoring SIGCHLD would do, but the kernel would then leave their CPU time out of ours."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def main() -> None:
    # asyncio would load OpenSSL, a sixth of a supervisor's memory.
    sys.modules["ssl"] = None  # type: ignore[assignment]
    from marea.backends.supervisor.job import supervise

    def become_supervisor(folder: bytes, control: int) -> NoReturn:
        try:
            requests.close()
            os.setsid()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.set_inheritable(control, False)
            supervise(Path(os.fsdecode(folder)), socket.socket(fileno=control))
        except BaseException:
            traceback.print_exc()
        os._exit(1)

    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDWR), 0)
    os.chdir("/")
    # Jobs must not inherit what `nohup` or `&` had the server ignore.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, _reap)
    # A collection in a child would touch, and so copy, every page.
    gc.freeze()
    with suppress(ConnectionError):
        requests.send(b".")
    while True:
        try:
            folder, controls, _, _ = socket.recv_fds(requests, 1 << 13, 1)
        except ConnectionError:
            return
        if not folder:
            return
        if os.fork() == 0:
            become_supervisor(folder, controls[0])
        os.close(controls[0])


if __name__ == "__main__":
    main()
