import msgspec
import pytest

from marea.dashboard import chart as module
from marea.dashboard.chart import MOST_BANDS, MOST_BOXES, chart, fitting_span
from marea.dashboard.lanes import Lanes
from tests.dashboard.records import held, node, trace


@pytest.mark.slow
def test_a_thousand_full_nodes_make_a_small_chart_that_can_be_looked_into():
    lanes, names = Lanes(), [f"n{number:04}" for number in range(1000)]
    jobs = [trace(job, held(1, None, **{names[job // 16]: 1})) for job in range(16_000)]
    lanes.absorb([node(name, 16) for name in names], jobs, 60)
    whole = chart(lanes, 60, 60, "", "", chosen=15_999)
    assert len(msgspec.json.encode(whole)) < 250_000
    assert (len(whole.boxes), whole.boxes[0].job) == (MOST_BOXES, 15_999)
    assert len(whole.bands) <= MOST_BANDS
    assert set(whole.shade[50][5:]) == {"9"}
    band = whole.bands[3]
    near = chart(lanes, 60, 60, band.first, band.last, None)
    assert (len(near.boxes), near.shade, near.zoomed) == (band.high - band.low, [], True)


def test_boxes_that_are_left_out_shade_just_what_they_held(monkeypatch):
    monkeypatch.setattr(module, "MOST_BOXES", 1)
    lanes = Lanes()
    jobs = [trace(1, held(0, None, a=2)), trace(2, held(30, 45.25, a=1))]
    lanes.absorb([node("a", 4)], jobs, 60)
    shade = chart(lanes, 60, 60, "", "", None).shade
    assert shade == ["0" * 120, "0" * 120, "0" * 60 + "9" * 30 + "5" + "0" * 29, "0" * 120]


def test_neighbours_that_sleep_together_are_one_shape():
    lanes = Lanes()
    lanes.absorb([node("a", 2), node("b", 2, "asleep"), node("c", 2, "asleep")], [], 10)
    lanes.absorb([node(name, 2) for name in "abc"], [], 20)
    assert chart(lanes, 30, 60, "", "", None).outages == [("asleep", 10, 20, 2, 6)]


def test_a_page_opens_on_a_span_that_shows_the_running_jobs_from_their_start():
    lanes = Lanes()
    lanes.absorb([node("a", 2)], [trace(1, held(100, None, a=1))], 2000)
    assert fitting_span(lanes, 2000) == 45 * 60
    assert fitting_span(lanes, 2000, present=3600) == 3600
