"""Runs of refusals: when an endpoint or a tenant has had them, in a form that a flood cannot make large."""

from collections.abc import Callable, Mapping

from msgspec import Struct, json

from webhook_guard.joblog.retention import DAY
from webhook_guard.jobs.records import stored
from webhook_guard.stores import Query, Row
from webhook_guard.stores.keys import digest

# The run of the authentic requests that a vendor which never resends was refused.
TURNED_AWAY = "turned away"
ENOUGH = 3
ALL = Query("refusal-runs", ["runs"], limit=100)
_MOST_BURSTS = 12
MOST_RUNS = 200


class Burst(Struct, array_like=True, gc=False):
    """Some refusals that came close together."""

    first: float
    last: float
    count: int


class Run(Struct, array_like=True):
    """The refusals of an endpoint, or of the tenant with these `params`. `reason` is that of the last."""

    params: dict[str, str]
    reason: str
    bursts: list[Burst] = []
    accepted_at: float = 0.0  # When a duplicate was last accepted, which left no row to show it.
    is_doubtful: bool = False  # Whether no key lookup has vouched for the tenant, so that it may be made up.

    @property
    def last_at(self) -> float:
        """When a request of the run was last refused or accepted."""
        return max([self.accepted_at, *(each.last for each in self.bursts)])

    def since(self, at: float) -> list[Burst]:
        """Return the bursts that began after a time."""
        return [each for each in self.bursts if each.first > max(at, self.accepted_at)]

    def add(self, bursts: list[Burst]) -> None:
        """Take more refusals. Those that are closest together are joined, but never the last few."""
        self.bursts = kept = sorted([*self.bursts, *bursts], key=lambda each: each.first)
        while len(kept) > _MOST_BURSTS:
            at = min(range(len(kept) - ENOUGH - 1), key=lambda n: kept[n + 1].last - kept[n].first)
            first, second = kept[at], kept.pop(at + 1)
            kept[at] = Burst(first.first, max(first.last, second.last), first.count + second.count)


Runs = dict[str, Run]  # By `key_of`, or `TURNED_AWAY`.


def key_of(params: Mapping[str, str]) -> str:
    """Return the text that stands for a tenant, in its run and in the rows of its events."""
    return digest(sorted(params.items()), 8) if params else ""


def of(params: Mapping[str, str], reason: str, *, accepted_at: float = 0.0, is_doubtful: bool = False) -> Runs:
    """Return the run of a tenant, or with no `params` of the endpoint, with no bursts yet."""
    whose = {name: stored(value)[:200] for name, value in params.items()}
    return {key_of(params): Run(whose, reason, [], accepted_at, is_doubtful)}


def merged(runs: Runs, newer: Runs) -> Runs:
    """Return two sets of runs as one. Where there are too many, the doubtful, the shortest and the oldest go first."""
    result = dict(runs)
    for key, run in newer.items():
        old = result.get(key) or Run({}, "", is_doubtful=True)
        accepted_at, is_doubtful = max(old.accepted_at, run.accepted_at), old.is_doubtful and run.is_doubtful
        result[key] = both = Run(run.params, run.reason or old.reason, old.bursts, accepted_at, is_doubtful)
        both.add(run.bursts)
    if len(result) <= MOST_RUNS:
        return result
    newest = max((run.bursts[-1].last for run in result.values() if run.bursts), default=0)

    def worth(key: str) -> tuple[bool, bool, int, float]:
        run = result[key]
        bursts = [each for each in run.since(0) if each.last > newest - DAY]
        return not run.params, not run.is_doubtful, min(len(bursts), ENOUGH), bursts[-1].last if bursts else 0

    return {key: result[key] for key in sorted(result, key=worth)[-MOST_RUNS * 9 // 10 :]}


def read(row: Row | None) -> Runs:
    """Return the runs in an endpoint's row."""
    return json.decode(row.doc, type=Runs) if row else {}


def written(endpoint: str, newer: Runs, row: Row | None) -> Row:
    """Return an endpoint's row, with more runs."""
    doc = json.encode(merged(read(row), newer)).decode()
    return Row(row_key(endpoint), ALL.kind, 0.0, endpoint).changed(ALL.statuses[0], doc)


def without(row: Row, is_unwanted: Callable[[Run], bool]) -> Row:
    """Return an endpoint's row without some of its tenants' runs. If there is none to drop, that is the same row."""
    runs = read(row)
    kept = {key: run for key, run in runs.items() if not (run.params and is_unwanted(run))}
    return row if len(kept) == len(runs) else row.changed(row.status, json.encode(kept).decode())


def row_key(endpoint: str) -> str:
    """Return the key of an endpoint's row."""
    return f"{ALL.kind}:{digest(endpoint)}"
