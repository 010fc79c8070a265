"""What a benchmark yields, and how contenders take turns."""

import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests import servers


@dataclass
class Settings:
    rounds: int = 3
    seconds: int = 2
    stored: int = 1_000_000
    seed: int = random.randrange(10**6)


settings = Settings()
_RATES = ("/s",)


@dataclass
class Result:
    """With a peer, `target` is the least ratio in our favour. Without one, it is the most that `ours` may be."""

    work: str
    unit: str
    ours: float
    peer_name: str = ""
    peer: float | None = None
    target: float | None = None

    @property
    def ratio(self) -> float | None:
        if self.peer is None:
            return None
        return self.ours / self.peer if self.unit in _RATES else self.peer / self.ours

    @property
    def is_met(self) -> bool | None:
        if self.target is None:
            return None
        return self.ours <= self.target if self.ratio is None else self.ratio >= self.target

    def cells(self) -> list[str]:
        peer = "" if self.peer is None else f"{self.peer_name}: {self.amount(self.peer)}"
        ratio = "" if self.ratio is None else f"{self.ratio:.2f}x"
        target = "" if self.target is None else f"{self.target:g}x" if ratio else f"≤ {self.amount(self.target)}"
        return [self.work, self.amount(self.ours), peer, ratio, target + " **missed**" * (self.is_met is False)]

    def amount(self, value: float) -> str:
        number = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
        return f"{number}{self.unit}" if self.unit in ("/s", "x") else f"{number} {self.unit}"


def take_turns(contenders: dict[str, Callable[[], float]], rounds: int | None = None) -> dict[str, float]:
    """Each one's median. They alternate, so that a slow spell of the machine falls on all."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds or settings.rounds):
        for name, measure in contenders.items():
            samples[name].append(measure())
    return {name: statistics.median(values) for name, values in samples.items()}


def microseconds(call: Callable[[], object], budget: float = 0.03) -> Callable[[], float]:
    def measure() -> float:
        call()
        repeats = max(1, int(budget / elapsed(call)))
        started = time.perf_counter()
        for _ in range(repeats):
            call()
        return (time.perf_counter() - started) / repeats * 1e6

    return measure


def elapsed(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


@contextmanager
def stores(kind: str) -> Iterator[Callable[[], str]]:
    """Gives a function that returns the URL of an empty store. Every kind syncs each commit to disk."""
    with ExitStack() as stack:
        if kind == "SQLite":
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            yield lambda: f"sqlite:///{Path(tempfile.mkdtemp(dir=folder)) / 'store.db'}"
        else:
            yield stack.enter_context(servers.Postgres() if kind == "PostgreSQL" else servers.Redis()).fresh_url
