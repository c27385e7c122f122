"""Leases as ordinary `sbatch` jobs."""

import math
import os
import re
import secrets
import shlex
import time
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path

from marea.backends.leased.lessor import Forbidden, SiteError
from marea.backends.slurm import commands, listings
from marea.backends.standins.install import SHELL
from marea.formats.values import fold_hosts
from marea.model.cluster import Cluster
from marea.model.errors import InputError
from marea.model.leases import Ask, Survey, Terms
from marea.model.units import MINUTE, Seconds

LOAN_NICE = 100_000_000
"""More than a site's weights add up to, so that growth gets only what nobody else waits for."""

_WITHOUT_SLURM = 'unset "${!SLURM@}"; eval "$0"'
"""A launcher's daemon that saw Slurm's variables would take the lease for its own allocation."""


def discover(settings: Cluster, remarks: list[str]) -> Cluster:
    """A wrong account shows at once, and not only when the first job waits."""
    cluster = read_nodes(settings)
    try:
        try_request(cluster)
    except SiteError as error:
        remarks.append(f"Slurm would refuse a lease: {error}")
    return cluster


def try_request(cluster: Cluster) -> str:
    """What Slurm says to the smallest lease of the default partition. Nothing is submitted."""
    assert cluster.leasing
    partition = next(one for one in cluster.partitions if one.default)
    nodes = cluster.leasing.bounds[partition.name].min_nodes
    ask = Ask(partition.name, partition.nodes, nodes, nodes, MINUTE, MINUTE)
    return commands.run(["sbatch", *Slurm(cluster).options(ask), "--test-only"], "#!/bin/sh\n")


def read_nodes(settings: Cluster) -> Cluster:
    """`settings`, with Slurm's nodes and partitions."""
    try:
        listing = commands.run(listings.NODES)
    except SiteError as error:
        raise InputError(f"cannot ask Slurm for its nodes: {error}") from None
    _binds_tasks()  # now, while a wait for Slurm holds up no job
    return listings.cluster_of(listing, settings, settings.leasing or Terms())


class Slurm:
    def __init__(self, cluster: Cluster) -> None:
        assert cluster.leasing
        self._cluster, self._terms = cluster, cluster.leasing

    async def request(self, tag: str, ask: Ask, keeper: Sequence[str], log: Path) -> str:
        whereabouts = '"$SLURM_JOB_ID" "$SLURMD_NODENAME" "$SLURM_JOB_NODELIST"'
        script = f"#!/bin/sh\nexec {shlex.join(keeper)} {whereabouts}\n"
        output = str(log).replace("%", "%%")
        # Last, so that the user's own options cannot take from a lease what it is known by.
        fixed = [f"--job-name={tag}", f"--output={output}", f"--error={output}", "--chdir=/"]
        answer = await commands.ask(["sbatch", *self.options(ask), *fixed, "--parsable"], script)
        # A site's wrapper may print a banner first.
        if found := re.findall(r"^(\d+)(?:;\S+)?$", answer, re.MULTILINE):
            return str(found[-1])
        raise SiteError(f"sbatch printed no job id, but {answer[-200:]!r}")

    def options(self, ask: Ask) -> list[str]:
        terms, allowed = self._terms, set(ask.nodes)
        (partition,) = (one for one in self._cluster.partitions if one.name == ask.partition)
        others = [name for name in partition.nodes if name not in allowed]
        gpus = min(
            sum(count for _, count in node.gpus)
            for node in self._cluster.nodes
            if node.name in allowed
        )
        shortest, longest = math.ceil(ask.min_time / MINUTE), math.ceil(ask.max_time / MINUTE)
        chosen = {
            "account": terms.account,
            "qos": terms.qos,
            "exclude": fold_hosts(others),
            "gres": gpus and f"gpu:{gpus}",
            "nice": ask.loan and terms.give_back and LOAN_NICE,
            "time-min": shortest < longest and shortest,
        }
        return [
            *("--exclusive", "--mem=0", "--no-requeue", "--no-kill"),
            *(f"--{name}={value}" for name, value in chosen.items() if value),
            *terms.options,
            f"--partition={ask.partition}",
            f"--nodes={ask.min_nodes}-{ask.max_nodes}",
            f"--time={longest}",
        ]

    async def survey(self, prefix: str, rivals: bool) -> Survey:
        began, uid, separator = time.time(), os.getuid(), f"|{secrets.token_hex(4)}|"
        listing = await commands.ask(listings.jobs_command(separator, None if rivals else uid))
        try:
            leases, waiting = listings.read_jobs(listing, separator, uid, prefix, self._cluster)
        except InputError as error:
            raise SiteError(f"cannot read what squeue printed: {error}") from None
        if not (rivals and waiting):
            return Survey(began, leases)
        idle = listings.read_idle(await commands.ask(listings.IDLE_NODES))
        return Survey(began, leases, waiting, idle)

    async def amend(self, id: str, min_time: Seconds) -> None:
        minutes = math.ceil(min_time / MINUTE)
        await commands.ask(["scontrol", "update", f"JobId={id}", f"TimeMin={minutes}"])

    async def shrink(self, id: str, keep: Collection[str]) -> None:
        try:
            await commands.ask(
                ["scontrol", "update", f"JobId={id}", f"NodeList={fold_hosts(keep)}"]
            )
        except SiteError as error:
            if re.search("not supported|disabled|denied|not permitted", str(error), re.IGNORECASE):
                raise Forbidden(str(error)) from None
            raise

    async def cancel(self, tag: str) -> None:
        await commands.ask(["scancel", f"--user={os.getuid()}", f"--name={tag}"])

    def shell(self, id: str, node: str) -> list[str]:
        return step(id, node)


@cache
def _binds_tasks() -> bool:
    """Where Slurm cannot, it answers `--cpu-bind` with a remark in the job's output."""
    try:
        configuration = commands.run(["scontrol", "show", "config"])
    except SiteError:
        return True
    return bool(re.search(r"^TaskPlugin\s*=.*(affinity|cgroup)", configuration, re.MULTILINE))


def attached(id: str, node: str, terminal: bool) -> tuple[list[str], dict[str, str]]:
    return step(id, node, "--pty" if terminal else "--unbuffered"), commands.environment()


def step(id: str, node: str, streams: str = "--input=none") -> list[str]:
    # A job's own SLURM_CONF leads nowhere, so that its scripts cannot reach the real Slurm.
    settings = [f"{name}={value}" for name, value in commands.configuration().items()]
    srun, unbound = next(iter(commands.copies("srun")), "srun"), _binds_tasks()
    return [
        *("/usr/bin/env", "-u", "SLURM_CONF", *settings, srun, *["--cpu-bind=none"] * unbound),
        *(f"--jobid={id}", f"--nodelist={node}", "--nodes=1", "--ntasks=1", "--overlap", "--whole"),
        *("--mpi=none", streams, "--export=ALL", "--quiet"),
        *("--job-name=marea", *SHELL, "-c", _WITHOUT_SLURM),
    ]
