"""Takes back what a program printed after its last checkpoint, which it is about to print again."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from marea.backends.supervisor import streams
from marea.protocol.checksums import json_is_sound, json_with_checksum

VERSION = 1
SAVED_BYTES = 1 << 20
"""Of what is taken back, this much of the end is kept: it says why the program died."""
_NAME = "job.json"


class Bookmark(Struct, frozen=True):
    """How far a job's output had come. One lies in each checkpoint of the queue's."""

    version: int
    job: str
    output: str | None
    """None unless it is a plain file."""
    size: int


def bookmark(job: str, stdout: int) -> Bookmark:
    if not streams.is_file(stdout):
        return Bookmark(VERSION, job, None, 0)
    name = os.fsencode(os.readlink(f"/proc/self/fd/{stdout}")).decode(errors="replace")
    return Bookmark(VERSION, job, name, os.fstat(stdout).st_size)


def write(checkpoint: Path, mark: Bookmark) -> None:
    with open(checkpoint / _NAME, "wb") as file:
        file.write(json_with_checksum(msgspec.json.encode(mark)))
        file.flush()
        os.fsync(file.fileno())


def read(checkpoint: Path) -> Bookmark | None:
    """None for a checkpoint from outside the queue, or if a damaged size would cut too much."""
    try:
        text = (checkpoint / _NAME).read_bytes()
        mark = msgspec.json.decode(text, type=Bookmark) if json_is_sound(text) else None
    except (OSError, msgspec.DecodeError):
        return None
    return mark if mark and mark.version <= VERSION else None


def cut_back(stdout: int, mark: Bookmark) -> bytes:
    """The end of what was cut. Marea's own notes stay in the file."""
    now = bookmark(mark.job, stdout)
    if mark.output is None or now.output != mark.output or now.size <= mark.size:
        return b""
    cut = b""
    with suppress(OSError):
        with open(f"/proc/self/fd/{stdout}", "rb") as file:
            file.seek(max(mark.size, now.size - SAVED_BYTES))
            cut = file.read(SAVED_BYTES)
        os.ftruncate(stdout, mark.size)
        os.lseek(stdout, mark.size, os.SEEK_SET)
        notes = [line for line in cut.splitlines(keepends=True) if line.startswith(b"marea: ")]
        os.write(stdout, b"".join(notes))
    return cut
