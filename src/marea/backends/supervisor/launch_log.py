"""The launches that a script has made, by which each finds its checkpoints when it runs again.

Each launch keeps its checkpoints in a folder of its own. A new launch continues the earliest one
whose line is the same, or means the same. If there is none, but the same program was interrupted
with other words and has a checkpoint, nobody but the user can tell whether the two are one launch.

The log has a line of JSON for each change to an entry, and the last one for a number counts.
"""

import os
import shlex
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from marea.backends.supervisor.launch_lines import Line, unexplained
from marea.protocol.shelf import Shelf

NAME = ".marea-launches"
_COMMAND = 0
"""The number of the entry for a job that is a command. Those of a script begin at 1."""


class Entry(Struct, frozen=True, omit_defaults=True):
    number: int
    """Its place among all the launches in the log."""
    name: str
    """That of its folder."""
    line: Line
    finished: bool = False
    accepted: tuple[str | None, ...] = ()
    """Other words for it, which its user was asked about. None stands for any word."""


class Match(Struct, frozen=True):
    name: str
    note: str | None = None
    doubt: str | None = None
    """Why the launch must not start until its user has been asked."""
    has_moved: bool = False
    """Its checkpoints were written in another working folder."""


class LaunchLog:
    def __init__(
        self, shelves: Callable[[str], Sequence[Shelf]], file: Callable[[], Path | None]
    ) -> None:
        """`shelves` gives those of a launch, and `file` the log's path once there is a folder."""
        self._shelves = shelves
        self._file = file
        self._entries: dict[int, Entry] = {}
        self._numbers: dict[str, int] = {}
        """For each folder that the log has ever named."""
        self._earlier: dict[int, Entry] = {}
        """The launches of earlier runs of the script that this run has not come to yet."""
        self._unlogged: set[str] = set()
        """Likewise, the folders of launches that marea 0.1.0 made, which kept no log."""
        self._has_warned = False
        self._counts: Counter[str] = Counter()

    def read(self, folder: Path, names: Iterable[str]) -> None:
        """`names` are those of the launches' folders in `folder`."""
        with suppress(OSError):
            for text in (folder / NAME).read_bytes().splitlines():
                with suppress(msgspec.DecodeError, UnicodeDecodeError):
                    entry = msgspec.json.decode(text, type=Entry)
                    self._entries[entry.number] = entry
                    self._numbers[entry.name] = entry.number
        self._unlogged = set(names) - self._numbers.keys()
        self.rewind()

    def rewind(self) -> None:
        self._earlier = {each.number: each for each in self._entries.values() if each.name}

    def write_all(self) -> None:
        """The job has only now got its folder."""
        self._write(self._entries.values())

    def match(self, line: Line) -> Match:
        earlier = self._earlier.values()
        if same := next((each for each in earlier if each.line.words == line.words), None):
            return self._continue(same, line)
        alike = [each for each in earlier if each.line.program == line.program]
        closest = min(alike, key=lambda each: _distance(each, line), default=None)
        if closest and not closest.finished and (checkpoint := self._newest(closest.name)):
            change = f"`{_shown(closest.line, line)}` is now `{_shown(line, closest.line)}`"
            if not _distance(closest, line):
                return self._continue(closest, line, f"{change}; it is taken for the same launch")
            places = unexplained(closest.line, line)
            accepted = tuple(None if at in places else word for at, word in enumerate(line.shapes))
            self._record(replace(closest, accepted=accepted))
            doubt = f"{change}, which may not be the launch that was saved in {checkpoint}"
            return Match(closest.name, doubt=doubt)
        if closest is None:
            name = self._add(line)
            return Match(name, self._pass_over_others(name))
        # A launch that had finished does all its work again, since its results may have gone to a
        # temporary folder. It keeps its place in the log, so that equal lines stay in order.
        del self._earlier[closest.number]
        note = self._pass_over(each.name for each in alike if each is closest or not each.finished)
        return Match(self._add(line, None if _distance(closest, line) else closest.number), note)

    def match_command(self, line: Line) -> Match:
        """A job that is a command has one launch, which goes on from whatever is in its folder."""
        before = self._entries.get(_COMMAND)
        self._record(Entry(_COMMAND, "", line))
        if before and before.line.words[1:] != line.words[1:] and (checkpoint := self._newest("")):
            saver = shlex.join(before.line.words[1:])
            return Match("", f"warning: {checkpoint} was saved by another command, `{saver}`")
        return Match("")

    def finish(self, name: str) -> None:
        self._record(replace(self._entries[self._numbers[name]], finished=True))

    def never_resumed(self) -> set[str]:
        """The launches of earlier runs that were interrupted, and that nothing has continued."""
        return {each.name for each in self._earlier.values() if not each.finished} | self._unlogged

    def _newest(self, name: str) -> Path | None:
        paths = (shelf.path(step) for shelf in self._shelves(name) for step in shelf.steps())
        return next(paths, None)

    def _continue(self, entry: Entry, line: Line, note: str | None = None) -> Match:
        del self._earlier[entry.number]
        self._record(replace(entry, line=line, finished=False))
        return Match(entry.name, note, has_moved=entry.line.words[0] != line.words[0])

    def _add(self, line: Line, number: int | None = None) -> str:
        key = f"{zlib.crc32(os.fsencode(repr(list(line.words)))):08x}"
        while True:
            self._counts[key] += 1
            if (name := f"launch-{key}-{self._counts[key]}") not in self._numbers:
                break
        self._record(
            Entry(max(self._entries, default=0) + 1 if number is None else number, name, line)
        )
        return name

    def _pass_over(self, names: Iterable[str]) -> str | None:
        if checkpoint := next(filter(None, map(self._newest, names)), None):
            return (
                f"warning: this launch begins from the start, since {checkpoint} was saved by a "
                "launch with other words"
            )
        return None

    def _pass_over_others(self, name: str) -> str | None:
        """Those checkpoints are most likely another program's, so this warns only once."""
        if name in self._unlogged:
            self._unlogged.remove(name)
        elif not self._has_warned:
            self._has_warned = True
            return self._pass_over(sorted(self.never_resumed()))
        return None

    def _record(self, entry: Entry) -> None:
        self._entries[entry.number] = entry
        self._numbers[entry.name] = entry.number
        self._write([entry])

    def _write(self, entries: Iterable[Entry]) -> None:
        text = b"".join(b"\n" + msgspec.json.encode(entry) for entry in entries)
        with suppress(OSError):
            if text and (path := self._file()):
                flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW
                with open(os.open(path, flags, 0o600), "wb") as file:
                    file.write(text)


def _distance(entry: Entry, line: Line) -> int:
    """How many words differ for no known reason."""
    if len(entry.accepted) == len(line.shapes):
        pairs = zip(entry.accepted, line.shapes, strict=True)
        others = {at for at, (word, shape) in enumerate(pairs) if word not in (None, shape)}
        if others.isdisjoint(unexplained(entry.line, line)):
            return 0
    return max(len(unexplained(entry.line, line)), abs(len(entry.line.words) - len(line.words)))


def _shown(line: Line, other: Line) -> str:
    folder, *command = line.words
    where = f"cd {shlex.quote(folder)}; " if folder != other.words[0] else ""
    return where + shlex.join(command)
