"""The job of `marea doctor`: two ranks on a private server, by the way that any job would take."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from marea.backends.findings import Finding
from marea.model.errors import InputError
from marea.model.job import JobSpec, JobState, Launch, Request
from marea.model.units import MINUTE, Seconds, format_duration
from marea.protocol.client import Client, ServerError
from marea.protocol.lease_records import LeasingStatus
from marea.protocol.records import JobRecord, Receipt, Status
from marea.protocol.requests import GetStatus, Settings, Show, Submit
from marea.protocol.startup import private_server

LOOK_SECONDS = 0.2
PROGRAM = """
from mpi4py import MPI
hosts = MPI.COMM_WORLD.allgather(MPI.Get_processor_name())
if MPI.COMM_WORLD.rank == 0:
    name, version = MPI.get_vendor()
    print("world", len(hosts), name, ".".join(map(str, version)))
"""
SHARE = "set MAREA_HOME to a folder that all nodes share, and install marea in one"
REACH = "set login_address in [slurm] to a name by which the nodes reach this machine"
MPI = "put the mpiexec of mpi4py's own MPI first on PATH, or install marea[mpich]"


def try_job(settings: Settings, home: Path, patience: Seconds) -> Iterator[Finding]:
    """The server's folder lies in `home`, and so shows whether the nodes share that."""
    try:
        with (
            tempfile.TemporaryDirectory(prefix="doctor-", dir=home) as folder,
            private_server(settings, home) as client,
        ):
            findings = list(_try_on(client, Path(folder, "output"), patience))
    except (InputError, ServerError) as error:
        findings = [Finding("Trial job", "failed", str(error))]
    yield from findings


def _try_on(client: Client, output: Path, patience: Seconds) -> Iterator[Finding]:
    status = client.ask(GetStatus(), Status)
    nodes = min(2, status.nodes, status.leasing.max_nodes) if status.leasing else None
    launch = Launch(
        os.getcwd(),
        (sys.executable, "-P", "-c", PROGRAM),
        environment=dict(os.environ),
        output=str(output).replace("%", "%%"),
    )
    request = Request(2, 2, 2 * MINUTE, min_nodes=nodes, max_nodes=nodes)
    name = str(client.ask(Submit(JobSpec(request, requeue=False, launch=launch)), Receipt).id)
    deadline = time.monotonic() + patience
    while not (job := client.ask(Show(name), list[JobRecord])[0]).over:
        leasing = client.ask(GetStatus(), Status).leasing
        if leasing and not job.started and (leasing.troubles or time.monotonic() > deadline):
            yield _not_started(leasing, client, patience)
            return
        time.sleep(LOOK_SECONDS)
    if status.leasing:
        yield Finding("Nodes", "ok", "they see marea and its home, and reach this machine")
    yield _judge(job, output.read_text(errors="replace") if output.exists() else "")


def _not_started(leasing: LeasingStatus, client: Client, patience: Seconds) -> Finding:
    logs = [path.read_text(errors="replace") for path in client.home.folder.glob("leases/*/*.log")]
    if unreached := [line for log in logs for line in log.splitlines() if "cannot reach" in line]:
        return Finding("Nodes", "failed", unreached[-1].split(maxsplit=2)[-1], REACH)
    if leasing.troubles:
        ran = any(lease.id for lease in leasing.leases)
        return Finding("Nodes", "failed", leasing.troubles[0], SHARE if ran else None)
    reasons = [lease.reason for lease in leasing.leases if lease.reason]
    because = f" ({reasons[-1]})" if reasons else ""
    detail = f"Slurm started no trial lease within {format_duration(patience)}{because}"
    return Finding("Nodes", "unknown", detail, "try again with a longer --wait")


def _judge(job: JobRecord, printed: str) -> Finding:
    worlds = [line.split(maxsplit=2)[1:] for line in printed.splitlines() if line[:6] == "world "]
    if job.state is JobState.COMPLETED and [size for size, _ in worlds] == ["2"]:
        where = " and ".join(job.nodes) if len(job.nodes) > 1 else "one machine"
        return Finding("MPI", "ok", f"{worlds[0][1]} ran two ranks as one world, on {where}")
    if "working folder" in (job.reason or ""):
        return Finding("Folder", "failed", str(job.reason), "submit from one that all nodes share")
    cure = _mpi_cure()
    if len(worlds) > 1:
        return Finding(
            "MPI", "failed", "the launcher started each rank as a world of its own", cure
        )
    said = [line for line in printed.splitlines() if "rror" in line or "cannot" in line]
    detail = "; ".join(dict.fromkeys(filter(None, [job.reason, *said[-1:]])))
    return Finding("MPI", "failed", detail or "the trial job printed nothing", cure)


def _mpi_cure() -> str:
    own, first = Path(sys.executable).with_name("mpiexec"), shutil.which("mpiexec")
    if sys.prefix != sys.base_prefix and own.exists() and first and not own.samefile(first):
        return f"put {own.parent} first on PATH, since it has this Python's own mpiexec"
    return MPI
