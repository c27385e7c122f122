"""The job's files across a resize: its inputs must not change, and its outputs must go on."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from marea.protocol.runtime import PHASE_PATHS
from marea.runtime import outputs, watch
from marea.runtime.launch import checkpoint_shelf
from marea.runtime.manifest import Files, Output
from marea.runtime.refusal import Refusal
from marea.runtime.watch import Seen
from marea.runtime.world import World


class JobFiles:
    """Every method is collective. One is made when the set-up ends."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._began = time.time()
        self._outputs: dict[str, Output] = {}
        self._locate: Callable[[str], str] | None = None
        """In a new run, where each of the earlier run's files now is."""
        watch.end_setup()
        for path in [*watch.code_files(), *watch.own_libraries()]:
            # The ranks share their libraries, so one look at those is enough.
            if world.rank == 0 or watch.is_users(path):
                watch.note_read(path)

    def user_files(self) -> list[str]:
        """The user's own code and the input that the set-up read, on this rank. Not collective."""
        own = os.path.dirname(os.path.dirname(__file__)) + "/"
        return sorted(
            path
            for path in Seen.read
            if watch.is_users(path)
            and path not in Seen.written
            and path != sys.executable
            and not path.startswith(own)
        )

    def check_unedited(self) -> None:
        """Refuse if a new generation would set up from other code or input than this one did."""
        results = self._world.each(
            lambda: (
                [path for path, stamp in Seen.read.items() if watch.stamp(path) != stamp],
                Seen.written,
            )
        )
        written = set().union(*(paths for _, paths in results))
        for edited, _ in results:
            for path in edited:
                if path not in written:
                    raise _edited(path)

    def describe(self) -> Files:
        """Flush the outputs, and say what a later generation must know."""
        reports = self._world.each(lambda: (Seen.read, Seen.written, outputs.flush()))
        written = sorted(set().union(*(each[1] for each in reports)))
        files = Files(self._began, {}, written, {}, Seen.folder)
        for read, _, _ in reports:
            files.read.update(read)
        flushed = [each[2] for each in reports]
        files.outputs.update(self._world.first(lambda: outputs.measure(outputs.combine(flushed))))
        return _encodable(files)

    def relocate(self, files: Files) -> Files:
        """For a new run, which may be in a copy of the folder, and must spare the original."""
        here = self._world.first(lambda: Seen.folder)
        locate = self._locate = partial(moved, files.folder, here)

        def check() -> None:
            for path, output in files.outputs.items():
                if output.size and locate(path) != path and not os.path.isfile(locate(path)):
                    raise Refusal(
                        f"it goes on with {path}, but there is no {locate(path)}; "
                        f"copy that file too, or resume in {files.folder}"
                    )

        self._world.first(check)
        return Files(
            files.began,
            {locate(path): stamp for path, stamp in files.read.items()},
            list(map(locate, files.written)),
            {locate(path): output for path, output in files.outputs.items()},
            here,
        )

    def inherit(self, files: Files | None) -> None:
        """Refuse if this generation has set up from other code or input than the one before."""
        if files is None:
            return
        written = set(files.written)

        def compare() -> None:
            for path, stamp in Seen.read.items():
                if path in written or path in Seen.written:
                    continue
                if path in files.read:
                    if stamp != files.read[path]:
                        raise _edited(path)
                elif watch.is_users(path):
                    with suppress(OSError):
                        if os.path.getmtime(path) > files.began:
                            raise _edited(path)

        self._world.each(compare)
        self._began, self._outputs = files.began, files.outputs
        if self._world.rank == 0:
            Seen.written |= written

    def enter_loop(self) -> None:
        """Call it before this generation's first step."""
        os.access(PHASE_PATHS[1], os.F_OK)

    def resume(self) -> None:
        """Call it once the job is this generation's, and the one before has closed its files."""
        os.access(PHASE_PATHS[0], os.F_OK)
        if (locate := self._locate) and (shelf := checkpoint_shelf()):
            self._world.first(lambda: shelf.undo_appends(locate))
        if kept := self._outputs:
            outputs.inherit(kept)
            self._world.first(lambda: outputs.cut_back(kept))


def moved(before: str, now: str, path: str) -> str:
    """Where `path` is for a run that began in the folder `before`, and goes on in `now`."""
    before, now = os.path.join(before, ""), os.path.join(now, "")
    is_own = now.startswith(before) and path.startswith(now)
    return now + path.removeprefix(before) if path.startswith(before) and not is_own else path


def _encodable(files: Files) -> Files:
    """JSON cannot hold a name that is not UTF-8."""

    def fits(path: str) -> bool:
        return path.encode(errors="replace").decode() == path

    for path in files.outputs:
        if not fits(path):
            raise Refusal(f"the name of the output file {path!r} is not UTF-8; rename it")
    read = {path: stamp for path, stamp in files.read.items() if fits(path)}
    folder = files.folder.encode(errors="replace").decode()
    return Files(files.began, read, list(filter(fits, files.written)), files.outputs, folder)


def _edited(path: str) -> Refusal:
    return Refusal(
        f"{path} was edited or removed after the job began, so a new generation would not run the "
        "same program; put it back, and edit a copy"
    )
