"""Packs scattered jobs together, when that frees the whole nodes that the next job waits for."""

from typing import TYPE_CHECKING

from marea.contracts import room
from marea.contracts.monitor import Monitor
from marea.contracts.options import ALIKE
from marea.contracts.permission import expected_left
from marea.contracts.weather import Weather
from marea.model.job import JobId
from marea.model.units import Seconds
from marea.scheduling.actions import Motive
from marea.scheduling.choices import Rule
from marea.scheduling.job import Job
from marea.scheduling.plan import Plan

if TYPE_CHECKING:
    from marea.scheduling.node_table import NodeSpot

PAYBACK = 2
"""The wait that is saved must be this many times what the moves cost together."""

REST = 20
"""A job that was packed is left alone for this many times the cost, so that none is pushed round
and round."""


class Packing(Rule):
    name = "packing"

    def __init__(self, monitor: Monitor, weather: Weather) -> None:
        self._monitor, self._weather = monitor, weather
        self._rests: dict[JobId, Seconds] = {}

    def leave(self, job: Job) -> None:
        self._rests.pop(job.id, None)

    def apply(self, plan: Plan) -> None:
        if not (plan.queue.length and plan.borrowers and plan.anything_fits()):
            return
        waiting = next(filter(plan.may_run, plan.line()), None)
        if not waiting or waiting.enlarges or plan.ledger.shortage(waiting) != "nodes":
            return
        if any(job.spot for job in plan.promised):
            return  # a move is under way, and its end calls for another pass
        now, monitor = plan.now, self._monitor
        movable = [
            job
            for job in plan.borrowers.values()
            if job.spot and job.movable and self._rests.get(job.id, now) <= now
        ]
        if not (spot := self._clearing(waiting, movable, plan)):
            return
        if not (moves := self._moves(spot, movable, plan)):
            return
        soon = PAYBACK * sum(monitor.cost(job) for job in moves)
        ending = [job for job in plan.admitted() if expected_left(job, monitor, now) < soon]
        if room.fits_without(plan, waiting, ending):
            return
        job, onto = next(iter(moves.items()))
        if plan.move(job, Motive("it was packed, to free nodes for job {}", (waiting.id,)), onto):
            self._rests[job.id] = now + REST * monitor.cost(job)

    @staticmethod
    def _clearing(waiting: Job, movable: list[Job], plan: Plan) -> "NodeSpot | None":
        """Where it would start if those jobs were gone, on the nodes that they use least."""
        ledger = room.books(plan)
        held = ledger.free * 0
        for job in movable:
            base = ledger.claims[job][0]
            held[:, base.nodes] += base.use
        order = held[0].argsort(kind="stable")
        for shape in ledger.shapes(waiting):
            if spot := ledger.place(waiting, shape, waiting.sizes[0], ledger.free + held, order):
                return spot
        return None

    def _moves(self, spot: "NodeSpot", movable: list[Job], plan: Plan) -> dict[Job, list[str]]:
        """The nodes for each job that is in the way. Empty unless all have some, and no slower."""
        ledger, weather = room.books(plan), self._weather
        free, moves = ledger.free.copy(), {}
        free[:, spot.nodes] -= spot.use
        for job in movable:
            base = ledger.claims[job][0]
            if free[:, base.nodes].min() >= 0:
                continue
            free[:, base.nodes] += base.use
            pace = ALIKE * min(weather.speed(node).least for node in room.nodes_of(job))
            cleared = {ledger.table.nodes[at].name for at in spot.nodes.tolist()}
            names = [
                n for n in weather.nodes if n not in cleared and weather.speed(n).least >= pace
            ]
            new = ledger.place(job, base.shape, base.ranks, room.only(ledger, free, names))
            if new is None:
                return {}
            free[:, new.nodes] -= new.use
            moves[job] = [ledger.table.nodes[at].name for at in new.nodes.tolist()]
        return moves
