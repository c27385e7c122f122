"""marea removes, shortens, overwrites or renames only what it can show to be its own.

Each such call is listed below, under what shows its target to be marea's. When this test fails,
read the new call, test it against a bystander's file and a link to one, and then correct the list.
"""

import pytest

from tests import destructive_calls

EVIDENCE = {
    "It is in a home. A folder that already uses the home's names never becomes one.": """
        backends/leased/keeper.py unlink write_text*2
        backends/leased/wire.py O_TRUNC open-w replace
        backends/standins/install.py replace write_text
        server/claim.py unlink
        server/daemon.py unlink
        server/listener.py unlink*3
        server/lock.py truncate
        server/logs.py O_TRUNC open-w truncate
        server/seal.py open-w
    """,
    "It is in a job's folder, or a folder in memory, which marea has made for that attempt.": """
        backends/folder.py open-w*2 replace truncate unlink
        backends/supervisor/checker.py rmtree
        backends/supervisor/generation.py unlink write_text
        backends/supervisor/hosts.py write_bytes
        backends/supervisor/job.py write_text*2
        backends/supervisor/launch.py unlink*2
        backends/supervisor/rehearsal.py rmtree
        backends/supervisor/resize.py rmtree unlink
        backends/supervisor/saves.py rmtree
        backends/supervisor/starter.py write_bytes
        backends/warden/watch.py unlink
        native/checks/evidence.c O_TRUNC
        native/checks/report.c open-w unlink
        runtime/checks/draws.py write_bytes
        runtime/checks/observer.py write_bytes
    """,
    "The folder holds a job's files, or a job's charter names it.": """
        backends/local/backend.py rmtree*3
    """,
    "Its random name is in the job's order or the book of leases. No link in it is followed.": """
        backends/cgroups.py rmdir write_text*2
        backends/scratch.py rmdir*3 unlink
        backends/supervisor/scratch_outputs.py open-w unlink*3
        backends/warden/owner.py rmdir
        server/leasing.py rmtree
    """,
    "It is a checkpoint with marea's mark, or has a name of marea's in a locked folder.": """
        backends/supervisor/caveats.py replace unlink write_bytes
        backends/supervisor/checkpoint_folder.py move rmdir*2 unlink*5 write_bytes*2
        backends/supervisor/checkpointer.py copytree rename
        backends/supervisor/launch_log.py open-w
        backends/supervisor/rollback.py open-w
        backends/supervisor/transcript.py O_TRUNC ftruncate
        native/c/save.c mra_remove_folder*2 open-w remove rename
        native/c/shelf.c mra_remove_folder rename*2 rmdir*2 unlink*2
        runtime/checkpoint.py open-w*2 rename
        runtime/saving.py rmtree
    """,
    "It is such a checkpoint, or the end of a file for which the job has receipts or a claim.": """
        native/c/journal.c truncate unlink*2
        protocol/shelf.py open-w remove rename*3 rmdir*3 rmtree truncate unlink*4 write_text
    """,
    "The program has itself opened the file to begin it anew, or has itself just made it.": """
        native/c/outputs.c O_TRUNC truncate
        native/fortran/descriptors.c truncate
        runtime/outputs/hdf5.py open-w
        runtime/outputs/muting.py remove rmdir
        runtime/outputs/resuming.py open-w
        runtime/outputs/sizes.py truncate
    """,
    "The user has named it with -o or -e. It is cut back as `rollback` allows.": """
        backends/supervisor/streams.py O_TRUNC ftruncate*2
    """,
    "The user has named it with --stop-file, and it is empty.": """
        backends/supervisor/signalled.py remove
    """,
    "The user has named it as the command's output.": """
        cli/generate.py open-w
        cli/study_run.py open-w
        native/library.py copyfile replace*2
        study.py write_text
    """,
    "It is a draft in a new folder, or an earlier backup. A store is moved aside, and kept.": """
        server/backup.py copyfile*2 open-w replace write_bytes
        server/restore.py copyfile rename*3
    """,
    "The command has just made the file or its folder, and refuses one that exists.": """
        cli/examples.py copy copytree
        cli/run.py copy rmdir
        dashboard/tokens.py open-w
        native/compilers.py write_text*2
        verify/inquiry.py rmtree*5
        verify/process.py write_text
        verify/rehearsals.py rmtree
        verify/scratch.py copy2
        verify/workspace.py copytree*3 rename replace rmtree*2
    """,
    "It is in a sandbox's shadow folder, or the tracer has seen MPI make it.": """
        backends/sandbox/calls.py O_TRUNC*3 rename truncate
        backends/sandbox/cleanup.py rmdir*2 unlink*2
        backends/sandbox/copies.py open-w truncate unlink
        backends/sandbox/lifting.py rename unlink
        backends/sandbox/overlay.py O_TRUNC rename
        backends/sandbox/tree.py unlink
    """,
    "The job's ranks had that inode mapped, or MPI named it for a rank that has just ended.": """
        backends/segments.py unlink*2
    """,
    "It is no user's file: a standard stream, a file in memory, or a flag that is only read.": """
        cli/terminal.py open-w
        planner/__main__.py open-w
        runtime/outputs/opening.py O_TRUNC*4
        runtime/outputs/stand_ins.py O_TRUNC*2 ftruncate open-w
        runtime/watch.py O_TRUNC
        server/__main__.py open-w
    """,
}


def test_each_call_that_can_destroy_a_file_has_been_looked_at():
    rows = [line.split(maxsplit=1) for text in EVIDENCE.values() for line in text.splitlines()]
    assert destructive_calls.by_file() == dict(filter(None, rows))


@pytest.mark.parametrize(
    ("source", "calls"),
    [
        ("run(shutil.rmtree, folder); os.remove(path); jobs.remove(job)", ["remove", "rmtree"]),
        ("draft.replace(path); text.replace('a', 'b'); replace(job)", ["replace"]),
        ("open(path, 'ab' if kept else 'wb'); path.open(mode='w'); open(path)", ["open-w"] * 2),
        ("from os import unlink as forget, getpid", ["unlink"]),
    ],
)
def test_a_call_is_found_however_it_is_written(source, calls):
    assert sorted(destructive_calls.in_python(source)) == calls
