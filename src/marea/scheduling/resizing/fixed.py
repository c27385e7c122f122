"""No resizing."""

from marea.scheduling.choices import Resizing
from marea.scheduling.job import Job
from marea.scheduling.plan import Plan


class Fixed(Resizing):
    """A job starts at the largest size that is free and delays no protected job, and keeps it."""

    lends = False

    def resize(self, plan: Plan) -> None:
        pass

    def why_not_larger(self, job: Job, plan: Plan) -> str:
        return "this policy never resizes; `marea resize` can"
