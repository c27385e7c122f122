"""One generation of the program under test, with this process as its supervisor, in lockstep."""

from collections.abc import Collection
from pathlib import Path

from marea.checks.comparison import Snapshot
from marea.protocol import evidence, runtime
from marea.verify.child import Child, M
from marea.verify.child import Stuck as Stuck

NEVER = 1 << 62
SHOWN_LINES = 12


class Failure(Exception):
    """A generation has died, or has refused. The text says which, for the user."""


class Process(Child):
    evidence: Path | None = None
    steps: int | None = None
    """It is known once the generation has left its loop."""
    _waits_before: int | None = None

    def run_to(self, step: int) -> bool:
        """Let it go on until it stands before `step`. This gives False if it ends before then."""
        while self.steps is None and (self._waits_before is None or self._waits_before < step):
            if self._waits_before is not None:
                self.go_on(step)
            said = self.expect(runtime.Due, runtime.Left, runtime.Refused)
            if isinstance(said, runtime.Refused):
                raise Failure(said.reason)
            if isinstance(said, runtime.Due):
                self._waits_before = said.step
            elif isinstance(said, runtime.Left):
                self.steps = said.step
            else:
                return False
        return self.steps is None

    def go_on(self, until: int) -> None:
        self._waits_before = None
        self.send(runtime.Continue, until)

    def pause(self, checkpoint: Path, *, observe: bool = False) -> Snapshot | None:
        """Have it save its state where it stands, and give its inspection if it makes one."""
        step = self._waits_before
        assert step is not None
        what = f"saving the state before step {step}"
        self.send(runtime.Pause, -step, str(checkpoint), True, False, observe)
        self.await_marks(self.answer(runtime.Paused, what).marks)
        if not self.observes:
            return None
        self.answer(runtime.Observed, what)
        return self.snapshot(step)

    def await_setup(self, what: str) -> None:
        """What a resumed generation prints in its set-up is dropped, as in the queue."""
        self.await_marks(self.answer(runtime.Ready, what).marks)
        self.stdout.clear()

    def take_over(self, checkpoint: Path, what: str) -> None:
        self.send(runtime.Fetch, str(checkpoint))
        self.answer(runtime.Filled, what)
        self.send(runtime.Go)

    def answer(self, kind: type[M], what: str) -> M:
        said = self.expect(kind, runtime.Refused)
        if isinstance(said, runtime.Refused):
            raise Failure(f"{what} was refused: {said.reason}")
        if not isinstance(said, kind):
            raise Failure(f"{what} failed: {self.death()}")
        return said

    def brief(self, carried: Collection[str], harmless: Collection[str]) -> None:
        """Say which variables go along with the state, and which need no look."""
        assert self.evidence is not None
        for name, names in ((evidence.CARRIED, carried), (evidence.HARMLESS, harmless)):
            lines = "".join(f"{each}\n" for each in names)
            (self.evidence / name).write_text(lines, encoding="utf-8")

    def snapshot(self, moment: int | str) -> Snapshot | None:
        observations = self.evidence and evidence.read(self.evidence, moment, self.ranks)
        return Snapshot(observations) if observations else None

    def printed(self) -> str:
        text = self.stderr.strip() or self.stdout
        return text.replace(b"\0", b"").decode(errors="replace")

    def death(self) -> str:
        status = self.finish()
        lines = self.printed().strip().splitlines()[-SHOWN_LINES:]
        return f"it exited with code {status}" + "".join(f"\n    {line}" for line in lines)
