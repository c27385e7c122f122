"""Judges a campaign of kills by what the jobs, the clients and the killer each noted.

Every job appends to one file, so the order of its lines is the order of events, without a clock.
A line is `WORD JOB VALUE PROCESS RANKS CPUS`, and WORD is start, beat, step, exit or spoilt.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

CHECKS = ("lost", "run twice", "wrong exit code", "core given twice", "process left", "other")


class Line(NamedTuple):
    place: int
    word: str
    job: int
    value: int
    process: int
    ranks: int
    cpus: str


@dataclass
class Evidence:
    cores: int
    bound: bool
    """The cluster's cores are real ones, so each job can tell which it has."""
    journal: str = ""
    acknowledged: dict = field(default_factory=dict)
    """The ids in each submission's receipt, by the name that only its jobs have."""
    refused: set = field(default_factory=set)
    """The names whose clients were told that nothing was submitted."""
    awaits: dict = field(default_factory=dict)
    """By name: the kind of dependency, and the ids."""
    cancel_asked: set = field(default_factory=set)
    cancel_granted: set = field(default_factory=set)
    orphaned: set = field(default_factory=set)
    """The jobs whose supervisors were killed."""
    struck: dict = field(default_factory=dict)
    """For each job of which another process was killed, whether that was of an MPI launch."""
    records: dict = field(default_factory=dict)
    """The server's word at the end, by id."""
    left: list = field(default_factory=list)
    mishaps: list = field(default_factory=list)

    def lines(self):
        rows = (line.split() for line in self.journal.splitlines())
        return [Line(n, row[0], *map(int, row[1:5]), row[5]) for n, row in enumerate(rows)]


def judge(evidence):
    """The faults that each check finds."""
    by_job = defaultdict(list)
    for line in evidence.lines():
        by_job[line.job].append(line)
    found = (
        _lost(evidence, by_job),
        _run_twice(evidence, by_job),
        _wrong_exit_codes(evidence, by_job),
        _cores_given_twice(evidence),
        evidence.left,
        [*evidence.mishaps, *_out_of_turn(evidence, by_job)],
    )
    return {check: list(faults) for check, faults in zip(CHECKS, found, strict=True)}


def _lost(evidence, by_job):
    for name, ids in evidence.acknowledged.items():
        for job in ids:
            record = evidence.records.get(job)
            excused = job in evidence.cancel_asked | evidence.orphaned or job in evidence.struck
            if record is None or record.name != name:
                yield f"job {job} ({name}) is not in the history"
            elif not (excused or any(line.word == "exit" for line in by_job[job])):
                yield f"job {job} did not run to its end: {record.state}, {record.reason}"


def _run_twice(evidence, by_job):
    for job, lines in by_job.items():
        steps = [line.value for line in lines if line.word == "step"]
        if sum(line.word == "start" for line in lines) > 1:
            yield f"job {job} started more than once"
        if steps != list(range(len(steps))) or any(line.word == "spoilt" for line in lines):
            yield f"job {job} repeated or skipped a step"
    submissions = {(one.name, one.array_id or one.id) for one in evidence.records.values()}
    for name, count in Counter(name for name, _ in submissions).items():
        if count > (name not in evidence.refused):
            yield f"the submission {name} was taken {count} times"


def _wrong_exit_codes(evidence, by_job):
    for job, record in evidence.records.items():
        own = [line.value for line in by_job[job] if line.word == "exit"]
        code, cancelled = record.exit_code, record.state == "cancelled"
        if cancelled:
            right = job in evidence.cancel_asked
        elif code is None:
            right = job in evidence.orphaned and record.state == "failed"
        else:
            # Launchers differ in what they make of a killed rank, but none may call it success.
            killed = job in evidence.struck and (code != 0 if evidence.struck[job] else code == 137)
            right = (code in own or killed) and (record.state == "completed") == (code == 0)
        if job in evidence.cancel_granted and not (cancelled or own):
            right = right and (job in evidence.struck or job in evidence.orphaned)
        if not right:
            yield f"job {job} noted {own}, but is {record.state} with {code}: {record.reason}"


def _cores_given_twice(evidence):
    """A process holds its cores from its first line to its last. Generations of a job may share."""
    lines = evidence.lines()
    last = {(line.job, line.process): line.place for line in lines}
    living, seen = {}, set()
    for line in lines:
        key = line.job, line.process
        _, cpus = living.get(key, (0, set()))
        living[key] = line.ranks, cpus | set(line.cpus.split(","))
        ranks, held = Counter(), defaultdict(set)
        for (job, _), (size, cpus) in living.items():
            ranks[job] = max(ranks[job], size)
            held[job] |= cpus
        shared = sum(map(len, held.values())) > len(set().union(*held.values()))
        crowded = ranks.total() > evidence.cores or (evidence.bound and shared)
        if crowded and frozenset(ranks) not in seen:
            seen.add(frozenset(ranks))
            yield f"at line {line.place}, jobs have the ranks {dict(ranks)} on {dict(held)}"
        if last[key] == line.place:
            del living[key]


def _out_of_turn(evidence, by_job):
    for name, (kind, others) in evidence.awaits.items():
        for job in evidence.acknowledged.get(name, ()):
            for other in others if by_job[job] else ():
                late = by_job[other] and by_job[other][-1].place > by_job[job][0].place
                passed = any(line.word == "exit" and line.value == 0 for line in by_job[other])
                if late or (kind == "afterok" and not passed):
                    yield f"job {job} ran against its dependency {kind}:{other}"
