"""Where the job of a `marea shell` calls for its terminal, which must be on the job's own host.

On a leased node, `python -m marea.cli.shell_door DOOR` answers for a `marea shell` elsewhere.
"""

import contextlib
import os
import socket
import sys
from collections.abc import Iterator

from marea.cli.terminal import relay_terminal
from marea.protocol.client import peer

POLL_SECONDS = 0.1


@contextlib.contextmanager
def listening(door: str) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"\0{door}")
        listener.listen()
        listener.settimeout(POLL_SECONDS)
        yield listener


def caller(listener: socket.socket) -> socket.socket | None:
    """None if the job does not call within a moment."""
    try:
        link, _ = listener.accept()
    except TimeoutError:
        return None
    if peer(link)[1] == os.getuid():
        return link
    link.close()  # Any user can knock.
    return None


def on_terminal() -> bool:
    return os.isatty(0) and os.isatty(1)


def lend(link: socket.socket) -> None:
    """Give the job this process's terminal, or else its pipes, until it hangs up."""
    with link:
        if on_terminal():
            relay_terminal(link)
        else:
            socket.send_fds(link, [b"pipes"], [0, 1, 2])
            link.recv(1)


def main(door: str) -> None:
    with listening(door) as listener:
        while not (link := caller(listener)):
            continue
        lend(link)


if __name__ == "__main__":
    main(*sys.argv[1:])
