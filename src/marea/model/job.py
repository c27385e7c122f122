"""A job as its user describes it, whether by flags, directives, a workload file or a log."""

from enum import StrEnum
from typing import Literal, TypeAlias

from msgspec import Struct

from marea.model.application import Application
from marea.model.units import Bytes, Seconds

JobId: TypeAlias = int


class Kind(StrEnum):
    """Who chooses a job's size, and when."""

    RIGID = "rigid"
    MOLDABLE = "moldable"
    MALLEABLE = "malleable"
    EVOLVING = "evolving"


class Mechanism(StrEnum):
    """How a running job changes its size."""

    HANDOVER = "handover"
    RESTART = "restart"
    SIGNAL = "signal"
    SWAP = "swap"


class Balance(StrEnum):
    """Whether a resizable job's work is divided anew when its ranks drift apart, and how its
    chunks are then moved."""

    AUTO = "auto"
    """As `REFINE`, unless the program places some of its data by functions of its own."""
    REFINE = "refine"
    GREEDY = "greedy"
    OFF = "off"


class Trust(StrEnum):
    """What the checks have shown of whether a job's program can be resized."""

    KNOWN = "known"
    """It has passed, in this run or an earlier one; or its user vouches for it."""
    UNCHECKED = "unchecked"
    CHECKING = "checking"
    REFUSED = "refused"


class JobState(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    TIMEOUT = "timeout"


ENDS = (JobState.COMPLETED, JobState.FAILED, JobState.CANCELLED, JobState.TIMEOUT)


class Request(Struct, frozen=True, omit_defaults=True, cache_hash=True, gc=False):
    """The resources that a job asks for. Jobs with equal requests are planned as one."""

    min_ranks: int = 1
    max_ranks: int = 1
    time_limit: Seconds | None = None
    """At the smallest size. None takes the partition's default; 0 asks for no limit."""
    kind: Kind = Kind.RIGID
    sizes: str | None = None
    """A rule of `allowed_sizes`."""
    resize_by: Mechanism = Mechanism.HANDOVER
    cores_per_rank: int = 1
    min_nodes: int | None = None
    max_nodes: int | None = None
    """With a node count, ranks are spread evenly over the fewest nodes allowed that hold them."""
    ranks_per_node: int | None = None
    """At most this many on a node."""
    exclusive: bool = False
    memory_per_node: Bytes | None = None
    """0 asks for all of each node's memory."""
    memory_per_core: Bytes | None = None
    gpus_per_node: int = 0
    gpus_per_rank: int = 0
    gpu_type: str | None = None
    licenses: tuple[tuple[str, int], ...] = ()
    cpu_time_limit: Seconds | None = None
    """Summed over all of the job's processes."""
    partitions: tuple[str, ...] = ()
    """Any of these will do; none means the default one."""
    features: tuple[tuple[str, ...], ...] = ()
    """A node must have at least one feature from each of these groups."""
    only_nodes: tuple[str, ...] = ()
    excluded_nodes: tuple[str, ...] = ()
    gigahertz: float | None = None
    """It runs at the nodes' highest frequency up to this, or else their lowest."""
    balance: Balance = Balance.AUTO
    checks: bool = True
    """False if its user vouches for its program, which is then resized without being checked."""


class WarningSignal(Struct, frozen=True):
    """`--signal`: sent some time before the limit."""

    name: str
    """Without its prefix, as in `USR1`."""
    seconds_before: Seconds = 60
    script_only: bool = False


class Checkpoints(Struct, frozen=True, omit_defaults=True):
    """When a job saves its state and where, and what becomes of it if it dies."""

    every: Seconds | None = None
    folder: str | None = None
    """Relative to the working folder. None is a folder of the job's own, which ends with it."""
    in_memory: bool = False
    signal: str | None = None
    """That has the program write one. Without its prefix, as in `USR1`."""
    retries: int | None = None
    stop_signal: str = "TERM"
    stop_file: str | None = None
    """For `Mechanism.SIGNAL`: the one, or else the other, has the program save itself and exit."""


class Launch(Struct, frozen=True, omit_defaults=True):
    """What to run. The engine never reads it."""

    workdir: str
    command: tuple[str, ...] = ()
    """Started once per rank; or, with a script, that script's arguments."""
    script: str | None = None
    """The text of a batch script, as it was at submission."""
    environment: dict[str, str] = {}
    submit_dir: str | None = None
    """Where it was submitted, if that is not `workdir`."""
    input: str | None = None
    output: str = "marea-%j.out"
    """A pattern as in sbatch, relative to `workdir`."""
    error: str | None = None
    """None joins it to the output."""
    append: bool = False
    umask: int | None = None
    warning_signal: WarningSignal | None = None
    checkpoints: Checkpoints = Checkpoints()
    default_output: bool = False
    """Its user did not choose the name in `output`, so a file of that name must be spared."""


class Dependency(Struct, frozen=True):
    """One term of `--dependency`. The server turns the last two kinds into the first four."""

    kind: Literal["after", "afterany", "afterok", "afternotok", "aftercorr", "singleton"]
    jobs: tuple[JobId, ...] = ()


class Array(Struct, frozen=True):
    """`--array`: one job for each index, of which at most `throttle` run at once."""

    indices: tuple[int, ...]
    throttle: int | None = None


class JobSpec(Struct, frozen=True, omit_defaults=True, gc=False):
    """All that is known of a job at submission. Many jobs may share one."""

    request: Request = Request()
    user: str = ""
    """Empty where a log does not say."""
    name: str = ""
    account: str | None = None
    nice: int = 0
    hold: bool = False
    begin: Seconds | None = None
    finish_by: Seconds | None = None
    """A malleable job with this goal gets the fewest ranks that meet it."""
    dependencies: tuple[Dependency, ...] = ()
    any_dependency: bool = False
    """One met term is enough (`?` in place of `,`)."""
    array: Array | None = None
    requeue: bool = True
    comment: str | None = None
    program: str | None = None
    """Equal for runs of the same program, so that what one run taught serves the next."""
    launch: Launch | None = None
    """None for a job that is only simulated."""
    application: Application | None = None
    """With one, a search chooses its machines, size and split."""
    uid: int | None = None
    """Its owner on a shared server, which alone sets it. Elsewhere all jobs are the server's."""
