"""A policy: five small, independent choices, each of which can be replaced."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import Struct

from marea.model.cluster import Cluster, Node
from marea.model.units import Seconds
from marea.scheduling.actions import Action
from marea.scheduling.events import Event, Notice
from marea.scheduling.job import Job
from marea.scheduling.ledger import GatedLedger

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from marea.scheduling.node_table import Ints
    from marea.scheduling.plan import Plan


class Order(Protocol):
    """Who is next."""

    def key(self, plan: "Plan") -> Callable[[Job], Any] | None:
        """This pass's sort key: lowest first, ties by arrival. None is plain order of arrival.

        Jobs that differ only in when they came always keep that order.
        """

    def parts(self, job: Job, plan: "Plan") -> dict[str, float]:
        """Named terms that add up to a priority, where the order has one to show."""
        return {}

    def explain(self, job: Job, plan: "Plan") -> Iterable[str]:
        """Sentences for `marea why`, on a waiting job's place."""
        return ()


class Backfill(Protocol):
    """Who may jump."""

    jumps: bool = True
    """False if no job ever starts before one that is ahead of it."""

    predicts: bool = False
    """True if it plans on predicted run times, not on limits."""

    def admit(self, plan: "Plan") -> None:
        """Go down `plan.line()`, starting jobs and protecting those that must wait."""

    def why_held(self, job: Job, plan: "Plan") -> str | None:
        """Words that follow "but", for a job that has room and is kept waiting all the same."""
        return None


class Resizing(Protocol):
    """How big."""

    lends: bool
    """Whether a malleable job owns only its smallest size, and holds any more as a loan."""

    vets: bool = False
    """Whether it is asked about rigid jobs too, and told of each job that is admitted."""

    def start_size(self, job: Job, plan: "Plan") -> int:
        """The most ranks that a job with a range should own, given that its smallest size fits.

        0 holds it back.
        """
        return job.sizes[0] if self.lends and job.cohort.demand.resizable else job.sizes[-1]

    def welcome(self, job: Job, plan: "Plan") -> None:
        """The job has just been admitted. Only a choice that `vets` is told."""
        return

    def resize(self, plan: "Plan") -> None:
        """Choose, by `plan.resize`, new sizes for any of `plan.borrowers`.

        Loans that admitted jobs need are called in whatever is chosen here.
        """

    def why_not_started(self, job: Job, plan: "Plan") -> str:
        """Words that follow "but", for a job that `start_size` holds back."""
        return "this policy would start it on more cores than are free"

    def why_not_larger(self, job: Job, plan: "Plan") -> str | None:
        """Words that follow "because", for a job that is ready to grow and does not."""
        return None


class Offer(Struct):
    """The nodes on which a job could start or grow. Each array has an entry for each of them."""

    nodes: Sequence[Node]
    """All of the cluster's."""
    indices: "Ints"
    """Into `nodes`."""
    room: "Ints"
    """How many of the job's ranks fit."""
    free_cores: "Ints"
    free_gpus: "Ints"
    wanted: int
    """The ranks to place; for a job with a node count, those on each node."""


class Placement(Protocol):
    """Where."""

    def cost(self, job: Job, offer: Offer) -> "ArrayLike":
        """A number for each node on offer. The cheapest are filled first."""


class Rule(Protocol):
    """Run once a pass, after the other choices."""

    def apply(self, plan: "Plan") -> None: ...

    def prepare(self, plan: "Plan") -> None:
        """Run once a pass, before the other choices."""
        return

    def conclude(self, plan: "Plan", actions: Sequence[Action], now: Seconds) -> None:
        """Run whenever actions are given out, after jobs have started and resizes begun."""
        return

    def leave(self, job: Job) -> None:
        """The job has ended, or was cancelled as it waited."""
        return

    def hear(self, notice: Notice, plan: "Plan", now: Seconds) -> None:
        """Every rule is told every notice, and a pass follows."""
        return

    def explain(self, job: Job, plan: "Plan") -> Iterable[str]:
        """Sentences for `marea why`."""
        return ()


def name_of(rule: Rule) -> str:
    """The name by which users hear of a rule: its `name` if it has one, or else its class's."""
    return getattr(rule, "name", type(rule).__name__)


class Learner(Protocol):
    """What choices know from earlier jobs. It outlives the server."""

    name: str

    def observe(self, event: Event, job: Job, now: Seconds) -> None:
        """Called before the engine acts on `Progressed`, `Resized` or `Ended` for a running job."""

    def save(self) -> object:
        """All that it knows, as JSON's types."""

    def load(self, saved: Any) -> None: ...


class Policy(Struct):
    order: Order
    backfill: Backfill
    resizing: Resizing
    placement: Placement
    rules: Sequence[Rule] = ()
    learners: Sequence[Learner] = ()
    ledger: Callable[[Cluster, Placement], GatedLedger] | None = None
    """Makes the engine's books, where its rules need more than the usual ones."""
