"""Moves that are ordered and not weighed: by `marea migrate`, and off drained nodes."""

from collections.abc import Iterator

from marea.contracts import room
from marea.contracts.messages import MoveAsked, Reseat
from marea.contracts.weather import Weather
from marea.contracts.words import listed
from marea.model.cluster import Cluster
from marea.model.errors import InputError, suggest
from marea.model.job import Trust
from marea.model.units import Seconds, plural
from marea.scheduling.actions import Motive
from marea.scheduling.choices import Rule
from marea.scheduling.events import Notice
from marea.scheduling.job import Job
from marea.scheduling.plan import Plan

_ASKED = Motive("its user asked for the move")


class Evacuation(Rule):
    name = "evacuation"

    def __init__(self, cluster: Cluster, weather: Weather) -> None:
        self._cluster, self._weather = cluster, weather
        self._needs = ["room", "power"] if cluster.energy.power_cap else ["room"]

    def hear(self, notice: Notice, plan: Plan, now: Seconds) -> None:
        if not (isinstance(notice, MoveAsked) and (job := plan.jobs.get(notice.job))):
            return
        if obstacle := self._obstacle(job, plan):
            raise InputError(f"job {job.id} cannot move: {obstacle}")
        plan.now = now
        if notice.cores is not None and not notice.nodes:
            moved = self._to_other_cores(job, notice.cores, plan)
        else:
            moved = plan.move(job, _ASKED, self._targets(job, notice.nodes, plan))
        if not moved:
            raise InputError(f"job {job.id} cannot move while cores change hands; try again")

    def apply(self, plan: Plan) -> None:
        if not (plan.drained and plan.ledger.by_node):
            return
        for job in plan.borrowers.values():
            drained = self._drained(job, plan)
            if not drained or self._obstacle(job, plan):
                continue
            if room.can_move(plan, job, self._weather.nodes):
                verb = "was" if len(drained) == 1 else "were"
                if not plan.move(job, Motive("{} {} drained", (listed(drained), verb))):
                    plan.wake_at(plan.now + 1)  # one move begins in each pass

    def explain(self, job: Job, plan: Plan) -> Iterator[str]:
        state = job.elastic
        if state and not state.next and (drained := self._drained(job, plan)):
            verb = "is" if len(drained) == 1 else "are"
            no_room = f"the nodes in service have no {' or '.join(self._needs)} for it yet"
            yield (
                f"It is still on {listed(drained)}, which {verb} being drained, because "
                f"{self._obstacle(job, plan) or no_room}."
            )

    @staticmethod
    def _drained(job: Job, plan: Plan) -> list[str]:
        return [node for node in room.nodes_of(job) if node in plan.drained] if job.spot else []

    def _obstacle(self, job: Job, plan: Plan) -> str | None:
        state = job.elastic
        if not job.spot:
            return "it has not started"
        if not state:
            return "it was not submitted with --malleable"
        if room.is_tied(job, self._cluster):
            return "a job that swaps stays on its node"
        if state.next or job in plan.promised:
            return "it is being resized or moved already"
        if job.trust is Trust.REFUSED:
            return "its program has failed the checks"
        if state.failure:
            return f"its last resize failed ({state.failure}), and none is tried yet"
        return None if job.movable else "its program is not in `steps()`"

    def _targets(self, job: Job, named: tuple[str, ...], plan: Plan) -> list[str]:
        assert job.base
        known, own = self._weather.nodes, room.nodes_of(job)
        for name in named:
            if name not in known:
                raise InputError(f"there is no node {name}; {suggest(name, known)}")
            if name in plan.drained:
                raise InputError(f"{name} is drained; `marea resume {name}` brings it back")
        if named and {*own} <= {*named}:
            raise InputError(f"job {job.id} is on {listed(own)} already; name other nodes")
        targets = list(named) or [name for name in known if name not in own]
        if not (plan.ledger.by_node and targets and room.can_move(plan, job, targets)):
            nodes = self._cluster.nodes
            hosts = {nodes[at].name for _, _, members in job.base.shape.hosts for at in members}
            if unfit := [name for name in named if name not in hosts]:
                raise InputError(
                    f"job {job.id} cannot run on {listed(unfit)}, which its request or its "
                    f"requirements rule out; see `marea show {job.id}`"
                )
            cure, fewest = "see `marea nodes`", plan.sizes_to_move(job)[0]
            needs = " and ".join(self._needs)
            if self._cluster.leasing:
                cure = f"to have others leased for it, `marea drain {','.join(own)}`"
            raise InputError(
                f"job {job.id} needs {needs} for {plural(fewest, 'rank')}, which it cannot "
                f"have now on {listed(named) or 'any other nodes'}; {cure}"
            )
        return targets

    def _to_other_cores(self, job: Job, free: tuple[int, ...], plan: Plan) -> bool:
        assert job.spot
        if len(free) < job.spot.cores:
            raise InputError(
                f"job {job.id} needs {plural(job.spot.cores, 'other core')}, but the cluster is "
                f"one machine, which has {len(free)} free to bind it to"
            )
        best = sorted(free, key=lambda core: -self._weather.speed(core).least)
        if moved := plan.rebalance(job, _ASKED):
            plan.command(Reseat(job.id, tuple(sorted(best[: job.spot.cores]))))
        return moved
