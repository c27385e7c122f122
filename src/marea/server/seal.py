"""A witness beside the store: how far it had come. It shows up one that is missing or behind.

It is written after each commit, in place and at a fixed length, so it needs no new block on a full
disk. It is never synced: after a power cut it may say too little, or nothing, but never too much.
"""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from marea.model.job import JobId
from marea.protocol.checksums import json_is_sound, json_with_checksum

_LENGTH = 128


class Seal(msgspec.Struct, frozen=True):
    version: int = 1
    commits: int = 0
    last_id: JobId = 0


def read_seal(path: Path) -> Seal:
    try:
        text = path.read_bytes().rstrip()
        return msgspec.json.decode(text, type=Seal) if json_is_sound(text) else Seal()
    except (OSError, ValueError, msgspec.DecodeError):
        return Seal()


def write_seal(path: Path, seal: Seal) -> None:
    with suppress(OSError), open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.write(json_with_checksum(msgspec.json.encode(seal)).ljust(_LENGTH - 1) + b"\n")


def seal_of(store: Path) -> Path:
    return store.with_name(f"{store.name}-seal")
