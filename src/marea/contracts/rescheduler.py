"""Chooses, for a job that could be faster, among moving it, rebalancing it and doing nothing.

It acts if the time left here exceeds the time left there plus the cost: on request, when a contract
is violated or a job's ranks drift apart, and opportunistically, whenever the job reports. The job's
own mechanism makes the move a migration or a swap.
"""

import math
from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

from marea.contracts import room, words
from marea.contracts.messages import Reseat, Sensed, Skewed, Stay
from marea.contracts.monitor import Contract, Monitor
from marea.contracts.options import Figure, Move, best_move, slowest, speed_here, trim_loan
from marea.contracts.weather import Weather
from marea.model.cluster import Cluster
from marea.model.job import JobId, Mechanism
from marea.model.units import Seconds, format_duration
from marea.scheduling.actions import Action, Motive, Resize
from marea.scheduling.choices import Rule
from marea.scheduling.dispatch import Dispatch
from marea.scheduling.events import Notice, Unbalanced
from marea.scheduling.job import Job
from marea.scheduling.plan import Plan

LEAST_GAIN = 1.2
"""A place must be forecast to be this many times as fast, since forecasts are rough."""

PAYBACK = 2
"""A move must save this many times its cost, for the same reason."""

NOTICEABLE = 1.1
"""A job's cores have changed speed once they differ by this ratio."""

RETRY = 0.1
"""A move that is blocked is tried again after this part of the time for which it has been."""


class Verdict(Struct, frozen=True):
    move: Move | None
    motive: Motive
    """Why it moves, or why not."""


class Rescheduler(Rule):
    name = "rescheduling"

    def __init__(
        self,
        cluster: Cluster,
        monitor: Monitor,
        weather: Weather,
        rebalance: Callable[[Unbalanced, Seconds], None],
    ) -> None:
        self._cluster, self._monitor, self._weather = cluster, monitor, weather
        self._mode, self._rebalance = cluster.scheduler.reschedule or "opportunistic", rebalance
        self._requests: set[JobId] = set()
        self._blocked: dict[JobId, Seconds] = {}
        """Since when each has had a move that cannot be made."""
        self._told: set[JobId] = set()
        """Those whose present load has had its decision to stay recorded."""
        self._speeds: dict[JobId, float] = {}
        """Of each job's cores, as its measured step times stand."""

    def hear(self, notice: Notice, plan: Plan, now: Seconds) -> None:
        if isinstance(notice, Sensed):
            self._weather.hear(notice, now)
            for job in plan.borrowers.values():
                if job.spot and job.elastic and not job.elastic.next:
                    split = self._contract(job).split
                    self._follow(job, speed_here(job, self._weather, split, "latest"))
        elif isinstance(notice, Skewed) and (skewed := plan.borrowers.get(notice.finding.job)):
            self._skewed(skewed, notice.finding, plan, now)

    def apply(self, plan: Plan) -> None:
        if self._weather.uneven and self._mode != "off":
            for job in plan.borrowers.values():
                trim_loan(job, self._weather, plan)
        news, self._monitor.news = self._monitor.news, {}
        if self._weather.uneven and self._mode == "opportunistic" and plan.ledger.by_node:
            news.update(dict.fromkeys(self._silent_and_slow(plan)))
        for job in news:
            state = job.elastic
            if not (state and job.movable and plan.now > state.changed):
                continue
            if state.target == job.ranks and job not in plan.promised:
                self._review(job, self._contract(job), plan)

    def conclude(self, plan: Plan, actions: Sequence[Action], now: Seconds) -> None:
        for action in actions if self._weather.uneven else ():
            if isinstance(action, Resize):
                job = plan.jobs[action.job]
                if job.spot and action.allocation != job.spot.allocation:
                    self._contract(job).split = None
                    self._follow(job, slowest(action.allocation, self._weather))

    def leave(self, job: Job) -> None:
        self._requests.discard(job.id)
        self._told.discard(job.id)
        self._blocked.pop(job.id, None)
        self._speeds.pop(job.id, None)
        self._weather.cores.pop(job.id, None)

    def explain(self, job: Job, plan: Plan) -> Iterator[str]:
        contract = self._monitor.contracts.get(job.id)
        if not (contract and job.spot and job.elastic):
            return
        yield from words.standing(contract, self._monitor.time_left(job, plan.now), plan.now)
        loaded = self._weather.loaded(self._weather.seats(job))
        if loaded:
            yield f"Now {words.load(loaded, self._weather)}."
        if job.movable and contract.step and (loaded or self._weather.uneven):
            verdict = self._weigh(job, plan, plan.now)
            if verdict.move is None:
                yield f"It stays where it is, because {verdict.motive}."
            elif self._mode == "on-request":
                yield "It could be faster elsewhere, but moves only if it violates its contract."

    def _silent_and_slow(self, plan: Plan) -> Iterator[Job]:
        """The simulated jobs that an idle node would speed up.

        A live job is reviewed whenever it reports. A simulated one reports only when its own speed
        changes, so it is reviewed when there is a faster place for it.
        """
        silent = [job for job in plan.borrowers.values() if job.spot and self._contract(job).exact]
        if not silent:
            return
        fastest = max((self._weather.speed(name).least for name in room.idle(plan)), default=0.0)
        for job in silent:
            assert job.spot
            assert job.elastic
            if slowest(job.spot.allocation, self._weather) * LEAST_GAIN <= fastest:
                if plan.now == job.elastic.changed:
                    plan.wake_at(plan.now + 1)  # when a live job would first report
                yield job

    def _review(self, job: Job, contract: Contract, plan: Plan) -> None:
        asked = contract.violated or job.id in self._requests
        self._requests.discard(job.id)
        loaded = self._weather.loaded(self._weather.seats(job))
        if not loaded:
            self._told.discard(job.id)
        hopeful = self._mode == "opportunistic" and (loaded or self._could_gain(job, contract))
        if not (contract.step and (asked or hopeful)):
            return
        verdict = self._weigh(job, plan, plan.now)
        since = self._blocked.pop(job.id, plan.now)
        if verdict.move:
            if not self._move(job, verdict.move, verdict.motive, plan):
                # Another job's move is in the way for a moment, or a power cap for hours.
                self._monitor.news[job], self._blocked[job.id] = None, since
                self._requests.add(job.id)
                plan.wake_at(plan.now + max(1, RETRY * (plan.now - since)))
        elif contract.violated:
            # The sensors may be a reading behind the monitor.
            if loaded or not self._weigh(job, plan, plan.now, hasty=True).move:
                plan.command(Stay(job.id, words.renegotiated(contract, verdict.motive)))
                self._monitor.renegotiate(contract)
                self._told.add(job.id)
        elif loaded and job.id not in self._told:
            self._told.add(job.id)
            load = words.load(loaded, self._weather)
            plan.command(Stay(job.id, Motive("{}, but {}", (load, verdict.motive))))

    def _could_gain(self, job: Job, contract: Contract) -> bool:
        weather = self._weather
        if not weather.uneven:
            return False
        return speed_here(job, weather, contract.split, "most") * LEAST_GAIN <= weather.top

    def _weigh(self, job: Job, plan: Plan, now: Seconds, hasty: bool = False) -> Verdict:
        """`hasty` believes the latest readings, to tell what may be chosen if they last."""
        weather, contract = self._weather, self._contract(job)
        if self._mode == "off":
            return Verdict(None, Motive("rescheduling is off"))
        if room.is_tied(job, self._cluster):
            return Verdict(None, Motive("a job that swaps stays on its node"))
        figures: tuple[Figure, Figure] = ("latest", "latest") if hasty else ("most", "least")
        here = speed_here(job, weather, contract.split, figures[0])
        move = best_move(job, weather, plan, figures[1], here)
        if move is None:
            return Verdict(None, Motive("no cores that are free would be faster"))
        gain = move.speed / here
        if gain < LEAST_GAIN:
            template = "the best free cores would be only {:.0%} faster (estimated)"
            return Verdict(None, Motive(template, (gain - 1,)))
        if move.cores and self._lacks_memory(job):
            return Verdict(None, Motive("too little memory is free for a second generation"))
        left, cost, seats = self._time_left(job, now), self._monitor.cost(job), weather.seats(job)
        horizon = min(left, weather.horizon(seats, now))
        if not _pays(gain, horizon, cost):
            span = "left to run" if horizon == left else "of such a load to come"
            template = "with about {} {} (estimated), a move would save less than {} times the {}"
            figured = format_duration(horizon), span, PAYBACK, format_duration(cost)
            return Verdict(None, Motive(template + " that it costs", figured))
        loaded = weather.loaded(seats)
        cause = words.load(loaded, weather) if loaded else "faster nodes were free"
        template = "{}; it had {} left there, against {} after a move that costs {} (estimated)"
        times = map(format_duration, (left, left / gain, cost))
        return Verdict(move, Motive(template, (cause, *times)))

    def _skewed(self, job: Job, finding: Unbalanced, plan: Plan, now: Seconds) -> None:
        if not (job.spot and job.movable):
            return
        weather, contract = self._weather, self._contract(job)
        seats = weather.seats(job)
        speeds = {place: weather.speed(place).latest for place in seats}
        balanced = sum(speeds[place] * seats[place] for place in seats) / sum(seats.values())
        move = self._weigh(job, plan, now, hasty=True).move if contract.step else None
        if move and move.speed > balanced:
            self._requests.add(job.id)
            return
        horizon, cost = weather.horizon(seats, now), self._monitor.cost(job)
        if self._mode != "off" and not _pays(1 + finding.excess, horizon, cost):
            return  # the load should be gone before a new split has paid
        self._rebalance(finding, now)
        if job.elastic and job.elastic.next:
            contract.split = speeds

    def _move(self, job: Job, move: Move, motive: Motive, plan: Plan) -> bool:
        if move.nodes:
            return plan.move(job, motive, move.nodes, move.ranks)
        if not plan.rebalance(job, motive):
            return False
        plan.command(Reseat(job.id, move.cores))
        # Until the sensors say otherwise, no other job may count on either.
        self._weather.cores[job.id] += move.cores
        self._contract(job).split = None
        return True

    def _follow(self, job: Job, speed: float) -> None:
        """Keep the step times that resizing goes by in line with the speed of the job's cores, lest
        a load or a move be taken for what a size does."""
        pace = job.elastic.pace if job.elastic else None
        before = self._speeds.setdefault(job.id, speed)
        if max(speed, before) > NOTICEABLE * min(speed, before):
            self._speeds[job.id] = speed
            if pace:
                pace.steps = {size: step * before / speed for size, step in pace.steps.items()}
                pace.reports = [step * before / speed for step in pace.reports]

    def _time_left(self, job: Job, now: Seconds) -> Seconds:
        """A program that does not count its steps is taken to be half-way."""
        if (left := self._monitor.time_left(job, now)) is not None:
            return left
        return min(now - (job.started or 0.0), Dispatch.limit_end(job, now) - now)

    def _lacks_memory(self, job: Job) -> bool:
        free = self._weather.free_memory.get(room.nodes_of(job)[0])
        doubles = job.spec.request.resize_by is Mechanism.HANDOVER
        return doubles and free is not None and self._weather.memory.get(job.id, 0) > free

    def _contract(self, job: Job) -> Contract:
        return self._monitor.contracts.get(job.id) or Contract(0.0)


def _pays(gain: float, horizon: Seconds, cost: Seconds) -> bool:
    return horizon == math.inf or (horizon - cost) * (1 - 1 / gain) >= PAYBACK * cost
