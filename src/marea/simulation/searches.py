"""The searches of a replay, which take no time on its clock."""

from marea.model.application import Own, Question
from marea.model.cluster import Cluster
from marea.model.job import JobSpec
from marea.planner.child import Search
from marea.planner.vetting import confine, vetting
from marea.selection.answer import Answer, Found

REMEMBERED = 10_000


class Searches:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._answers: dict[object, Answer] = {}
        self._found: dict[object, Found] = {}

    def vet(self, spec: JobSpec) -> JobSpec:
        question = vetting(spec, self._cluster)
        return confine(spec, self._cluster, self.answer(question) if question else None)

    def answer(self, question: Question) -> Answer:
        key = question.application, question.sizes, question.machines, question.offers
        if key not in self._answers:
            from marea.selection.choose import answer  # NumPy is slow to load

            if len(self._answers) >= REMEMBERED:
                self._answers.clear()
                self._found.clear()
            if isinstance(question.application.model, Own):
                self._answers[key] = Search(question).wait()
            else:
                self._answers[key] = answer(question, known=self._found)
        return self._answers[key]
