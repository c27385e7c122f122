"""What a job's supervisor and rank 0 of each of its generations say to each other.

A message is one line of JSON, whose `type` is the name of a class below. Each carries the number
of the generation that sends it or is meant by it; either side drops one with another number.

Starting
    The supervisor listens on one address for the whole job, and gives every rank the variables of
    `environment()`. When the program makes its `State`, rank 0 connects and says `Hello`. The
    supervisor closes a connection with a wrong token or another version. A program that makes no
    `State` never connects.

    Every rank compares its world's size with `RANKS`. If they differ, the launcher does not belong
    to the MPI library and each process is a world of its own: each connects, says `Hello` and
    `WrongLauncher`, prints the reason and exits 1, before any step.

Stepping
    `Entered` says that the program has reached `steps()`, so that it can be resized. `Advanced`
    follows about once a second, at a step's end. `Left` says that the loop is over. A closed
    connection means the same. A resize that has not been answered by then never will be: discard
    the new generation. A rank that raises prints its traceback and aborts its generation.

Hand-over (O is the old generation, N the new, S the supervisor)
    1. S launches N with `resumed=True`. N runs its set-up.         N: Hello, Ready
    2. S to O: Pause. O stops at its next step boundary.            O: Paused | Refused | Left
    3. S to N: Fetch, with `Paused.source`. N copies from O.        N: Filled | Refused
    4. S records the switch. That is the commit.
    5. S to O: Retire. O raises `Retired` and exits; S kills it after a deadline.
    6. S to N: Go; at once or, if `Paused.files_open`, when O has exited. Always after Retire.
    7. N's `State` returns, and its first step begins.              N: Entered

    On any failure before the commit (N exits, refuses or is too slow; O refuses), S kills N and,
    if it has sent Pause, sends O `Continue`. That is safe at any moment, even before O has
    answered. O answers every Pause that it acts on, with the same `resize` number, so that a late
    answer to an abandoned resize can be told from the answer to the next. After `Refused`, O goes
    on without waiting, and N exits 1 unless it is killed first.

Restart
    1. S to O: Pause, with a `checkpoint` path. O writes it there.  O: Paused | Refused | Left
    2. S to O: Retire (or Continue), and S waits until O has exited.
    3. S launches N with `resumed=True`.                            N: Hello, Ready
    4. S to N: Fetch, with `Paused.source`. N reads the checkpoint. N: Filled | Refused
    5. S records the switch, and sends Go.                          N: Entered

    If N fails before the commit, S kills it and repeats steps 3 to 5 at the old size, on the old
    cores, under the old generation's number. If that fails too, the job fails. The checkpoint is a
    folder that appears whole or not at all; S removes it after Go or Continue.

Checkpoints
    1. S to O: Pause, with a path and a negative `resize`.          O: Paused | Refused | Left
    2. S notes how much O has printed, and sends Continue; or Retire, to stop the job.

    O asks for one with `Due`, and then waits for Pause or Continue. It does so at the step boundary
    after the program's `checkpoint()`, and at its first check after `CHECKPOINT_SIGNAL`. Under
    `LOCKSTEP` it does so at every boundary from the last `Continue.until` on.

    When a generation dies, S follows steps 3 to 5 of a restart with the newest checkpoint, and
    with the one before for as long as the answer is `Refused` as `damaged`.

Checking a port (R is a rehearsal: a generation that is thrown away)
    Where `EVIDENCE` is set, a generation writes the files that `marea.protocol.evidence` describes.
    It follows each `Paused` with an inspection, while its state is being fetched, and then says
    `Observed`. S commits no resize before it has judged that inspection. S sends O `Forewarn` as it
    launches N, so that O can look at its large arrays while it still computes.

    1. S launches R with `resumed=True` and `REHEARSAL`, where it can change no file.
                                                                    R: Hello, Ready
    2. S to O: Pause, with `observe`. Unless O has said `Due`, it first goes on until it has taken
       an odd number of steps.                                      O: Paused, Observed
    3. S to R: Fetch, and then Go.                                  R: Filled, Entered
    4. S to O: Continue. That opens O's window, as Go opened R's.   O, R: Observed, Observed, …
    5. S compares their observations, kills R, and sends O `Enough`, which closes the window.

    Each says `Observed` once all its ranks have written, or `Refused` if it cannot be observed. The
    pause of step 2 may be for a checkpoint, from which several rehearsals then start in turn.

Swap (one generation, of the job's largest size, whose first `ACTIVE` ranks step)
    1. S to O: Swap. At its next step boundary O moves the state.   O: Swapped | Refused | Left
    The generation keeps its number. A runtime that cannot swap must fail if `ACTIVE` is set.

Requests
    The program's `Asked` is answered by `Answered`, at any time, and more than once if it is
    deferred. Once a job has asked, each new generation gets the latest `Answered` before its Go.

Balancing
    Where `BALANCE` is set and the program's split would follow `WEIGHTS`, the runtime times each
    rank now and then, and says `Measured`. S decides; a rebalancing is a resize to the same size.

The pause
    is `Entered.time` of N minus `Paused.time` of O.

Output
    S reads each generation's standard output and error. Before `Ready`, every rank of a resumed
    generation flushes both and writes `MARK` to each that is not a plain file; it then prints
    nothing until Go. So once S has read `Ready.marks` marks, on both streams together, it has read
    all of the set-up's output, which it drops unless the generation fails (`Refused` is no such
    failure). S sends Pause or Fetch only then, or a few seconds after `Ready`, since a filter of
    the user's may swallow marks. S holds what N prints after Go until O's streams have closed.

Without a supervisor
    A generation that is stepping or paused when its connection closes goes on; one that has not
    had its Go exits 1.
"""

from typing import Annotated, TypeAlias

import msgspec
from msgspec import Struct

VERSION = 1
MAX_LINE_BYTES = 1 << 16
MAX_VALUES = 32
MAX_VALUE_NAME = 64
MARK = b"\x1emarea: end of set-up\x1e\n"
PHASE_PATHS = "/marea-phase/filled", "/marea-phase/steps"
"""A resumed generation calls `access` on the first when it has its Go, and on the second before its
first step. Neither exists: the calls tell a sandbox how far the program has come."""

ADDRESS = "MAREA_SUPERVISOR"
"""`unix:PATH`, or `unix:@NAME` in the abstract namespace."""
TOKEN = "MAREA_TOKEN"
"""The job's secret. Generations also prove themselves to each other with it."""
GENERATION = "MAREA_GENERATION"
RANKS = "MAREA_RANKS"
RESUMED = "MAREA_RESUMED"
"""`1` in a generation that takes over from another, else `0`."""
NETWORK = "MAREA_NETWORK"
"""Optional, as `10.1.0.0/16`: each paused rank serves its data by TCP, on its own address in this
network. Without it, only a generation on the same host can take over."""
BALANCE = "MAREA_BALANCE"
"""A `marea.model.job.Balance`; unset in a job that is not to be balanced."""
WEIGHTS = "MAREA_WEIGHTS"
"""A positive whole number for each rank, with commas between: its share of the rows. Else even."""
ACTIVE = "MAREA_ACTIVE"
"""Set under `swap` alone: how many of the `RANKS` take the first step."""
CHECKPOINT_SIGNAL = "MAREA_CHECKPOINT_SIGNAL"
"""Optional, as `USR1`. Every rank catches it, and rank 0 acts on it."""
ON_TERM = "MAREA_ON_TERM"
"""A path at which the supervisor makes a symbolic link once it knows what a rank is to do about
SIGTERM and SIGHUP. If the link's target is `TERM_WAIT`, the job is being checkpointed, and the rank
goes on. If it is `TERM_EXIT`, or there is still no link after `TERM_ANSWER_SECONDS`, the signal
takes its usual effect. A signal handler can read a link on any rank, and needs no MPI for it."""
TERM_WAIT, TERM_EXIT = "wait", "exit"
TERM_ANSWER_SECONDS = 2.0
SHELF = "MAREA_SHELF"
"""The folder of this launch's checkpoints, in which to note appends; see `marea.protocol.shelf`.
It is unset while the job has no folder; the runtime then learns it from where it writes a draft."""
CUTS = "MAREA_CUTS"
"""The folder in which to keep what is cut from a file that was opened for appending."""
EVIDENCE = "MAREA_EVIDENCE"
"""This generation's own folder, as in `marea.protocol.evidence`; unset if it is not checked."""
REHEARSAL = "MAREA_REHEARSAL"
"""`1` in a generation that only rehearses, and whose window opens with its first step."""
DRAWS = "MAREA_DRAWS"
"""In a rehearsal at the old size: the old generation's `EVIDENCE`. A runtime that can then draws
the very random numbers that the old generation draws."""
LOCKSTEP = "MAREA_LOCKSTEP"
"""`1` under `marea verify`, which stops the program at the very steps that it names."""
CHECKPOINT_DIR = "MAREA_CHECKPOINT_DIR"
CHECKPOINT_EVERY = "MAREA_CHECKPOINT_EVERY"
"""Without a supervisor: a folder as in `marea.protocol.shelf`, and seconds between checkpoints."""


_ValueName: TypeAlias = Annotated[str, msgspec.Meta(max_length=MAX_VALUE_NAME)]
Values: TypeAlias = Annotated[dict[_ValueName, float | None], msgspec.Meta(max_length=MAX_VALUES)]


def environment(
    address: str, token: str, generation: int, ranks: int, *, resumed: bool
) -> dict[str, str]:
    """The variables that every rank of a generation must be given."""
    return {
        ADDRESS: address,
        TOKEN: token,
        GENERATION: str(generation),
        RANKS: str(ranks),
        RESUMED: str(int(resumed)),
    }


class Message(Struct, frozen=True, tag=True):
    generation: int


class Hello(Message, frozen=True):
    token: str
    version: int = VERSION
    observes: bool = False
    """It was given `EVIDENCE`, and its runtime knows what that asks for."""


class WrongLauncher(Message, frozen=True):
    reason: str


class Ready(Message, frozen=True):
    """A resumed generation has finished its set-up, and waits in `State`."""

    marks: int
    evidence: str = ""
    """A supervisor that speaks for the generation to another one adds its `EVIDENCE` here."""


class Entered(Message, frozen=True):
    """The generation's first step begins."""

    time: float
    step: int
    total_steps: int | None


class Advanced(Message, frozen=True):
    step: int
    """The number of steps done, by all generations."""
    total_steps: int | None
    step_seconds: float
    """The mean since the last such message, without pauses."""
    values: Values = msgspec.field(default_factory=dict)
    """From `marea.report`; None for one that is not finite."""
    sent_bytes: float | None = None
    """By rank 0 in one step, where that is counted."""


class Left(Message, frozen=True):
    step: int


class Paused(Message, frozen=True):
    """All ranks have stopped before `step`, and their state can be fetched."""

    resize: int
    step: int
    time: float
    """When the last rank ended its last step."""
    source: str
    """Where the state is. It means nothing to the supervisor."""
    files_open: bool
    """Some rank has a file open for writing, whose buffers the new generation must wait for."""
    marks: int = 0


class Due(Message, frozen=True):
    """The program wants a checkpoint before `step`, and waits for Pause or Continue."""

    step: int


class Observed(Message, frozen=True):
    """Every rank has written its observation of the program before `step`."""

    step: int


class Filled(Message, frozen=True):
    """Every new rank has its data, and no longer needs the source."""


class Refused(Message, frozen=True):
    """From the old generation, in answer to Pause; from the new one, in answer to Fetch."""

    resize: int
    """The number of the new generation."""
    reason: str
    """For the user. It names the field, and the step."""
    step: int | None = None
    size_unfit: bool = False
    """The state does not fit the new generation's arrays: do not try this size again."""
    damaged: bool = False
    """A file of the checkpoint is missing, or is not as it was written."""
    edited: str = ""
    """The path of a file of code or input that has changed since the job began, if that is why."""


class Asked(Message, frozen=True):
    """The program wants this many ranks."""

    ranks: int


class Measured(Message, frozen=True):
    """Means over the steps of the last `seconds`."""

    seconds: float
    step_seconds: float
    compute_seconds: list[float]
    """Of each rank in one step, outside MPI."""
    rows: int = 0
    """The fewest that the program has split; 0 if unknown."""
    moved_seconds: list[float] = []
    """Where the program times chunks: each rank's compute time if they were moved now."""
    halo: int = 0
    """The deepest halo of any field. No rank may be left with fewer rows."""


class Swapped(Message, frozen=True):
    """The first step at the new size begins."""

    resize: int
    stopped: float
    """When the last rank ended its last step."""
    time: float


class Answered(Message, frozen=True):
    asked: int
    outcome: str
    """`pending`, `granted`, `cut down`, `deferred` or `ignored`."""
    ranks: int
    """The size that the job has, or is about to have."""


class Swap(Message, frozen=True):
    resize: int
    ranks: int
    weights: list[int]
    """As `WEIGHTS`; empty for an even split."""


class Pause(Message, frozen=True):
    resize: int
    """The number of the new generation."""
    checkpoint: str | None = None
    """For a restart: an absolute path that does not exist, in a folder that does."""
    mark: bool = False
    """Write `MARK` as before `Ready`, so that S can tell when it has all that was printed."""
    goes_on: bool = False
    """No new generation is to follow now, so an edited program is no cause to refuse."""
    observe: bool = False
    """A rehearsal is to start from this pause, so Continue opens a window."""


class Forewarn(Message, frozen=True):
    """The Pause of this resize is about a set-up away. A runtime may begin its inspection now."""

    resize: int


class Enough(Message, frozen=True):
    """The window is closed. Unlike Continue, this leaves a Pause that came before it in force."""


class Continue(Message, frozen=True):
    """The resize is off, or the checkpoint is kept."""

    until: int = 0


class Retire(Message, frozen=True):
    """The resize is committed, or the checkpoint is kept: exit."""


class Fetch(Message, frozen=True):
    source: str
    new_run: bool = False
    """Its user continues an earlier job: an edited program only draws a warning, and the number
    of steps is the new program's."""


class Go(Message, frozen=True):
    """The job is this generation's now."""


FromRuntime: TypeAlias = (
    Hello
    | WrongLauncher
    | Ready
    | Entered
    | Advanced
    | Left
    | Paused
    | Due
    | Asked
    | Measured
    | Swapped
    | Observed
    | Filled
    | Refused
)
FromSupervisor: TypeAlias = (
    Pause | Continue | Enough | Forewarn | Retire | Fetch | Go | Answered | Swap
)


def encode(message: Message) -> bytes:
    return msgspec.json.encode(message) + b"\n"


_FROM_RUNTIME: "msgspec.json.Decoder[FromRuntime]" = msgspec.json.Decoder(FromRuntime)
_FROM_SUPERVISOR: "msgspec.json.Decoder[FromSupervisor]" = msgspec.json.Decoder(FromSupervisor)
decode_from_runtime = _FROM_RUNTIME.decode
decode_from_supervisor = _FROM_SUPERVISOR.decode
"""Each reads one line, and raises `msgspec.DecodeError` on anything else."""
