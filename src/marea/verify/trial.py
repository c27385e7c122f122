"""One whole run of the program in a scratch folder, stopped and resized at chosen steps."""

import math
import secrets
import shutil
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

from marea.model.job import Mechanism
from marea.model.units import Seconds, format_duration, plural
from marea.protocol import runtime
from marea.verify import scratch
from marea.verify.process import Process, Stuck

NEVER = 1 << 62
SHOWN_LINES = 12


@dataclass
class Probe:
    """The run as it stood before a step."""

    checkpoint: Path
    printed: int
    """Bytes of standard output."""
    sizes: dict[str, int]
    """Of its files."""


@dataclass
class Trial:
    command: Sequence[str]
    origin: Path
    """What the folder that it runs in is a copy of."""
    home: Path
    """Gets that folder, as `files`, and the checkpoints."""
    ranks: int
    probe_at: Callable[[int | None], Collection[int]]
    """From the number of steps that the program announces."""
    resizes: dict[int, int] = field(default_factory=dict)
    """The new size, before each of some of those steps."""
    mechanism: Mechanism = Mechanism.RESTART
    uneven: bool = False
    """After a resize, `marea.split` is weighted, as the balancer may make it."""
    goes_on: Callable[["Trial", int], bool] = lambda _trial, _step: True
    """Asked after each probe."""
    patience: Seconds = math.inf

    probes: dict[int, Probe] = field(default_factory=dict)
    stdout: bytearray = field(default_factory=bytearray)
    shrunk: dict[str, int] = field(default_factory=dict)
    """Files that were shorter after a resize than before, with its step."""
    steps: int | None = None
    """Known once it has left its loop."""
    connected: bool = False
    finished: bool = False
    failure: str | None = None
    seconds: Seconds = 0.0
    last_step: int = 0

    @property
    def files(self) -> Path:
        return self.home / "files"

    def run(self) -> "Trial":
        # All runs have the same path, which a program may print or store.
        self._folder = self.home.parent / "run"
        self._token = secrets.token_hex(16)
        began = time.monotonic()
        self._deadline = began + self.patience
        self.home.mkdir()
        shutil.copytree(self.origin, self._folder, symlinks=True)
        try:
            with ExitStack() as self._processes:
                self._drive()
        except _Failure as failure:
            self.failure = str(failure)
        except Stuck:
            self.failure = f"it hangs: it had not ended after {format_duration(self.patience)}"
        finally:
            self._folder.rename(self.files)
        self.seconds = time.monotonic() - began
        return self

    def _drive(self) -> None:
        swapping = self.mechanism is Mechanism.SWAP
        largest = max([self.ranks, *self.resizes.values()]) if swapping else self.ranks
        current = self._start(0, largest, {runtime.ACTIVE: str(self.ranks)} if swapping else {})
        entered = current.expect(runtime.Entered)
        self.connected = current.connected
        ahead = sorted(self.probe_at(entered.total_steps)) if entered else []
        before: tuple[int, dict[str, int]] | None = None
        while isinstance(said := current.expect(runtime.Due, runtime.Left), runtime.Due):
            step = self.last_step = said.step
            probing, ahead = step in ahead, [later for later in ahead if later > step]
            if probing:
                if swapping and step in self.resizes:
                    current.send(runtime.Swap, step, self.resizes[step], self._weights(step))
                sizes = self._probe(current, step).sizes
                for name, size in before[1].items() if before else ():
                    if before and sizes.get(name, 0) < size:
                        self.shrunk.setdefault(name, before[0])
                before = (step, sizes) if step in self.resizes else None
                if not self.goes_on(self, step):
                    return
            if probing and step in self.resizes and not swapping:
                current = self._resize(current, step)
                continue
            current.send(runtime.Continue, ahead[0] if ahead else NEVER)
            if probing and step in self.resizes:
                self._answer(current, runtime.Swapped, f"the swap before step {step}")
        self.steps = said.step if isinstance(said, runtime.Left) else None
        self._see_off(current, "the program")
        self.finished = True

    def _weights(self, step: int) -> list[int]:
        """The last rank is the heavy one, since an even split gives its odd rows to the first."""
        return [2] * (self.resizes[step] - 1) + [3] if self.uneven else []

    def _start(self, number: int, ranks: int, variables: dict[str, str]) -> Process:
        process = Process(
            self.command, self._folder, number, ranks, self._token, variables, self._deadline
        )
        return self._processes.enter_context(closing(process))

    def _probe(self, current: Process, step: int) -> Probe:
        path = self.home / f"step-{step}"
        current.send(runtime.Pause, -step, str(path), True)
        paused = self._answer(current, runtime.Paused, f"saving the state before step {step}")
        assert isinstance(paused, runtime.Paused)
        current.await_marks(paused.marks)
        self._collect(current)
        self.probes[step] = Probe(path, len(self.stdout), scratch.sizes(self._folder))
        return self.probes[step]

    def _resize(self, old: Process, step: int) -> Process:
        """The old generation is paused at a probe, and can only go on or retire."""
        ranks = self.resizes[step]
        what = f"the resize to {plural(ranks, 'rank')} before step {step}"
        old.send(runtime.Retire)
        self._see_off(old, f"the old generation, in {what},")
        weights = ",".join(map(str, self._weights(step)))
        new = self._start(old.number + 1, ranks, {runtime.WEIGHTS: weights} if weights else {})
        ready = self._answer(new, runtime.Ready, what)
        assert isinstance(ready, runtime.Ready)
        new.await_marks(ready.marks)
        new.stdout.clear()
        new.send(runtime.Fetch, str(self.probes[step].checkpoint))
        self._answer(new, runtime.Filled, what)
        new.send(runtime.Go)
        return new

    def _answer(self, process: Process, kind: type[runtime.Message], what: str) -> runtime.Message:
        answer = process.expect(kind, runtime.Refused)
        if isinstance(answer, runtime.Refused):
            raise _Failure(f"{what} was refused: {answer.reason}")
        if answer is None:
            raise _Failure(f"{what} failed: {_death(process)}")
        return answer

    def _see_off(self, process: Process, who: str) -> None:
        if process.finish():
            raise _Failure(f"{who} failed: {_death(process)}")
        self._collect(process)

    def _collect(self, process: Process) -> None:
        self.stdout += process.stdout
        process.stdout.clear()


class _Failure(Exception):
    pass


def _death(process: Process) -> str:
    status = process.finish()
    text = (process.stderr.strip() or process.stdout).replace(b"\0", b"").decode(errors="replace")
    lines = "".join(f"\n    {line}" for line in text.strip().splitlines()[-SHOWN_LINES:])
    return f"it exited with code {status}{lines}"
