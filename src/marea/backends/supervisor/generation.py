"""One run of the MPI launcher, and all that its rank 0 has said."""

from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from marea.backends import catchers, launchers, processes
from marea.backends.channel import Channel
from marea.backends.launchers import Launcher
from marea.backends.supervisor import ranks
from marea.backends.supervisor.children import Child
from marea.backends.supervisor.streams import Relay
from marea.checks.comparison import Snapshot
from marea.model.units import Seconds
from marea.protocol import clock, evidence, runtime


def read_evidence(folder: Path, moment: int | str, ranks: int) -> Snapshot | None:
    observations = evidence.read(folder, moment, ranks)
    return None if observations is None else Snapshot(observations)


def _on_awake_clock(swap: runtime.Swapped, ordered: Seconds) -> runtime.Swapped:
    """The program measures its pause by the date, but it cannot have begun before its order."""
    ended = clock.awake_at(swap.time)
    pause = max(0.0, min(swap.time - swap.stopped, ended - ordered))
    return replace(swap, stopped=ended - pause, time=ended)


class Generation:
    def __init__(
        self,
        number: int,
        size: int,
        child: Child,
        launcher: Launcher | None,
        roll: Path,
        relay: Relay | None,
    ) -> None:
        """One rank needs no `launcher`. Without a `relay` it prints straight to the output."""
        self.number = number
        self.launched = self.size = size
        """The first counts its spares, and the second does not."""
        self.can_swap = False
        self.far_ranks = 0
        """Those on other hosts, which `rank_pids` leaves out."""
        self.signal_far_ranks: Callable[..., None] = lambda number, to_stop=False: None
        self.child = child
        self.launcher = launcher
        self.roll = roll
        self.relay = relay
        self.setup_seconds: Seconds = 0.0
        """From its launch until it could step, or take over."""
        self.channel: Channel[runtime.FromRuntime] | None = None
        self.ready: runtime.Ready | None = None
        self.entered: runtime.Entered | None = None
        self.entered_on: Seconds | None = None
        """The date of that message, to compare with the dates of files."""
        self.advanced: runtime.Advanced | None = None
        self.advanced_at: Seconds = 0.0
        self.paused: runtime.Paused | None = None
        self.refused: runtime.Refused | None = None
        self.swapped: runtime.Swapped | None = None
        self.filled = False
        self.left = False
        self.left_before: int | None = None
        """The step before which its loop ended, if it has said so."""
        self.due = False
        """Its program has asked for a checkpoint."""
        self.stoppable = False
        self.told_to_stop = False
        """These two under the `signal` mechanism, whose programs say nothing."""
        self.mismatch: str | None = None
        self.evidence: Path | None = None
        """The folder in which its ranks write what the checks need, unless it is not checked."""
        self.cover: Path | None = None
        """The shadow of the sandbox that its set-up runs in, if that would harm the job's files."""
        self.observes = False
        """Its runtime does write the evidence."""
        self.observed: dict[int, Seconds] = {}
        """The steps before which it has since its last pause, each with its `clock.awake()`."""
        self.rehearses = False
        self.waits = False
        """It has said `Due`, and stands still until it is answered."""
        self.answer: runtime.Answered | None = None
        """The latest that it was sent to its request for a size."""
        self._holds_answers = False
        self._held_answer: runtime.Answered | None = None
        self._launched = self._swap_ordered = clock.awake()

    @property
    def ended(self) -> bool:
        return self.child.status is not None

    @property
    def stepping(self) -> bool:
        return (self.entered is not None or self.stoppable) and not self.left and not self.ended

    def send(self, kind: Callable[..., runtime.FromSupervisor], *fields: object) -> None:
        message = kind(self.number, *fields)
        if isinstance(message, runtime.Answered):
            if self._holds_answers or self.rehearses:
                self._held_answer = message
                return
            self.answer = message
        if isinstance(message, runtime.Swap):
            self._swap_ordered = clock.awake()
        self.waits &= not isinstance(message, runtime.Pause | runtime.Continue)
        if self.channel:
            self.channel.send(message)

    def pause(
        self, number: int, checkpoint: str | None, *, mark: bool, goes_on: bool, observe: bool
    ) -> None:
        """In a window it hears no new answer, since its rehearsals must be told the same."""
        self.paused, self.refused, self.observed = None, None, {}
        self._holds_answers |= observe
        self.send(runtime.Pause, number, checkpoint, mark, goes_on, observe)

    def close_window(self) -> None:
        if self.observes:
            self.send(runtime.Enough)
        self.release_answers()

    def release_answers(self, instead: runtime.Answered | None = None) -> None:
        """Send the answer that was held back; or, to a rehearsal, the real generation's."""
        answer = instead if self.rehearses else self._held_answer
        self._holds_answers, self._held_answer = False, None
        if answer and self.channel:
            self.answer = replace(answer, generation=self.number)
            self.channel.send(self.answer)

    def write_list(self, name: str, variables: Collection[str]) -> None:
        """A job that makes no `State` gets no folder, since it has nothing to be told."""
        if self.evidence and (variables or (self.evidence / name).exists()):
            with suppress(OSError):
                self.evidence.mkdir(mode=0o700, exist_ok=True)
                lines = "".join(f"{each}\n" for each in variables)
                (self.evidence / name).write_text(lines, encoding="utf-8")

    def read_evidence(self, moment: int | str) -> Snapshot | None:
        """Each observation is read once, and then removed."""
        if self.evidence is None:
            return None
        snapshot = read_evidence(self.evidence, moment, self.size)
        for rank in range(self.size):
            with suppress(OSError):
                evidence.path(self.evidence, moment, rank).unlink()
        return snapshot

    def hear(self, message: runtime.FromRuntime) -> None:
        """The dates in a message are kept as times of `clock.awake()`."""
        if isinstance(message, runtime.Ready | runtime.Entered) and not self.setup_seconds:
            self.setup_seconds = clock.awake() - self._launched
        match message:
            case runtime.WrongLauncher():
                self.mismatch = self.mismatch or message.reason
            case runtime.Ready():
                self.ready = message
            case runtime.Entered():
                self.entered = replace(message, time=clock.awake_at(message.time))
                self.entered_on = message.time
            case runtime.Advanced():
                self.advanced, self.advanced_at = message, clock.awake()
            case runtime.Paused():
                self.paused = replace(message, time=clock.awake_at(message.time))
                # An earlier check may have observed this very step. The pause's own evidence
                # takes its place, and is complete only when the program says so again.
                self.observed.pop(message.step, None)
            case runtime.Refused():
                self.refused = message
                if self.can_swap and not self.entered and (self.filled or not self.ready):
                    self.mismatch = message.reason
            case runtime.Swapped():
                self.swapped = _on_awake_clock(message, self._swap_ordered)
            case runtime.Due() if self.rehearses:
                self.send(runtime.Continue)
            case runtime.Due():
                self.due = self.waits = True
            case runtime.Observed():
                self.observed[message.step] = clock.awake()
            case runtime.Filled():
                self.filled = True
            case runtime.Left():
                self.left, self.left_before = True, message.step

    def rank_pids(self) -> list[int]:
        """Without the launcher's own processes, which most signals would kill."""
        if self.launcher is None:
            return [] if self.ended else [self.child.process.pid]
        family = set(self.child.family())
        return [pid for _, pid in ranks.read_roll(self.roll) if pid in family]

    def signal_programs(self, number: int) -> None:
        """Send a signal to the program of each rank, past any wrapper that it would kill."""
        for head in self.rank_pids():
            processes.send(catchers.of_warning(head, number), number)
        self.signal_far_ranks(number)

    def check_library(self) -> bool:
        """Compare the MPI library that a rank has loaded with the launcher. False if none has."""
        assert self.launcher is not None
        for rank, head in ranks.read_roll(self.roll)[:2]:
            for pid in (head, *processes.descendants(head)):
                try:
                    library = launchers.family_of_library(Path(f"/proc/{pid}/maps").read_bytes())
                except OSError:
                    continue
                if library is None:
                    continue
                if rank == ranks.UNKNOWN_RANK or self.launcher.family not in (library, None):
                    self.mismatch = launchers.mismatch(self.launcher, library)
                return True
        return False
