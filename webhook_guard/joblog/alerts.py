"""Telling the log and users' hooks when a problem begins and when it ends.

A *notice* is the row that says how much of a problem has been told, so that it is told once by all processes and is not
lost in a crash. A process's own `store` and `worker` cannot be stored, so their notices are kept in memory.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from functools import partial
from typing import Any

from msgspec import Struct, json

from webhook_guard.concurrency import Runner, is_stopping
from webhook_guard.errors import StoreUnavailable
from webhook_guard.hooks import Hooks
from webhook_guard.joblog.entries import utc
from webhook_guard.joblog.problems import Problem, detailed
from webhook_guard.joblog.retention import DAY, change_each
from webhook_guard.joblog.selections import rows_of
from webhook_guard.jobs.engine import Engine
from webhook_guard.log import logger
from webhook_guard.stores import Query, Row
from webhook_guard.stores.edits import Edit, Rows, update

LOOK_EVERY = 60.0
_LOCAL = ("store", "worker")
_TOLD, _UNTOLD = "told", "untold"
_FACTS = [each.name for each in fields(Problem) if not each.name.startswith("_") and not each.name.endswith("_at")]
# Strangers can make `refused` come and go. Past this many beginnings in a day, one is told only once it has lasted.
_MOST_REPEATS, _MOST_AT_AN_ENDPOINT, _LASTING = 3, 12, 3600.0


class Notice(Struct, array_like=True):
    """A problem as it was first told, and how far the telling has come."""

    facts: dict[str, Any]
    began: float
    ended: float | None = None
    has_told_beginning: bool = False
    was_tried: bool = False  # Whether any hook may have heard of it.
    heard: list[int] = []  # The hooks that have heard what is now being told.
    taken_until: float = 0.0

    @classmethod
    def of(cls, found: Problem) -> "Notice":
        """Make the notice of a problem that has begun."""
        return cls(
            {name: getattr(found, name) for name in _FACTS} | {"params": dict(found.params)}, found.began_at.timestamp()
        )

    def to_tell(self, present: Problem | None) -> Problem:
        """Return what hooks are to hear next. `present` is the problem as it is now."""
        if present and self.ended is None:
            return replace(detailed(present), began_at=utc(self.began))
        ended_at = utc(self.ended) if self.has_told_beginning and self.ended is not None else None
        return Problem(**self.facts, began_at=utc(self.began), ended_at=ended_at)

    @property
    def is_untold(self) -> bool:
        """Whether hooks have anything to hear."""
        return not self.has_told_beginning or self.ended is not None

    def to_row(self, box: str) -> Row:
        """Return the row's next version."""
        row = Row(_key(self.facts["id"]), _kind(box), self.began, self.facts["endpoint"] or "")
        return row.changed(_UNTOLD if self.is_untold else _TOLD, json.encode(self).decode())


class Alerts:
    """One process's part in telling `hooks` of the problems in the store of `engine`."""

    def __init__(self, engine: Engine, hooks: Hooks) -> None:
        self._engine = engine
        self._hooks = hooks
        self._local: dict[str, Notice] = {}

    @property
    def has_local_problem(self) -> bool:
        """Whether the end of this process's own `store` or `worker` problem has yet to be told."""
        return bool(self._local)

    async def tell_local(self, problems: Sequence[Problem], runner: Runner) -> None:
        """Tell of this process's own problems, which are among those given."""
        present = {each.id: each for each in problems if each.kind in _LOCAL}
        for id in present.keys() - self._local.keys():
            self._local[id] = Notice.of(present[id])
            _log(present[id])
        for id, notice in list(self._local.items()):
            if id not in present and notice.ended is None:
                notice.ended = self._engine.now()
            if not notice.taken_until:
                notice.taken_until = 1
                try:
                    if await self._tell(notice, present.get(id), runner):
                        del self._local[id]
                finally:
                    notice.taken_until = 0

    def take_turn(self, viewpoint: str) -> bool:
        """Say whether no process that sees the same things has looked in the last minute. This blocks."""
        engine, key = self._engine, f"problems:{self._engine.kind}:{viewpoint}:{bool(self._hooks.functions)}"

        def take(rows: Rows) -> bool:
            row = rows.get(key)
            if is_due := row is None or abs(rows.now - float(row.doc)) >= LOOK_EVERY - 5:
                rows.put(Row(key, "problems", 0.0).changed("turn", repr(rows.now)))
            return is_due

        return engine.commit([Edit(key, take)]).result()[0]

    async def tell(self, find: Callable[[], Iterable[Problem]], is_ours: Callable[[str], bool], runner: Runner) -> None:
        """Tell of what has begun or ended. `is_ours` says whether this process is a judge of an endpoint's problems."""
        engine = self._engine
        present, untold = await runner.block(self._compare, find, is_ours)
        for id in untold if self._hooks.functions else ():
            [notice] = await runner.wait(engine.commit([Edit(_key(id), partial(self._take, id))]))
            if notice:
                taken_until = notice.taken_until
                is_over = await self._tell(notice, present.get(id), runner)
                note = partial(_told, engine.kind, notice, taken_until, is_over)
                await runner.wait(engine.commit([update(_key(id), None, note)]))

    def began(self, problems: Sequence[Problem]) -> list[Problem]:
        """Return these problems, each with the beginning that was first seen. `refused` knows its own. This blocks."""
        with suppress(StoreUnavailable):
            rows = self._engine.store.get([_key(each.id) for each in problems if each.kind not in (*_LOCAL, "refused")])
            began = {notice.facts["id"]: utc(notice.began) for notice in map(_read, rows) if notice.ended is None}
            return [replace(each, began_at=min(each.began_at, began.get(each.id, each.began_at))) for each in problems]
        return list(problems)

    def _compare(
        self, find: Callable[[], Iterable[Problem]], is_ours: Callable[[str], bool]
    ) -> tuple[dict[str, Problem], list[str]]:
        """Bring the notices up to date, and return the problems and the ids of those that have something to tell."""
        engine, box = self._engine, self._engine.kind
        # These are read first. A look that began later may have changed one since, and then its word stands.
        rows = rows_of(engine.store, Query(_kind(box), (_TOLD, _UNTOLD)))
        known = {(notice := _read(row)).facts["id"]: (row, notice) for row in rows if is_ours(row.queue)}
        present = {each.id: each for each in find() if each.kind not in _LOCAL and is_ours(each.endpoint or "")}
        new = [detailed(each) for id, each in present.items() if id not in known and self._may_begin(each)]
        changes: list[tuple[Row | None, Row | None]] = [(None, Notice.of(each).to_row(box)) for each in new]
        for id, (row, notice) in known.items():
            if id not in present and notice.ended is None:
                notice.ended = engine.now()
                changes.append((row, notice.to_row(box) if notice.was_tried else None))
        refused = engine.store.write(changes, {}) if changes else {}
        for each in new:
            if _key(each.id) not in refused:
                _log(each)
        return present, [*(id for id, (_, notice) in known.items() if notice.is_untold), *(each.id for each in new)]

    def _may_begin(self, found: Problem) -> bool:
        if found.kind != "refused":
            return True
        key = f"problems:refused:{found.endpoint}"

        def spend(rows: Rows) -> bool:
            told = json.decode(row.doc) if (row := rows.get(key)) else []
            told = [(id, at) for id, at in told if at > rows.now - DAY]
            is_spent = len(told) >= _MOST_AT_AN_ENDPOINT or sum(id == found.id for id, _ in told) >= _MOST_REPEATS
            if not is_spent:
                rows.put(Row(key, "problems", 0.0).changed("told", json.encode([*told, (found.id, rows.now)]).decode()))
            return not is_spent or rows.now - found.began_at.timestamp() >= _LASTING

        return self._engine.commit([Edit(key, spend)]).result()[0]

    def _take(self, id: str, rows: Rows) -> Notice | None:
        row = rows.get(_key(id))
        if not row or not (notice := _read(row)).is_untold or notice.taken_until > rows.now:
            return None
        notice.taken_until, notice.was_tried = rows.now + self._engine.lease_seconds, True
        rows.put(notice.to_row(self._engine.kind))
        return notice

    async def _tell(self, notice: Notice, present: Problem | None, runner: Runner) -> bool:
        """Tell the hooks what they have not heard, until one raises. Return whether they have heard of the end."""
        hooks, surroundings = self._hooks, self._hooks.surroundings
        while notice.is_untold:
            told = await runner.block(notice.to_tell, present)
            for number, function in enumerate(hooks.functions):
                try:
                    if number not in notice.heard:
                        await surroundings.call(runner, surroundings.worker_pool(""), function, told)
                        notice.heard = [*notice.heard, number]
                except BaseException as error:
                    if is_stopping(error):
                        raise
                    logger.exception("an on_problem hook raised, and will be called again")
            if len(notice.heard) < len(hooks.functions) or notice.has_told_beginning:
                return len(notice.heard) >= len(hooks.functions)
            notice.has_told_beginning, notice.heard = True, []
        return False


def forget(engine: Engine, is_unwanted: Callable[[Mapping[str, Any]], bool]) -> None:
    """Take from some notices, chosen by their facts, all that says whom they are about. Their end is still told."""

    def change(row: Row) -> Row:
        notice = _read(row)
        if not is_unwanted(notice.facts):
            return row
        notice.facts |= {"params": {}, "tenant": None, "summary": "What it was about has been erased.", "advice": ""}
        return notice.to_row(engine.kind)

    change_each(engine, Query(_kind(engine.kind), (_TOLD, _UNTOLD)), change)


def _told(box: str, notice: Notice, taken_until: float, is_over: bool, row: Row | None) -> Row | None:
    if row is None or (stored := _read(row)).taken_until != taken_until:
        return row
    stored.has_told_beginning, stored.heard, stored.taken_until = notice.has_told_beginning, notice.heard, 0.0
    return None if is_over else stored.to_row(box)


def _log(found: Problem) -> None:
    facts = {"action": "problem", "problem": found.id, "kind": found.kind, "endpoint": found.endpoint}
    logger.error("%s %s", found.summary, found.advice, extra=facts)


def _read(row: Row) -> Notice:
    return json.decode(row.doc, type=Notice)


def _key(id: str) -> str:
    return f"problem:{id}"


def _kind(box: str) -> str:
    return f"{box}-problem"
