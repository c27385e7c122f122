"""Lend each core where it buys the most speed for the least work left."""

import math

from marea.model.units import Seconds, format_duration
from marea.scheduling.actions import Motive
from marea.scheduling.choices import Resizing
from marea.scheduling.experience import Experience
from marea.scheduling.floors import at_most
from marea.scheduling.job import Job
from marea.scheduling.pace import PRIOR_KNEE, Pace
from marea.scheduling.plan import Plan
from marea.scheduling.resizing import auction, best_size
from marea.scheduling.resizing.auction import LEAST_GAIN, PAYBACK, Bid
from marea.scheduling.resizing.loan import width

OUTLAST = 0.5
"""A job whose steps are not counted is taken to have at least this part of its past still ahead."""

REVIEW = 0.25
"""The part of its time left for which a job's claim stands."""


class ByGain(Resizing):
    lends = True

    def __init__(self, experience: Experience) -> None:
        self._experience = experience

    def resize(self, plan: Plan) -> None:
        """Call in what admitted jobs need, size those that start, and lend the rest."""
        motives: dict[Job, Motive] = {}
        idle, awaited = plan.idle_cores(), None
        if self._experience.notice and plan.queue.length:
            awaited, idle = self._hold_back(plan, idle)
        bids = self._bids(plan, motives)
        for bid in bids if motives else ():
            idle += self._bound(bid, plan.now, motives)
        if idle < 0 and (idle := auction.recall(bids, idle)) < 0 and motives:
            for bid in bids:  # the queue comes before any goal
                bid.low = bid.job.sizes[0]
            idle = auction.recall(bids, idle)
        if plan.promised:
            idle = self._size_newcomers(bids, idle)
        if idle > 0:
            auction.lend(bids, idle, lambda job: plan.fair_share[job.cohort.association])
        for bid in bids:
            if bid.moving:
                plan.resize(bid.job, bid.ranks, self._motive(bid, plan, awaited, motives))

    def why_not_larger(self, job: Job, plan: Plan) -> str:
        pace, ranks = self._appraise(job, plan.now), job.ranks
        if job.spec.finish_by is not None:
            wanted, motive = best_size.for_goal(job, pace, plan.now)
            return str(motive) if wanted <= ranks else "other jobs own the cores for its goal"
        most = job.sizes[-1]
        if pace.trial or pace.ceiling:
            most, motive = best_size.by_measure(job, pace)
            if most <= ranks:
                return str(motive)
        awaited, idle = self._hold_back(plan, plan.idle_cores())
        more = at_most(job.sizes, min(most, ranks + idle // width(job)))
        if more <= ranks:
            if awaited and at_most(job.sizes, ranks + plan.idle_cores() // width(job)) > ranks:
                return f"the idle cores are about to be needed by job {awaited.id}"
            if any(one.ranks > one.sizes[0] for one in plan.borrowers.values() if one is not job):
                return (
                    "too few cores are idle, and only a job that starts or grows anyway may take "
                    "another's loan"
                )
            return "too few cores are idle"
        if pace.rests_until > plan.now:
            rest = format_duration(pace.rests_until - plan.now)
            return f"its last loan was called in too soon to pay; it gets none for {rest}"
        gain = pace.speed_at(more) / pace.speed_at(ranks)
        if gain < LEAST_GAIN:
            return f"on {more} ranks it would be only {gain - 1:.0%} faster (estimated)"
        if auction.pays(pace, ranks, more):
            if any(one.spot and one.ranks < one.spot.ranks for one in plan.borrowers.values()):
                return "the cores that it could have are still being given back"
            return "the idle cores are on nodes that it cannot use"
        return (
            f"with about {format_duration(pace.left / pace.speed)} left to run (estimated), it "
            f"would save less than {PAYBACK} times the {format_duration(pace.cost)} that a resize "
            "costs"
        )

    def _bids(self, plan: Plan, motives: dict[Job, Motive]) -> list[Bid]:
        """One for each job whose size can be chosen. Those with aims of their own get a motive."""
        now, bids = plan.now, []
        for job in plan.borrowers.values():
            state = job.elastic
            assert state
            running = job.spot is not None
            if running and (state.next or state.pinned or not state.ready):
                continue
            pace, sizes, ranks = state.pace, job.sizes, state.target
            if pace is None or now >= pace.review:
                pace = self._appraise(job, now)
                if pace.ceiling or pace.trial or job.spec.finish_by is not None:
                    pace.review, motives[job] = now, _NO_MOTIVE
            high = sizes[-1]
            if state.defaulted:
                high = ranks
            elif pace.rests_until > now and ranks < high:
                high = ranks
                plan.wake_at(pace.rests_until)
            bids.append(Bid(job, pace, ranks, sizes[0], high, pace.width, not running))
        return bids

    def _appraise(self, job: Job, now: Seconds) -> Pace:
        assert job.elastic
        pace = job.elastic.pace or self._experience.pace(job, now)
        done = pace.done_by(now)
        left = pace.work - done
        if not pace.counted:
            limit = job.cohort.demand.time_limit
            if left < OUTLAST * done:
                left = OUTLAST * done
            if limit and left > limit - done:
                left = limit - done
        pace.left = left = left if left > 1 else 1.0
        # Past this, a higher knee would only let a job that scales well crowd out shorter ones.
        knee = min(pace.knee, PRIOR_KNEE * job.spec.request.max_ranks)
        pace.claim = knee * math.sqrt(pace.width / (left * pace.smallest))
        pace.review = now + REVIEW * left / pace.speed
        return pace

    @staticmethod
    def _bound(bid: Bid, now: Seconds, motives: dict[Job, Motive]) -> int:
        """Keep a job to its goal or its best size. Gives the cores that this frees."""
        job, had = bid.job, bid.ranks
        if job not in motives:
            return 0
        if job.spec.finish_by is None:
            most, motives[job] = best_size.by_measure(job, bid.pace)
            bid.high = min(bid.high, most)
            bid.ranks = min(had, most)
            bid.moving |= bid.ranks != had or (bool(bid.pace.trial) and had < bid.high)
        else:
            wanted, motives[job] = best_size.for_goal(job, bid.pace, now)
            bid.low = bid.high = bid.ranks = min(wanted, bid.high)
            bid.moving |= bid.ranks != had
        return (had - bid.ranks) * bid.width

    @staticmethod
    def _size_newcomers(bids: list[Bid], idle: int) -> int:
        """Jobs that have not started take idle cores first, since that costs no resize."""
        new = [bid for bid in bids if not bid.job.spot]
        if len(new) > 1:
            new.sort(key=lambda bid: -bid.pace.claim)
        for bid in new:
            if idle > 0:
                ranks = at_most(bid.job.sizes, min(bid.high, bid.ranks + idle // bid.width))
                idle -= (ranks - bid.ranks) * bid.width
                bid.ranks = ranks
        for bid in new:
            idle = auction.outbid(bid, bids, idle)
        return idle

    def _hold_back(self, plan: Plan, idle: int) -> tuple[Job | None, int]:
        """The job whose reservation is near, and the idle cores less those that it will take.

        They are lent no more once that would not pay, and called in just in time for its start.
        """
        stock, now = plan.stock, plan.now
        job = next(filter(plan.may_run, plan.line()), None)
        if job is None or job.cores <= stock.free:
            return None, idle
        start, spare = stock.shadow(job.cores)
        needed, notice = stock.free - spare, self._experience.notice
        if needed <= 0 or start == math.inf:
            return None, idle
        if start - notice <= now:
            plan.wake_at(start)
            return job, idle - needed
        plan.wake_at(start - notice)
        if start - now < PAYBACK * self._experience.cost:
            return job, min(idle, max(0, idle - needed))
        return None, idle

    @staticmethod
    def _motive(bid: Bid, plan: Plan, awaited: Job | None, motives: dict[Job, Motive]) -> Motive:
        job, had = bid.job, bid.job.ranks
        if not had:
            return _NO_MOTIVE
        own = motives.get(job)
        if bid.ranks > had:
            if own and (bid.pace.trial or job.spec.finish_by is not None):
                return own
            gain = bid.pace.speed_at(bid.ranks) / bid.pace.speed_at(had)
            return Motive("it was lent cores, to run {:.2g} times as fast (estimated)", (gain,))
        if own and bid.ranks == bid.high:
            return own
        if bid.gave_to:
            return Motive("job {} gains more from its loan", (bid.gave_to.id,))
        if not plan.promised:
            if awaited:
                return Motive("its loan was called in for job {}, which is next", (awaited.id,))
            for other in motives:
                if other.spec.finish_by is not None:
                    return Motive("job {} needs its loan to finish in time", (other.id,))
        return plan.recall_motive()


_NO_MOTIVE = Motive("its size was chosen anew")
