"""The rule of DMR (Iserte et al.): shrink only to start a waiting job, and grow with the rest."""

from marea.scheduling.actions import Motive
from marea.scheduling.choices import Resizing
from marea.scheduling.job import Job
from marea.scheduling.plan import Plan
from marea.scheduling.resizing.loan import lend, starting

_UNUSED = Motive("no waiting job could use those cores")


class Dmr(Resizing):
    """The engine calls in just what admitted jobs need, from the latest borrowers. Free cores go to
    jobs that are starting, then to the earliest."""

    lends = True

    def resize(self, plan: Plan) -> None:
        lend(plan, [*starting(plan), *plan.borrowers.values()], _UNUSED)

    def why_not_larger(self, job: Job, plan: Plan) -> str:
        return "too few cores that it can use are free, and jobs shrink only to start waiting ones"
