"""Lending this terminal to a job, through a pseudo-terminal that its shell can control."""

import contextlib
import os
import select
import signal
import socket
import termios
import tty

CHUNK_BYTES = 65536


def relay_terminal(link: socket.socket) -> None:
    """Send a pseudo-terminal down `link`, and copy both ways until the job hangs up."""
    ours, theirs = os.openpty()
    modes = termios.tcgetattr(0)
    termios.tcsetattr(theirs, termios.TCSANOW, modes)

    def copy_size(*_: object) -> None:
        termios.tcsetwinsize(ours, termios.tcgetwinsize(0))

    copy_size()
    signal.signal(signal.SIGWINCH, copy_size)
    socket.send_fds(link, [b"terminal"], [theirs] * 3)
    os.close(theirs)
    tty.setraw(0, termios.TCSANOW)
    try:
        _copy(ours, link)
    finally:
        signal.signal(signal.SIGWINCH, signal.SIG_DFL)
        os.close(ours)
        with contextlib.suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, modes)


def _copy(terminal: int, link: socket.socket) -> None:
    # Typing is queued, never waited on: a long paste would block against its own echo.
    os.set_blocking(terminal, False)
    typed = b""
    with open(1, "wb", closefd=False) as screen:
        while True:
            sources = [terminal, link.fileno()] + ([] if typed else [0])
            readable, writable, _ = select.select(sources, [terminal] if typed else [], [])
            try:
                if terminal in readable:
                    screen.write(os.read(terminal, CHUNK_BYTES))
                    screen.flush()
                elif link.fileno() in readable:
                    return
                if 0 in readable and not (typed := os.read(0, CHUNK_BYTES)):
                    return
                if writable:
                    typed = typed[os.write(terminal, typed) :]
            except BlockingIOError:
                continue
            except OSError:
                # EIO: nobody is left at the other end of one of the two terminals.
                return
