"""Scenarios, the rows that they yield, and the file in which those are kept."""

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

SAVED = Path(__file__).with_name("results.json")


@dataclass
class Result:
    """One row. `target` is the least ratio in our favour, and `limit` the most that `ours` may be."""

    work: str
    unit: str
    ours: float
    peer_name: str = ""
    peer: float | None = None
    target: float | None = None
    limit: float | None = None

    @property
    def ratio(self) -> float | None:
        """How many times better than the peer we are."""
        if self.peer is None:
            return None
        return self.ours / self.peer if self.unit == "/s" else self.peer / self.ours

    @property
    def has_target(self) -> bool:
        """Whether the row can be missed."""
        return bool(self.target or self.limit)

    @property
    def is_missed(self) -> bool:
        """Whether the row falls short of its target or passes its limit."""
        return bool((self.target and self.ratio < self.target) or (self.limit and self.ours > self.limit))

    def cells(self) -> list[str]:
        """Return the work, our figure, the peer's, the ratio, the target and whether that is met."""
        peer = "" if self.peer is None else f"{self.peer_name}: {self.amount(self.peer)}"
        ratio = "" if self.ratio is None else f"{self.ratio:.2f}x"
        goals = [self.target and f"{self.target:g}x", self.limit and f"≤ {self.amount(self.limit)}"]
        verdict = "**missed**" if self.is_missed else "met" * self.has_target
        return [self.work, self.amount(self.ours), peer, ratio, " and ".join(filter(None, goals)), verdict]

    def amount(self, value: float) -> str:
        """Write a figure with this row's unit."""
        number = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
        return f"{number}{self.unit}" if self.unit in ("/s", "x") else f"{number} {self.unit}"


Scenario = Callable[..., Iterator[Result]]
SCENARIOS: dict[str, Scenario] = {}


def scenario(name: str, cases: tuple[object, ...] = ()) -> Callable[[Scenario], Scenario]:
    """Register a function that yields rows. With `cases`, it is called with each one as `name.case`."""

    def register(function: Scenario) -> Scenario:
        each = {f"{name}.{case}".lower(): partial(function, case) for case in cases}
        SCENARIOS.update(each or {name: function})
        return function

    return register


def save(path: Path, name: str, rows: list[Result], seconds: float, seed: int) -> None:
    """Replace one scenario's rows, and leave the others as they are."""
    rounded = [{k: float(f"{v:.5g}") if isinstance(v, float) else v for k, v in asdict(row).items()} for row in rows]
    entry = {"date": time.strftime("%F"), "seconds": round(seconds), "seed": seed, "rows": rounded}
    saved = _read(path) | {name: entry}
    lines = [f"{json.dumps(each)}: {json.dumps(saved[each])}" for each in SCENARIOS if each in saved]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def load(path: Path) -> dict[str, list[Result]]:
    """Return the saved rows of each scenario."""
    return {name: [Result(**row) for row in entry["rows"]] for name, entry in _read(path).items()}


def _read(path: Path) -> dict[str, dict]:
    return json.loads(path.read_text()) if path.exists() else {}
