"""A launch's side of balancing and of `marea.request`: what its program says and is told."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from marea.backends.supervisor.balance import Balancer
from marea.backends.supervisor.generation import Generation
from marea.model.allocation import weights_of
from marea.model.job import Balance, Kind, Mechanism
from marea.model.units import Seconds
from marea.protocol import runtime
from marea.protocol.supervisor import Committed, Placement, Reply, Unbalanced, Wish

if TYPE_CHECKING:
    from marea.backends.supervisor.job import Job
    from marea.backends.supervisor.launch import Launch

_WISHES = 2**32
"""For each supervisor. An heir's numbers must lie above all that the server has heard."""


class Steering:
    def __init__(self, job: "Job", launch: "Launch") -> None:
        self._job, self._launch = job, launch
        self._request = job.charter.order.spec.request
        self._balancer = Balancer()
        self._may_balance = True
        self._weights: list[tuple[Placement, list[int]]] = []
        """Of both sides of the latest resize. A rebalancing's placements are equal, but not one."""
        self._wish: Wish | None = None
        self._answer: tuple[int, str, int] | None = None

    def weights(self, placement: Placement) -> list[int]:
        known = (weights for each, weights in self._weights if each is placement)
        return next(known, weights_of(placement.allocation))

    def variables(self, placement: Placement) -> dict[str, str]:
        """For a generation that is about to start there."""
        variables = {}
        if self._launch.follows_job and (weights := self.weights(placement)):
            variables[runtime.WEIGHTS] = ",".join(map(str, weights))
        resizable = self._job.resizable and self._launch.follows_job
        if resizable and self._request.balance is not Balance.OFF:
            variables[runtime.BALANCE] = self._request.balance.value
        return variables

    def begin_resize(self, new: Placement) -> None:
        old = self._job.record.placement
        weights = self.weights(old)
        after = self._balancer.weights_after(old.allocation, new.allocation, weights)
        if old.cpus != new.cpus and old.allocation == new.allocation:
            after = weights_of(new.allocation)  # What was measured was the speed of other cores.
        self._weights = [(old, weights), (new, after)]

    def stop_balancing(self) -> None:
        """The program has proved unable to work with uneven shares."""
        self._may_balance = False

    def hear(self, generation: Generation, message: runtime.FromRuntime) -> None:
        if isinstance(message, runtime.Measured):
            self._judge(generation, message)
        elif isinstance(message, runtime.Asked):
            self._pass_on(generation, message.ranks)
        elif isinstance(message, runtime.Ready) and self._answer:
            generation.send(runtime.Answered, *self._answer)

    def reply(self, reply: Reply) -> None:
        """One to a wish that a later one has replaced is dropped."""
        if self._wish and reply.number == self._wish.number:
            self._tell(self._wish.ranks, reply.outcome, reply.ranks)

    def _pass_on(self, generation: Generation, ranks: int) -> None:
        job = self._job
        if self._request.kind is not Kind.EVOLVING or not self._launch.follows_job:
            self._tell(ranks, "ignored", generation.size)
            return
        self._tell(ranks, "pending", generation.size)
        last = job.record.wish.number if job.record.wish else job.charter.order.since * _WISHES
        self._wish = Wish(job.id, last + 1, ranks)
        job.publish(wish=self._wish)

    def _tell(self, asked: int, outcome: str, ranks: int) -> None:
        self._answer = asked, outcome, ranks
        for generation in filter(None, (self._launch.current, self._launch.incoming)):
            generation.send(runtime.Answered, *self._answer)

    def _judge(self, generation: Generation, measured: runtime.Measured) -> None:
        job, pace = self._job, generation.advanced
        if job.record.also_held or job.record.checking or not self._may_balance:
            return
        if not _is_sound(measured, generation.size):
            return
        left = pace.total_steps - pace.step if pace and pace.total_steps is not None else None
        weights = self.weights(job.record.placement)
        if found := self._balancer.judge(measured, weights, self._cost(generation), left):
            job.report(Unbalanced(job.id, generation.size, found.slowest_rank, found.excess))

    def _cost(self, generation: Generation) -> Seconds:
        """The last pause, and a set-up, which takes the cores of the ranks that still compute."""
        last = self._job.record.outcome
        pause = last.pause or 0.0 if isinstance(last, Committed) else 0.0
        if self._request.resize_by is Mechanism.SWAP:
            return pause
        if self._request.resize_by is Mechanism.RESTART:
            return max(pause, generation.setup_seconds)
        return pause + generation.setup_seconds


def _is_sound(measured: runtime.Measured, ranks: int) -> bool:
    def fits(seconds: Sequence[Seconds]) -> bool:
        return len(seconds) == ranks and min(seconds) >= 0

    moved = measured.moved_seconds
    return fits(measured.compute_seconds) and (not moved or fits(moved)) and measured.rows >= 0
