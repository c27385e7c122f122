"""A server that starts while a job is between two supervisors must know whose it is."""

import pytest
from msgspec.structs import replace

from marea.backends.base import Exited, Order
from marea.backends.folder import Charter, JobFolder
from marea.backends.leased import wire
from marea.backends.leased.wards import find_wards
from marea.model.allocation import Share
from marea.model.job import JobSpec, JobState
from marea.protocol.supervisor import VERSION, Placement, Record, Will

OLD, NEW = (Placement((Share(node, 1, 1),), ()) for node in ("cn1", "cn2"))
ORDER = Order(1, 0, JobSpec(), OLD.allocation, None, "batch")
HEIRS = replace(ORDER, will=Will(1, 3, "tcp:cn1:1", "token", 0))
ASIDE = Exited(1, 0, JobState.RUNNING, None)


@pytest.mark.parametrize(
    ("elder", "heir", "home", "expected_heir"),
    [
        ({"also_held": NEW}, {}, "cn1", ("b", "cn2")),
        ({"also_held": NEW}, {"last_requested": 3}, "cn2", None),
        ({"also_held": NEW, "end": ASIDE}, {}, "cn2", None),
        ({}, {"end": ASIDE}, "cn1", None),
    ],
    ids=["under way", "taken over", "handed over", "given up"],
)
@pytest.mark.parametrize("damaged", ["", "a", "b", "ab"])
def test_the_job_is_with_the_last_supervisor_that_took_it(
    tmp_path, elder, heir, home, expected_heir, damaged
):
    folders = wire.Folders(tmp_path)
    for seat, order, placement, record in (
        (("a", "cn1"), ORDER, OLD, Record(VERSION, 1, OLD, last_requested=3, **elder)),
        (("b", "cn2"), HEIRS, NEW, Record(VERSION, 2, NEW, generation=3, **heir)),
    ):
        folder = JobFolder(folders.node(*seat) / "jobs/1.0")
        folder.path.mkdir(parents=True)
        folder.write_charter(Charter(VERSION, order, placement, "", 0, ""))
        folder.write_record(record)
        if seat[0] in damaged:
            (folder.path / "charter.json").write_bytes(bytes(100))
    ward = find_wards(folders, [ORDER])[1]
    assert (ward.home[1], ward.heir and ward.heir.home) == (home, expected_heir)
    assert find_wards(folders, [replace(ORDER, attempt=1)]) == {}
    heard = [
        sender[1]
        for sender, since in ((("a", "cn1"), 0), (("b", "cn2"), 3))
        if ward.is_from(wire.Told((0, since), b""), sender, ward.home, ward.order)
    ]
    assert heard == [home]


def test_a_job_whose_record_is_damaged_is_not_taken_for_one_that_never_began(tmp_path):
    folders = wire.Folders(tmp_path)
    folder = JobFolder(folders.node("a", "cn1") / "jobs/1.0")
    folder.path.mkdir(parents=True)
    folder.write_charter(Charter(VERSION, ORDER, OLD, "", 0, ""))
    (folder.path / "record.json").write_bytes(bytes(100))
    assert find_wards(folders, [ORDER])[1].home == ("a", "cn1")
