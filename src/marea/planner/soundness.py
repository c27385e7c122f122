"""A user's model runs in the process that answers, so an answer may be anything at all."""

from marea.model.application import Choice, Question, Vacancy
from marea.model.sizes import allowed_sizes
from marea.selection.answer import Answer

MAX_ROWS = 1 << 62
MAX_SECONDS = 1e30
MAX_ERROR = 4096


def sound(question: Question, answer: Answer) -> Answer:
    """The answer, if the engine can act on it; else an error."""
    if answer.error:
        return Answer(error=answer.error[:MAX_ERROR])
    if not question.offers or (
        len(answer.found) == len(question.offers)
        and all(found.choices for found in answer.found if found)
        and any(answer.found)
        and all(
            choice is None or _fits(choice, offer, question)
            for choice, offer in zip(answer.best, question.offers, strict=True)
        )
    ):
        return answer
    return Answer(error="the search answered with machines or sizes that were not on offer")


def _fits(choice: Choice, offer: tuple[Vacancy, ...], question: Question) -> bool:
    room = {vacancy.node: vacancy.ranks for vacancy in offer}
    return (
        all(0 < seat.ranks <= room.pop(seat.node, 0) for seat in choice.seats)
        and all(0 <= seat.rows <= MAX_ROWS for seat in choice.seats)
        and choice.ranks in allowed_sizes(*question.sizes)
        and len(choice.seats) <= question.machines[1]
        and 0 <= (choice.seconds or 0) <= MAX_SECONDS
    )
