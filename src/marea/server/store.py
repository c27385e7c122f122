"""The queue on disk, in SQLite. Only the server opens it, and nothing counts before `commit`.

Bodies are MessagePack, since JSON would turn an infinite number into a null that cannot be read.
Each begins with its checksum.
"""

import hashlib
import math
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from msgspec import DecodeError, json, msgpack, structs

from marea.model.job import ENDS, JobId, JobSpec, JobState, Launch
from marea.model.units import MIB
from marea.protocol.checksums import checked, with_checksum
from marea.protocol.records import Receipt
from marea.protocol.requests import ListHistory
from marea.protocol.supervisor import Clearance
from marea.server.database import Database, Unreadable
from marea.server.job import NO_SPEC, Job

T = TypeVar("T")

MIGRATIONS = (
    """
    CREATE TABLE progress (commits INTEGER NOT NULL, last_id INTEGER NOT NULL);
    INSERT INTO progress VALUES (0, 0);
    CREATE TABLE receipts (id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, body BLOB NOT NULL);
    CREATE TABLE notes (key TEXT PRIMARY KEY, body BLOB NOT NULL);
    CREATE TABLE launches (id INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE, body BLOB NOT NULL);
    CREATE TABLE specs (id INTEGER PRIMARY KEY, body BLOB NOT NULL);
    CREATE TABLE jobs (
        id INTEGER PRIMARY KEY,
        array_id INTEGER,
        array_index INTEGER,
        state TEXT NOT NULL,
        user TEXT NOT NULL,
        name TEXT NOT NULL,
        ended REAL,
        body BLOB NOT NULL
    );
    CREATE INDEX active ON jobs (id) WHERE ended IS NULL;
    CREATE INDEX past ON jobs (state, ended) WHERE ended IS NOT NULL;
    CREATE INDEX past_user ON jobs (user, state, ended) WHERE ended IS NOT NULL;
    CREATE INDEX past_name ON jobs (name, state, ended) WHERE ended IS NOT NULL;
    CREATE INDEX past_user_name ON jobs (user, name, state, ended) WHERE ended IS NOT NULL;
    CREATE INDEX tasks ON jobs (array_id, array_index) WHERE array_id IS NOT NULL;
    """,
    """
    CREATE TABLE clearances (
        id INTEGER PRIMARY KEY,
        user TEXT NOT NULL,
        program BLOB NOT NULL,
        body BLOB NOT NULL,
        UNIQUE (user, program)
    );
    """,
)
"""The store's version is how many of these it has run. Add one; never change one."""

KEPT_RECEIPTS = 50_000
"""Far more submissions than fit into the time for which a client repeats one."""

KEPT_PROGRAMS = 2000
KEPT_CLEARANCE_BYTES = 16 * MIB
"""Each user's clearances are kept for so many programs, up to this size. The oldest go first."""

Passes: TypeAlias = tuple[tuple[Clearance, ...], ...]
"""The clearances of each of the runs in which a program has passed. The latest run comes last."""

_BULK: type[tuple[dict[str, str], str | None]] = tuple[dict[str, str], str | None]

_FORGET_OLDEST = """
    DELETE FROM clearances WHERE id IN (
        SELECT id FROM (
            SELECT id, count(*) OVER newer AS programs, sum(size) OVER newer AS bytes
            FROM (SELECT id, length(body) AS size FROM clearances WHERE user = ?)
            WINDOW newer AS (ORDER BY id DESC)
        ) WHERE programs > ? OR bytes > ?
    )
"""

_decoder = cache(msgpack.Decoder)


class Store:
    """No id is given twice, but not every id up to the last has a job."""

    def __init__(self, path: Path) -> None:
        self._unsaved: dict[JobId, Job] = {}
        self._spec = lru_cache(maxsize=256)(self._read_spec)
        self.passes = lru_cache(maxsize=16)(self._read_passes)
        self._db = self.file = Database(path, MIGRATIONS)
        self.last_id: JobId = self._db.last_id

    def commit(self) -> None:
        """Raises `Unwritable` if the disk refuses. Reads then still see what was to be stored."""
        self._flush()
        self._db.commit(self.last_id)

    def close(self) -> None:
        self._db.close()

    def save(self, job: Job) -> None:
        self._unsaved[job.id] = job
        self.last_id = max(self.last_id, job.id)

    def add_spec(self, spec: JobSpec) -> int:
        return self._insert("INSERT INTO specs (body) VALUES (?)", _encode(spec))

    def add_launch(self, launch: Launch) -> int:
        """Keep the bulk of a launch, its environment and script, once for all that share it."""
        body = _encode((launch.environment, launch.script))
        digest = hashlib.sha256(body).digest()
        known = self._value("SELECT id FROM launches WHERE digest = ?", digest)
        insert = "INSERT INTO launches (digest, body) VALUES (?, ?)"
        return int(known or self._insert(insert, digest, body))

    def whole_spec(self, job: Job) -> JobSpec:
        """With the environment and the script."""
        body = self._value("SELECT body FROM launches WHERE id = ?", job.launch_id)
        environment, script = self._decode(body, _BULK, f"the script of job {job.id}")
        assert job.spec.launch
        launch = structs.replace(job.spec.launch, environment=environment, script=script)
        return structs.replace(job.spec, launch=launch)

    def active(self, stand_in: Callable[[Job, Unreadable], Job] | None = None) -> list[Job]:
        """`stand_in` is given all that is known of a waiting job that cannot be read, and returns
        what takes its place. A running job must be readable, since it holds unknown resources."""
        try:
            return self._jobs("WHERE ended IS NULL ORDER BY id")
        except Unreadable:
            if stand_in is None:
                raise
        jobs, columns = [], "id, array_id, array_index, state, user, name"
        rows = self._db.execute(f"SELECT {columns} FROM jobs WHERE ended IS NULL ORDER BY id")
        for number, array, index, state, user, name in rows:
            try:
                jobs += self._jobs("WHERE id = ?", number)
            except Unreadable as error:
                if state != JobState.PENDING.value:
                    raise
                spec = JobSpec(user=user, name=name, requeue=False)
                jobs.append(stand_in(Job(number, 0, 0, time.time(), spec, array, index), error))
        return jobs

    def job(self, job: JobId) -> Job | None:
        return next(iter(self._jobs("WHERE id = ?", job)), None)

    def tasks(self, array: JobId) -> dict[int, JobId]:
        """An array's jobs by their index; none if this is no array's id."""
        self._flush()
        query = "SELECT array_index, id FROM jobs WHERE array_id = ? ORDER BY id"
        return dict(self._db.execute(query, (array,)))

    def task_ids(self, array: JobId) -> Sequence[JobId]:
        """They are consecutive, unless rows were lost."""
        self._flush()
        query = "SELECT min(id), max(id), count(*) FROM jobs WHERE array_id = ?"
        ((first, last, count),) = self._db.execute(query, (array,))
        if count and count == last + 1 - first:
            return range(first, last + 1)
        return tuple(self.tasks(array).values()) if count else ()

    def task(self, array: JobId, index: int) -> JobId | None:
        self._flush()
        query = "SELECT id FROM jobs WHERE array_id = ? AND array_index = ?"
        found: JobId | None = self._value(query, array, index)
        return found

    def endings(self, jobs: Iterable[JobId]) -> dict[JobId, float]:
        """When those of these jobs ended that have."""
        self._flush()
        query = "SELECT id, ended FROM jobs WHERE id IN (SELECT value FROM json_each(?))"
        rows = self._db.execute(query, (json.encode(list(jobs)).decode(),))
        return {job: ended for job, ended in rows if ended is not None}

    def states(self, jobs: Iterable[JobId]) -> dict[JobId, JobState]:
        self._flush()
        query = "SELECT id, state FROM jobs WHERE id IN (SELECT value FROM json_each(?))"
        rows = self._db.execute(query, (json.encode(list(jobs)).decode(),))
        return {job: JobState(state) for job, state in rows}

    def ended(self, query: ListHistory, limit: int = -1) -> list[Job]:
        """The last to end comes first. Any filter has an index, so no other job is looked at."""
        fields = [field for field in ("user", "name") if getattr(query, field) is not None]
        one_state = (
            f"SELECT ended, id FROM jobs INDEXED BY {'_'.join(['past', *fields])} "
            f"WHERE {''.join(f'{field} = ? AND ' for field in fields)}state = ? "
            "AND ended >= ? AND ended <= ? AND (ended < ? OR id < ?)"
        )
        states, (until, job) = (
            (query.state,) if query.state else ENDS,
            query.before or (math.inf, 0),
        )
        named = [getattr(query, field) for field in fields]
        span = query.since or 0, until, until, min(job, self.last_id + 1)
        page = " UNION ALL ".join([one_state] * len(states)) + " ORDER BY 1 DESC, 2 DESC LIMIT ?"
        return self._jobs(
            f"WHERE id IN (SELECT id FROM ({page})) ORDER BY ended DESC, id DESC",
            *(value for state in states for value in (*named, state.value, *span)),
            limit,
        )

    def receipt(self, key: str) -> Receipt | None:
        body = self._value("SELECT body FROM receipts WHERE key = ?", key)
        return None if body is None else self._decode(body, Receipt, "a receipt")

    def add_receipt(self, key: str, receipt: Receipt) -> None:
        body = _encode(receipt)
        row = self._insert("INSERT INTO receipts (key, body) VALUES (?, ?)", key, body)
        self._db.execute("DELETE FROM receipts WHERE id <= ?", (row - KEPT_RECEIPTS,))

    def drop_receipt(self, key: str) -> None:
        self._db.execute("DELETE FROM receipts WHERE key = ?", (key,))

    def set_passes(self, user: str, program: bytes, passes: Passes) -> None:
        self.passes.cache_clear()
        self._db.execute("DELETE FROM clearances WHERE user = ? AND program = ?", (user, program))
        if passes:
            insert = "INSERT INTO clearances (user, program, body) VALUES (?, ?, ?)"
            self._db.execute(insert, (user, program, _encode(passes)))
            self._db.execute(_FORGET_OLDEST, (user, KEPT_PROGRAMS, KEPT_CLEARANCE_BYTES))

    def note(self, key: str, kind: type[T]) -> T | None:
        body = self._value("SELECT body FROM notes WHERE key = ?", key)
        return None if body is None else self._decode(body, kind, f"its note {key!r}")

    def set_note(self, key: str, value: object) -> None:
        self._db.execute("INSERT OR REPLACE INTO notes VALUES (?, ?)", (key, _encode(value)))

    def _flush(self) -> None:
        if not self._unsaved:
            return
        self._db.executemany(
            "INSERT OR REPLACE INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (
                (
                    *(job.id, job.array, job.index, job.state.value, job.spec.user, job.spec.name),
                    *(job.ended, _encode(structs.replace(job, spec=NO_SPEC))),
                )
                for job in self._unsaved.values()
            ),
        )
        self._unsaved.clear()

    def _jobs(self, condition: str, *values: object) -> list[Job]:
        self._flush()
        rows = self._db.execute(f"SELECT id, body FROM jobs {condition}", values)
        jobs = [self._decode(body, Job, f"the row of job {job}") for job, body in rows]
        for job in jobs:
            job.spec = self._spec(job.spec_id)
        return jobs

    def _read_spec(self, spec: int) -> JobSpec:
        body = self._value("SELECT body FROM specs WHERE id = ?", spec)
        return self._decode(body, JobSpec, f"row {spec} of its specs")

    def _read_passes(self, user: str, program: bytes) -> Passes:
        query = "SELECT body FROM clearances WHERE user = ? AND program = ?"
        if (body := self._value(query, user, program)) is None:
            return ()
        try:
            return self._decode(body, Passes, "a clearance")
        except Unreadable:
            return ()  # The program is simply checked again.

    def _decode(self, stored: object, kind: type[T], what: str) -> T:
        if (body := checked(stored)) is None:
            raise Unreadable(self._db.path, f"{what} cannot be read (it fails its checksum)")
        try:
            decoded: T = _decoder(kind).decode(body)  # type: ignore[arg-type]
        except (DecodeError, TypeError, ValueError) as error:
            raise Unreadable(self._db.path, f"{what} cannot be read ({error})") from None
        return decoded

    def _value(self, query: str, *values: object) -> Any:
        rows = self._db.execute(query, values)
        return rows[0][0] if rows else None

    def _insert(self, query: str, *values: object) -> int:
        self._db.execute(query, values)
        return int(self._value("SELECT last_insert_rowid()"))


def _encode(value: object) -> bytes:
    return with_checksum(msgpack.encode(value))
