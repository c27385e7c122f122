"""Removes a shadow folder once its ranks have ended."""

import os
import re
from contextlib import suppress
from pathlib import Path

from marea.backends.sandbox.cleanup import remove_mpi_files, remove_tree
from marea.backends.sandbox.judgement import read_journals
from marea.backends.sandbox.layout import Act

_SESSION = re.compile(r".*/(?:pid|dvm|prterun\.[^/]+)\.(\d+)(?:\.\d+)?")
"""Open MPI names the folder of one launch for its launcher's process id."""


def remove(shadow: Path) -> None:
    """Delete the shadow, and what MPI has left on this host. Whatever cannot be deleted stays."""
    here = os.uname().nodename + " "
    journals = read_journals(shadow)
    events = [event for name in journals if name.startswith(here) for event in journals[name]]
    remove_mpi_files([(event.path, event.number) for event in events if event.act == Act.MPI_FILE])
    for path in {event.path for event in events if event.act == Act.MPI_SESSION}:
        if (named := _SESSION.fullmatch(path)) and not os.path.exists(f"/proc/{named[1]}"):
            with suppress(OSError):
                remove_tree(path)
    with suppress(OSError):
        remove_tree(str(shadow))
