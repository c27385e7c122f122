"""Small logs, worked on paper, and the commands that replay them."""

import json

from click.testing import CliRunner

from marea.cli.main import main

# On 4 cores. Under fcfs job 3 waits for job 2; under easy it fills the gap beside job 1.
#           number, submit, logged wait, run time, cores, limit, user
THREE_JOBS = [(1, 0, 0, 100, 3, 100, 7), (2, 10, 150, 50, 4, 60, 8), (3, 20, 30, 30, 1, 40, 9)]

HOSTILE = [
    "</script><script>window.hacked=1</script>",
    "<img src=x onerror=window.hacked=1>",
    "$$\\href{x}{y}$$ @job $x",
    "=1+1",
    "<!--<script>",
    "{{ 7*7 }} &amp;",
]


def swf(path, rows=THREE_JOBS, header="; MaxProcs: 4\n"):
    lines = (
        f"{job} {submit} {wait} {run} {cores} -1 -1 {cores} {limit} -1 1 {user} 1 -1 1 -1 -1 -1\n"
        for job, submit, wait, run, cores, limit, user in rows
    )
    path.write_text(header + "".join(lines))
    return path


def toml(path, jobs, cores=4):
    tables = (
        "[[jobs]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in job.items())
        for job in jobs
    )
    path.write_text(f"cores = {cores}\n" + "".join(tables))
    return path


def hostile_log(path):
    """Each job has the whole machine for 100 s, in turn, and is named as its user is."""
    rows = (
        f"{n}|{name}|{name}|{1_700_000_000 + n}|{1_700_000_000 + 100 * n}|00:01:40|4\n"
        for n, name in enumerate(HOSTILE, 1)
    )
    path.write_text("JobID|User|JobName|Submit|Start|Elapsed|AllocCPUS\n" + "".join(rows))
    return path


def marea(*words, expect=0):
    result = CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)
    assert result.exit_code == expect, result.output
    return result


def marea_json(*words):
    return json.loads(marea(*words, "--json").stdout)
