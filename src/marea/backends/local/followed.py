"""A job as the local back end follows it: what was asked of its supervisor, and what that said."""

import asyncio
from dataclasses import dataclass, field

from marea.backends.base import Checked, Opened, Order, Report, Stepping, checks_in
from marea.backends.channel import Channel
from marea.backends.folder import Charter, JobFolder
from marea.protocol import supervisor as protocol
from marea.protocol.supervisor import FromSupervisor, Placement, Record


@dataclass
class Followed:
    order: Order
    folder: JobFolder
    charter: Charter | None = None
    record: Record | None = None
    """The last one that was reported."""
    requested: protocol.Resize | None = None
    """A resize that the supervisor has not yet recorded."""
    checkpoint: protocol.Checkpoint | None = None
    reply: protocol.Reply | None = None
    channel: Channel[FromSupervisor] | None = None
    greeted: asyncio.Event = field(default_factory=asyncio.Event)
    seats: tuple[int, ...] = ()
    """The cores that it is moving to."""
    forks: int = 0
    cancelled: bool = False

    def held(self) -> list[Placement]:
        first = self.record or self.charter
        held = [
            first.placement if first else None,
            self.record.also_held if self.record else None,
            self.requested.placement if self.requested else None,
        ]
        return [placement for placement in held if placement]

    def send(self, request: protocol.ToSupervisor) -> None:
        if self.channel:
            self.channel.send(request)

    def repeat_requests(self) -> None:
        """On a new connection, since the last may have ended before they were read."""
        if self.reply:
            self.send(self.reply)
        if self.requested:
            self.send(self.requested)
        if self.checkpoint:
            self.send(self.checkpoint)
        if self.cancelled:
            self.send(protocol.Cancel())

    def enter(self, record: Record) -> list[Report]:
        """Returns what is new in it, apart from its end."""
        before, self.record = self.record, record
        news: list[Report] = []
        if self.requested and self.requested.generation <= record.last_requested:
            self.requested = None
        if record.output_number and not (before and before.output_number):
            news.append(Opened(self.order.job, record.output_number))
        known_freeze = before.frozen.seconds if before and before.frozen else 0.0
        if record.frozen and record.frozen.seconds > known_freeze:
            news.append(record.frozen)
        # This comes early, so that the server knows of a refusal when it hears what that has ended.
        checks = checks_in(self.order.job, record)
        heard = checks_in(self.order.job, before) if before else Checked(self.order.job)
        # An earlier server may have heard of a check that has since left no trace.
        if checks != heard or (before is None and (record.has_stepped or record.saved)):
            news.append(checks)
        if record.outcome and (before is None or record.outcome != before.outcome):
            self.seats = ()
            news.append(record.outcome)
        if record.wish and (before is None or record.wish != before.wish):
            news.append(record.wish)
        if record.saved and (before is None or record.saved != before.saved):
            news.append(record.saved)
        news += record.recoveries[len(before.recoveries) if before else 0 :]
        known = before and before.has_stepped and before.blocked_by == record.blocked_by
        if record.has_stepped and not (known or record.end):
            news.append(Stepping(self.order.job, record.blocked_by))
        return news
