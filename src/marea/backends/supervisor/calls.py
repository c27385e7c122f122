"""Answers a job's stand-ins; `marea.backends.standins.client` is the other end."""

import asyncio
import marshal
import os
import re
import resource
import socket
import sys
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace

from marea.backends import patterns, processes
from marea.backends.standins import commands, options
from marea.backends.standins.install import DIRECT, LAUNCHERS
from marea.backends.supervisor import streams
from marea.backends.supervisor.children import Context
from marea.backends.supervisor.last_save import SAME_MOMENT_SECONDS
from marea.backends.supervisor.launch import Launch
from marea.backends.supervisor.starter import SHUTDOWN_SIGNALS, CannotRun
from marea.model.errors import InputError
from marea.model.job import JobState

if TYPE_CHECKING:
    from marea.backends.supervisor.job import Job

_INHERITED_LIMITS = set(range(resource.RLIMIT_RTTIME + 1)) - {processes.RLIMIT_LOCKS}
_MAREA = [sys.executable, "-P", "-c", "from marea.cli.main import main; main()"]


async def answer(job: "Job", peer: socket.socket, pid: int) -> None:
    with (
        ExitStack() as stack,
        peer,
        suppress(ConnectionError, ProcessLookupError, FileNotFoundError),
    ):
        peer.setblocking(False)
        (name, *arguments), context = await _receive(peer, pid, stack)
        try:
            if name in (*LAUNCHERS, DIRECT):
                reply = await _launch(job, name, arguments, context, peer, stack)
            else:
                reply = _obey(job, name, arguments, context)
        except InputError as error:
            streams.tell(context.stderr, f"{name}: {error}\n")
            job.last_complaint = f"{name}: {error}"
            reply = error.status if isinstance(error, CannotRun) else 1
        await asyncio.get_running_loop().sock_sendall(peer, marshal.dumps(reply))


async def _receive(peer: socket.socket, pid: int, stack: ExitStack) -> tuple[list[str], Context]:
    loop = asyncio.get_running_loop()
    await streams.ready(peer.fileno(), writing=False)
    size, descriptors, _, _ = socket.recv_fds(peer, 4, 3)
    for descriptor in descriptors:
        stack.callback(os.close, descriptor)
    request = b""
    while (missing := int.from_bytes(size, "big") - len(request)) > 0:
        if not (more := await loop.sock_recv(peer, missing)):
            break
        request += more
    head, *words = request.split(b"\0")
    counts = re.fullmatch(rb"([0-9]{1,3}) ([1-9][0-9]{0,8})", head)
    if missing or len(descriptors) != 3 or not counts or len(words) < int(counts[2]):
        raise ConnectionError
    umask, command, variables = int(counts[1]), words[: int(counts[2])], words[int(counts[2]) :]
    pairs = [os.fsdecode(entry).partition("=") for entry in variables]
    context = Context(
        os.readlink(f"/proc/{pid}/cwd"),
        {name: value for name, _, value in pairs if name},
        umask,
        stdin=descriptors[0],
        stdout=descriptors[1],
        stderr=descriptors[2],
        limits={kind: resource.prlimit(pid, kind) for kind in _INHERITED_LIMITS},
    )
    return [os.fsdecode(word) for word in command], context


async def _launch(
    job: "Job",
    name: str,
    arguments: list[str],
    context: Context,
    peer: socket.socket,
    stack: ExitStack,
) -> int | list[str]:
    if name == DIRECT and arguments:
        asked = options.LaunchOptions(arguments, is_direct=True)
    elif name == DIRECT:
        raise InputError("this stand-in is for marea's own use; start your program with srun")
    else:
        asked = options.parse(name, arguments, context.environment.get("PBS_NODEFILE", ""))
    if asked.asks_version and name == "srun":
        streams.tell(context.stdout, "marea's stand-in for srun\n")
        return 0
    if asked.asks_version:
        return [job.starter.find_launcher("", context), "--version"]
    launch = Launch(job, asked, _redirect(job, asked, context, stack))
    loop = asyncio.get_running_loop()

    def pass_on(number: int) -> None:
        if not job.winds_up:
            launch.signal(number)

    def pass_on_signals() -> None:
        try:
            numbers = peer.recv(64)
        except ConnectionError:
            numbers = b""
        for number in numbers:
            if number in SHUTDOWN_SIGNALS and launch.current and launch.current.stepping:
                # If this is a shutdown, the supervisor is about to hear of it too.
                loop.call_later(SAME_MOMENT_SECONDS, pass_on, number)
            else:
                pass_on(number)
        if not numbers:
            loop.remove_reader(peer.fileno())
            if not job.winds_up:
                launch.kill()

    loop.add_reader(peer.fileno(), pass_on_signals)
    try:
        with job.output.during(launch.context.stdout, launch.context.stderr):
            return await launch.run()
    finally:
        loop.remove_reader(peer.fileno())


def _redirect(
    job: "Job", asked: options.LaunchOptions, context: Context, stack: ExitStack
) -> Context:
    folder = os.path.join(context.folder, asked.folder) if asked.folder else context.folder
    opened: dict[str, int] = {}

    def open_file(pattern: str, *, reading: bool = False) -> int:
        if "%t" in pattern:
            raise InputError(f"marea cannot give each rank a file of its own, as {pattern} asks")
        name = os.devnull if pattern == "none" else os.path.join(folder, pattern)
        path = patterns.expand(name, job.charter.order)
        since = patterns.shared_since(name, job.charter.order)
        if reading or path not in opened:
            descriptor = (
                streams.open_input(path)
                if reading
                else streams.open_output(
                    path,
                    append=asked.append or job.has_run_before,
                    shared=asked.append,
                    shared_since=since,
                )
            )
            stack.callback(os.close, descriptor)
            if reading:
                return descriptor
            opened[path] = descriptor
        return opened[path]

    error = asked.error or asked.output
    return replace(
        context,
        folder=folder,
        environment={**context.environment, "PWD": folder} if asked.folder else context.environment,
        stdin=open_file(asked.input, reading=True) if asked.input else context.stdin,
        stdout=open_file(asked.output) if asked.output else context.stdout,
        stderr=open_file(error) if error else context.stderr,
    )


def _obey(job: "Job", name: str, arguments: list[str], context: Context) -> int | list[str]:
    match commands.translate(name, arguments, job.charter.order):
        case commands.CancelSelf():
            job.stop(JobState.CANCELLED, f"it cancelled itself with {name}")
        case commands.ListNodes(nodes):
            nodes = nodes or ",".join(share.node for share in job.record.placement.allocation)
            if "[" in nodes:
                return [sys.executable, "-m", "ClusterShell.CLI.Nodeset", "-e", "-S", "\\n", nodes]
            streams.tell(context.stdout, nodes.replace(",", "\n") + "\n")
        case commands.RunMarea(words):
            return [*_MAREA, *words]
    return 0
