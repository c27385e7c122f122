"""Every removal and renaming in a folder of checkpoints, with the user's files standing by."""

import os
import shutil
from pathlib import Path

import pytest

from marea.protocol.shelf import MARK, Shelf, partial_of
from tests.bystanders import assert_untouched, scatter

STORED = Path(__file__).parents[1] / "stored" / "v1"


def save(shelf, step):
    draft = shelf.new_draft()
    partial_of(draft).rename(draft)
    for name in ("index", "rank-0", "rank-1", "job.json"):
        (draft / name).write_text("state")
    return shelf.keep_draft(step)


OPERATIONS = {
    "begin": lambda shelf: shelf.begin(again=True),
    "prune": lambda shelf: [save(shelf, step) for step in (7, 8, 9, 10)],
    "set aside": lambda shelf: [shelf.set_aside(5), save(shelf, 8), shelf.set_aside(8)],
    "withdraw": lambda shelf: shelf.withdraw(5),
    "undo appends": lambda shelf: shelf.undo_appends(),
    "clear": lambda shelf: shelf.clear(),
}


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("user_was_first", [True, False])
def test_the_users_files_stay_where_they_are(tmp_path, operation, user_was_first):
    shelf = Shelf(tmp_path)
    files = scatter(tmp_path, steps=(1, 5, 99)) if user_was_first else {}
    shelf.begin(again=False)
    assert shelf.steps() == []
    path = save(shelf, 5)
    assert (shelf.steps(), shelf.path(5)) == ([5], path)
    files |= scatter(tmp_path, steps=(1, 8, 99))
    for place in (path / "field.vtk", Path(f"{path}.damaged", "field.vtk")):
        place.parent.mkdir(exist_ok=True)
        place.write_text("a result")
        files[place] = "a result"
    OPERATIONS[operation](shelf)
    assert_untouched(files)
    left = {"prune": [10, 9], "begin": [5], "undo appends": [5]}
    assert shelf.steps() == left.get(operation, [])


def test_a_checkpoint_is_not_written_over_an_empty_folder_of_the_users(tmp_path):
    for name in ("step-1", "marea-step-1"):
        (tmp_path / name).mkdir()
    with pytest.raises(OSError, match="is in the way"):
        save(Shelf(tmp_path), 1)


def test_a_draft_that_a_crash_has_left_is_removed(tmp_path):
    (partial_of(Shelf(tmp_path).new_draft()) / "rank-0").write_text("half")
    save(Shelf(tmp_path), 1)
    assert os.listdir(tmp_path) == ["step-1"]


def test_nothing_is_removed_through_a_link(tmp_path):
    original, shelf = save(Shelf(tmp_path / "archive"), 1), Shelf(tmp_path / "here")
    shelf.begin(again=False)
    (shelf.folder / "step-1").symlink_to(original)
    assert shelf.steps() == [1]
    shelf.withdraw(1)
    for step in (2, 3):
        save(shelf, step)
    shelf.clear()
    assert set(os.listdir(original)) == {MARK, "index", "rank-0", "rank-1", "job.json"}


@pytest.mark.parametrize("language", ["python", "c"])
def test_a_checkpoint_of_the_first_release_is_known_by_its_index(tmp_path, language):
    shelf = Shelf(Path(shutil.copytree(STORED / language / "saved", tmp_path / "saved")))
    assert shelf.steps() == [3]
    for step in (4, 5):
        save(shelf, step)
    assert sorted(os.listdir(shelf.folder)) == ["step-4", "step-5"]


def test_the_journal_of_the_first_release_is_known_by_its_checksum(tmp_path):
    shelf, log = Shelf(tmp_path), tmp_path / "log"
    log.write_text("before\n")
    shelf.note_append(str(log))
    (tmp_path / ".marea-appended").rename(tmp_path / "appended")
    log.write_text("before\nafter\n")
    shelf.begin(again=True)
    assert log.read_text() == "before\n"
