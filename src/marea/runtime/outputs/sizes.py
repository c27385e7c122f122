"""The sizes of the job's files, which rank 0 notes at a pause and restores after a crash."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from marea.protocol.shelf import Shelf
from marea.runtime.manifest import Output
from marea.runtime.outputs.ledger import Ledger, Use, size_of


def measure(flushed: Sequence[dict[str, Use]]) -> dict[str, Output]:
    """Call it once every rank has flushed, since several may add to one file."""
    uses: dict[str, list[Use]] = {}
    for report in flushed:
        for path, use in report.items():
            uses.setdefault(path, []).append(use)
    for path, use in Ledger.asleep.items():
        uses.setdefault(path, [use])
    measured = {}
    for path in Ledger.inherited.keys() | uses.keys():
        with suppress(OSError):  # The program has removed it.
            measured[path] = _output(path, uses.get(path, []), Ledger.inherited.get(path))
    return measured


def _output(path: str, uses: list[Use], saved: Output | None) -> Output:
    size = os.path.getsize(path)
    if saved and not uses:
        return replace(saved, size=size)
    positions = [position for use in uses for position in use.positions]
    return Output(
        size,
        is_open=any(use.is_open for use in uses),
        grows=any(use.grows for use in uses),
        prefaced=any(use.prefaced for use in uses) or bool(saved and saved.prefaced),
        appended=any(use.appended for use in uses),
        rewritten=any(use.rewritten for use in uses),
        position=positions[0] if len(positions) == 1 else None,
    )


def cut_back(outputs: dict[str, Output], shelf: Shelf | None) -> Iterator[str]:
    """Drop what was written after the state was saved, and give notes for the user."""
    for path, saved in outputs.items():
        size = size_of(path)
        if not saved.grows or size == saved.size:
            continue
        if size < saved.size:
            yield f"warning: {path} had {saved.size} bytes when the state was saved, but has {size}"
        elif saved.appended and shelf:
            yield from shelf.cut_back(path, saved.size)
        else:
            os.truncate(path, saved.size)
