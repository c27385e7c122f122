"""What a generation does at a check besides pausing: it requests, measures and swaps."""

import os
import time

from marea.protocol import runtime as protocol
from marea.runtime import requests, saving
from marea.runtime.fields import Fields
from marea.runtime.launch import Launch
from marea.runtime.link import Link
from marea.runtime.meter import Meter
from marea.runtime.refusal import MAX_REASON_CHARACTERS, Refusal
from marea.runtime.shares import Shares
from marea.runtime.world import World


class Steering:
    """All but `is_due` is collective. Only rank 0 has a link."""

    def __init__(self, launch: Launch, world: World, fields: Fields, link: Link | None) -> None:
        self._launch, self._world, self._fields, self._link = launch, world, fields, link
        self._meter: Meter | None = None
        self._shared: protocol.Answered | None = None
        self._measuring = False

    def begin(self, step: int) -> int:
        """The step that this rank begins with. A spare returns only when it is woken."""
        world, link = self._world, self._link
        self._shared = world.first(lambda: link.answer if link else None)
        requests.begin(self._shared)
        if active := os.environ.get(protocol.ACTIVE):
            step = self._send_spares_to_sleep(step, int(active))
        if method := os.environ.get(protocol.BALANCE):
            self._meter = Meter(self._fields, method, step)
        self._ask(last_chance=False)
        return step

    def is_due(self, *, pausing: bool) -> bool:
        """For rank 0, once it has read what has come."""
        link = self._link
        assert link
        self._ask(last_chance=pausing)
        self._measuring = not pausing and self._meter is not None and self._meter.is_due()
        return self._measuring or link.swap is not None or link.answer != self._shared

    def act(self, step: int) -> int | None:
        """After a swap, the step that this rank goes on with."""
        link, stopped = self._link, time.time()
        news = (link.answer, self._measuring, link.swap) if link else None
        self._shared, measuring, swap = self._world.comm.bcast(news)
        if self._shared:
            requests.hear(self._shared)
        if swap:
            return self._swap(swap, step, stopped)
        if measuring and self._meter:
            self._send(self._meter.measure(self._launch.generation, step))
        return None

    def after_pause(self, step: int) -> None:
        if self._meter:
            self._meter.restart(step)

    def _send_spares_to_sleep(self, step: int, active: int) -> int:
        from marea.runtime.swap import Swapper  # It loads every layout.

        # A spare wakes when the others have long since taken a checkpoint that the set-up wanted.
        saving.Wanted.by_program &= self._world.rank < active
        try:
            self._swapper = Swapper(self._world, self._fields, self._launch.token)
            step = self._swapper.swap(step, active, Shares.weights)
        except Refusal as refusal:
            self._refuse(self._launch.generation, step, refusal.reason, refusal)
            raise SystemExit(1) from None
        self._share_answer()
        return step

    def _swap(self, swap: protocol.Swap, step: int, stopped: float) -> int:
        if self._link:
            self._link.swap = None
        stopped = max(self._world.each(lambda: stopped))
        try:
            step = self._swapper.swap(step, swap.ranks, swap.weights)
        except Refusal as refusal:
            self._refuse(swap.resize, step, f"at step {step}, {refusal}", refusal)
        else:
            self._share_answer()
            self._send(protocol.Swapped(self._launch.generation, swap.resize, stopped, time.time()))
        self.after_pause(step)
        return step

    def _share_answer(self) -> None:
        """With the ranks that have slept."""
        if answer := self._world.first(lambda: self._shared):
            requests.hear(answer)

    def _ask(self, *, last_chance: bool) -> None:
        if self._link and (ranks := requests.unsent(last_chance=last_chance)):
            self._send(protocol.Asked(self._launch.generation, ranks))

    def _refuse(self, resize: int, step: int, reason: str, refusal: Refusal) -> None:
        reason = reason[:MAX_REASON_CHARACTERS].encode(errors="replace").decode()
        number = self._launch.generation
        self._send(protocol.Refused(number, resize, reason, step, refusal.size_unfit))

    def _send(self, message: protocol.FromRuntime | None) -> None:
        if self._link and message:
            self._link.send(message)
