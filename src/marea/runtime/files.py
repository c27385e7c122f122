"""The job's files across a resize: its inputs must not change, and its outputs must go on."""

import os
import sys
import time
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from marea.protocol import scratch_paths
from marea.protocol.runtime import PHASE_PATHS
from marea.protocol.shelf import is_checkpoint
from marea.runtime import output, watch
from marea.runtime.inputs import Inputs
from marea.runtime.launch import checkpoint_shelf, own_shelf
from marea.runtime.manifest import Files
from marea.runtime.outputs import hdf5, ledger, printed, resuming, sizes
from marea.runtime.outputs.ledger import Ledger, Use
from marea.runtime.outputs.printed import Printed
from marea.runtime.refusal import Refusal
from marea.runtime.watch import Seen
from marea.runtime.world import World


class JobFiles:
    """Every method is collective. One is made when the set-up ends."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._began = time.time()
        self._locate: Callable[[str], str] | None = None
        """In a new run, where each of the earlier run's files now is."""
        self._setup_writes = resuming.SetupWrites()
        self._obstacle = self._find_obstacle()
        """Why no new generation could run this program's set-up, if none could."""
        watch.end_setup()
        for path in [*watch.code_files(), *watch.own_libraries()]:
            # The ranks share their libraries, so one look at those is enough.
            if world.rank == 0 or watch.is_users(path):
                watch.note_read(path)
        self.inputs = Inputs(world)
        if not Seen.resumed:
            self.inputs.take_checksums()
            printed.listen()

    def _find_obstacle(self) -> str | None:
        found = self._world.each(lambda: resuming.adopt(output.opened_by_setup()))
        if not (paths := sorted(set().union(*found))):
            return None
        reason = (
            f"{paths[0]} is open for writing when State is made, so a new generation would open it "
            'again while the job still writes to it; open it after State(…), and with "r+" '
            "if marea.resumed()"
        )
        if not own_shelf():
            return reason
        if self._world.rank == 0:
            print(f"marea: warning: {reason}", file=sys.stderr)
        return None

    def user_files(self) -> list[str]:
        """The user's own code and the input that the set-up read, on this rank. Not collective."""
        return sorted(
            path
            for path in Seen.read
            if watch.is_users(path) and path not in Seen.written and path != sys.executable
        )

    def describe(self) -> Files:
        """Flush the outputs, and say what a later generation must know."""
        if self._obstacle:
            raise Refusal(self._obstacle)
        reads, writes, uses, held, lines = zip(*self._world.each(_report), strict=True)
        return _encodable(
            Files(
                self._began,
                {path: stamp for read in reads for path, stamp in read.items()},
                sorted(set().union(*writes)),
                self._world.first(lambda: sizes.measure(uses)),
                Seen.folder,
                sorted(set().union(*held)),
                sorted(set().union(*lines)),
            )
        )

    def follow_scratch(self, files: Files) -> Files:
        """The supervisor has brought the outputs over from the last attempt's scratch folder."""
        scratch = os.environ.get(scratch_paths.VARIABLE, "")
        locate = partial(scratch_paths.in_present_scratch, scratch=scratch)
        return replace(
            files,
            written=list(map(locate, files.written)),
            outputs={locate(path): saved for path, saved in files.outputs.items()},
            held=list(map(locate, files.held)),
        )

    def relocate(self, files: Files) -> Files:
        """For a new run, which may be in a copy of the folder, and must spare the original."""
        here = self._world.first(lambda: Seen.folder)
        locate = self._locate = partial(moved, files.folder, here)

        def check() -> None:
            for path, saved in files.outputs.items():
                is_missing = locate(path) != path and not os.path.isfile(locate(path))
                if saved.grows and saved.size and is_missing:
                    raise Refusal(
                        f"it goes on with {path}, but there is no {locate(path)}; "
                        f"copy that file too, or resume in {files.folder}"
                    )

        self._world.first(check)
        return Files(
            files.began,
            {locate(path): stamp for path, stamp in files.read.items()},
            list(map(locate, files.written)),
            {locate(path): saved for path, saved in files.outputs.items()},
            here,
            list(map(locate, files.held)),
            files.printed,
        )

    def inherit(self, files: Files | None, *, accept_edits: bool = False) -> None:
        """Refuse if this generation has set up from other code or input than the one before."""
        if files is None:
            return
        written = Ledger.written = frozenset(files.written)
        Ledger.inherited, Ledger.held = files.outputs, set(files.held)
        Printed.lines = set(files.printed)

        def check_setup() -> None:
            if fault := self._setup_writes.fault(files.began):
                raise Refusal(fault)

        self._world.each(check_setup)
        if not accept_edits:
            self.inputs.compare(files)
        self._began = files.began
        if self._world.rank == 0:
            Seen.written |= written

    def resume(self, source: str) -> None:
        """Call it once the job is this generation's, and the one before has closed its files.

        `source` is where the state came from. After a resize the files are as they were at the
        pause, but after a checkpoint the job may have gone on writing.
        """
        os.access(PHASE_PATHS[0], os.F_OK)
        if is_checkpoint(source) and not ledger.is_rehearsal():
            self._world.first(self._cut_back)
        if not ledger.is_rehearsal():
            self.inputs.take_checksums()
        printed.listen()

    def _cut_back(self) -> None:
        shelf = checkpoint_shelf()
        notes = shelf.undo_appends(self._locate) if shelf and self._locate else []
        for note in [*notes, *sizes.cut_back(Ledger.inherited, shelf)]:
            print(f"marea: {note}", file=sys.stderr)

    def enter_loop(self) -> None:
        """Call it before this generation's first step."""
        os.access(PHASE_PATHS[1], os.F_OK)  # Turning to the real files is the steps' doing.
        resuming.enter_loop()


def _report() -> tuple[dict[str, str], set[str], dict[str, Use], set[str], set[int]]:
    """One rank's part of `describe`."""
    hdf5.flush()
    for path in ledger.examine_wrappers():
        raise Refusal(
            f"{path} is written through a compressed stream or an archive that stays open from "
            "step to step, which a new generation could not go on with; close it within each step"
        )
    uses = ledger.flush()
    continued = {each.path for _, each in ledger.open_handles() if not each.by_library}
    held = {*output.files_open(), *Ledger.held} - set(map(os.path.realpath, continued))
    return Seen.read, Seen.written, uses, held, Printed.lines


def moved(before: str, now: str, path: str) -> str:
    """Where `path` is for a run that began in the folder `before`, and goes on in `now`."""
    before, now = os.path.join(before, ""), os.path.join(now, "")
    is_own = now.startswith(before) and path.startswith(now)
    return now + path.removeprefix(before) if path.startswith(before) and not is_own else path


def _encodable(files: Files) -> Files:
    """JSON cannot hold a name that is not UTF-8."""

    def fits(path: str) -> bool:
        return path.encode(errors="replace").decode() == path

    for path, saved in files.outputs.items():
        if saved.grows and not fits(path):
            raise Refusal(f"the name of the output file {path!r} is not UTF-8; rename it")
    read = {path: stamp for path, stamp in files.read.items() if fits(path)}
    folder = files.folder.encode(errors="replace").decode()
    written, held = list(filter(fits, files.written)), list(filter(fits, files.held))
    outputs = {path: saved for path, saved in files.outputs.items() if fits(path)}
    return replace(files, read=read, written=written, outputs=outputs, folder=folder, held=held)
