"""A hand-over that leaves the supervisor's own host, so that the supervisor must move too.

The old supervisor reports its `Will`, and the back end starts an heir with it on the new first
node. The heir launches the new generation, and speaks for it to the old supervisor, which runs the
hand-over as ever. The job is the heir's from `Go`. Whichever of the two does not keep the job ends
as `RUNNING`, and touches nothing of it.
"""

import signal
import socket
import time
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from marea.backends.channel import Channel
from marea.backends.supervisor import resize, streams, transfer
from marea.backends.supervisor.generation import Generation
from marea.backends.supervisor.starter import CannotRun
from marea.backends.supervisor.transfer import Abandon
from marea.model.errors import InputError
from marea.model.job import JobState, Mechanism
from marea.protocol import clock, runtime
from marea.protocol.supervisor import Committed, Will

if TYPE_CHECKING:
    from marea.backends.supervisor.job import Job
    from marea.backends.supervisor.launch import Launch

CONNECT_SECONDS = 10.0


class _Heir(Generation):
    """The new generation as the old supervisor sees it: by its messages alone."""

    @property
    def ended(self) -> bool:
        return False


class Bequest(resize.Resizing):
    """The old supervisor's side."""

    async def leave(self) -> None:
        """Raises `Abandon` if the job goes on here."""
        job, launch, old, number = self._job, self._launch, self._old, self._request.generation
        heir = _Heir(number, self._request.placement.ranks, old.child, None, old.roll, None)
        launch.incoming = heir
        door = job.runtimes.open_to_network()
        used = job.limits.seconds_used()
        clearances, output = launch.checker.hand_on(), job.record.output_number
        job.report(Will(job.id, number, door, launch.token, used, clearances, output))
        try:
            if not await self._until(lambda: heir.ready, self._setup_seconds):
                raise Abandon("the new generation did not reach State() in time")
            if heir.ready and heir.ready.evidence:
                launch.checker.vet_setup(Path(heir.ready.evidence), heir.size)
            paused = await self._pause(None)
            heir.send(runtime.Fetch, paused.source)
            if not await self._until(lambda: heir.filled, self._transfer_seconds):
                raise Abandon("the new generation did not take the state in time")
            await self._vet(paused)
        except Abandon:
            old.send(runtime.Continue)
            launch.incoming = None
            if heir.channel:
                heir.channel.close()
            job.limits.resume()
            raise
        # On NFS two hosts cannot append to one file, so the heir waits until all is written.
        old.send(runtime.Retire)
        await self._see_off(old)
        streams.flush(launch.context.stdout, launch.context.stderr)
        if not job.ending:
            heir.send(runtime.Go)
            job.stop(JobState.RUNNING, None)

    def _obstacle(self) -> Abandon | None:
        heir = self._launch.incoming
        gone = Abandon("the new generation's supervisor went away")
        return super()._obstacle() or (gone if heir and heir.left else None)


async def inherit(job: "Job", launch: "Launch", will: Will) -> None:
    """The heir's side. It gives the launch its first generation, or raises CannotRun."""
    began, number = clock.awake(), will.generation
    heard: list[runtime.FromSupervisor] = []

    def hear(message: runtime.FromSupervisor) -> None:
        heard.append(message)
        job.changes.announce()

    def told(kind: type) -> runtime.FromSupervisor | None:
        return next((message for message in heard if isinstance(message, kind)), None)

    host, _, port = will.address.removeprefix("tcp:").rpartition(":")
    peer = socket.create_connection((host, int(port)), CONNECT_SECONDS)
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    elder = Channel(peer, runtime.decode_from_supervisor, hear, job.changes.announce)
    elder.send(runtime.Hello(number, will.token))
    launch.token = will.token
    try:
        new = launch.incoming = await launch.start(number, job.record.placement, resumed=True)
    except (InputError, OSError) as error:
        elder.send(runtime.Refused(number, number, f"the new generation could not start: {error}"))
        raise
    relay = new.relay
    assert relay is not None

    def failed() -> bool:
        return bool(elder.closed or new.ended or new.refused or new.mismatch or job.ending)

    await job.changes.until(lambda: new.ready or failed())
    if ready := new.ready:
        await job.changes.until(lambda: relay.marks >= ready.marks, transfer.MARKS_SECONDS)
        elder.send(replace(ready, evidence=str(new.evidence or "")))
    prepared = clock.awake()
    await job.changes.until(lambda: told(runtime.Fetch) or failed())
    paused = clock.awake()
    if isinstance(fetch := told(runtime.Fetch), runtime.Fetch):
        new.send(runtime.Fetch, fetch.source)
        await job.changes.until(lambda: new.filled or failed())
    job.runtimes.drain()
    printed = relay.hold()
    if new.filled and not failed():
        elder.send(runtime.Filled(number))
        await job.changes.until(lambda: told(runtime.Go) or failed())
    if not told(runtime.Go):
        crash = f"the new generation exited with code {new.child.status}"
        reason = new.mismatch or crash + transfer.last_error(printed)
        elder.send(new.refused or runtime.Refused(number, number, reason))
        await job.children.kill(new.child)
        await launch.dispose(new)
        raise CannotRun(reason, 128 + signal.SIGTERM)
    elder.close()
    streams.refresh(launch.context.stdout, launch.context.stderr)
    job.owns_job, committed = True, time.time()
    job.limits.start_at(will.seconds_used + paused - began)
    launch.current, launch.incoming = new, None
    job.publish(last_requested=number)
    new.send(runtime.Go)
    relay.release()
    await job.changes.until(lambda: new.entered or new.ended, transfer.ENTER_SECONDS)
    pause = new.entered.time - paused if new.entered else None
    job.publish(
        outcome=Committed(job.id, number, committed, Mechanism.HANDOVER, pause, prepared - began)
    )
