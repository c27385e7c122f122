"""The state as a folder on disk, which any number of ranks can read.

Each rank writes its arrays, end to end, into `rank-N`. The file `index` has two lines of JSON: a
header with the format's version and the checksum of the second line, and then the manifest, with
where each array lies and a CRC-32 for each stretch of each file. The folder is written under
another name, and renamed once all of it is on disk.
"""

import mmap
import os
import zlib
from bisect import bisect_right
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct
from numpy.lib.array_utils import byte_bounds

from marea.runtime import memory
from marea.runtime.boxes import Box, Piece
from marea.runtime.layout import Array
from marea.runtime.manifest import Extent, Manifest
from marea.runtime.refusal import Refusal

VERSION = 1


class RankFile(Struct, frozen=True):
    extents: list[Extent]
    cuts: list[int]
    """The offsets that bound its stretches, from 0 to its size."""
    checksums: list[int]


class Header(Struct, frozen=True):
    marea_checkpoint: int
    checksum: int


class Index(Struct, frozen=True):
    manifest: Manifest
    files: list[RankFile]


def draft_of(folder: Path) -> Path:
    return folder.with_name(folder.name + ".partial")


def write_rank(folder: Path, rank: int, arrays: list[Array]) -> RankFile:
    draft_of(folder).mkdir(mode=0o700, exist_ok=True)
    written = RankFile([], [0], [])
    with open(draft_of(folder) / f"rank-{rank}", "wb") as file:
        for array in arrays:
            axes = memory.memory_order(array)
            strides, stride = [0] * array.ndim, array.itemsize
            for axis in reversed(axes):
                strides[axis] = stride
                stride *= array.shape[axis]
            written.extents.append(Extent(written.cuts[-1], tuple(strides)))
            for chunk in memory.chunks(array.transpose(axes)):
                stretch = memory.as_bytes(chunk)
                written.cuts.append(written.cuts[-1] + file.write(stretch))
                written.checksums.append(zlib.crc32(stretch))
        file.flush()
        os.fsync(file.fileno())
    return written


def publish(folder: Path, index: Index) -> None:
    """Called once, when every rank has written its file."""
    body = msgspec.json.encode(index)
    with open(draft_of(folder) / "index", "wb") as file:
        file.write(msgspec.json.encode(Header(VERSION, zlib.crc32(body))) + b"\n" + body)
        file.flush()
        os.fsync(file.fileno())
    _sync_folder(draft_of(folder))
    draft_of(folder).rename(folder)
    _sync_folder(folder.parent)


def read_index(folder: Path) -> Index:
    path = folder / "index"
    first_line, _, body = path.read_bytes().partition(b"\n")
    try:
        header = msgspec.json.decode(first_line, type=Header)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise _damaged(path) from None
    if header.marea_checkpoint > VERSION:
        raise Refusal(f"the checkpoint {folder} was written by a newer marea; upgrade to read it")
    if zlib.crc32(body) != header.checksum:
        raise _damaged(path)
    return msgspec.json.decode(body, type=Index)


class Checkpoint:
    """A `Source`. It checks the stretches that it reads, and no others."""

    def __init__(self, folder: Path, index: Index) -> None:
        self.manifest = index.manifest
        self._folder = folder
        self._files = index.files
        self._contents: dict[int, Array] = {}
        self._checked: set[tuple[int, int]] = set()

    def read(self, piece: Piece, box: Box, target: Array) -> None:
        file, path = self._files[piece.rank], self._folder / f"rank-{piece.rank}"
        if piece.rank not in self._contents:
            if path.stat().st_size != file.cuts[-1]:
                raise _damaged(path)
            with open(path, "rb") as opened:
                mapped = mmap.mmap(opened.fileno(), 0, prot=mmap.PROT_READ)
            self._contents[piece.rank] = np.frombuffer(mapped, np.uint8)
        contents = self._contents[piece.rank]
        extent = file.extents[piece.number]
        stored: Array = np.ndarray(
            target.shape, target.dtype, contents.data, extent.corner(box), extent.strides_of(box)
        )
        low, high = (bound - contents.ctypes.data for bound in byte_bounds(stored))
        for index in range(bisect_right(file.cuts, low) - 1, bisect_right(file.cuts, high - 1)):
            if (piece.rank, index) in self._checked:
                continue
            stretch = contents.data[file.cuts[index] : file.cuts[index + 1]]
            if zlib.crc32(stretch) != file.checksums[index]:
                raise _damaged(path)
            self._checked.add((piece.rank, index))
        target[...] = stored

    def close(self) -> None:
        self._contents.clear()


def _damaged(path: Path) -> Refusal:
    return Refusal(f"the checkpoint file {path} is damaged")


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
