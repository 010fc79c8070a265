"""The tables and the chart in docs/performance.md, and other views of the saved rows."""

import re
from collections.abc import Iterable, Iterator
from html import escape
from pathlib import Path

from benchmarks.results import Result

DOCS = Path(__file__).parent.parent / "docs"
Saved = dict[str, list[Result]]

HEADING = ("| Work | Ours | Peer | Ratio | Target | Result |", "|---|--:|---|--:|---|---|")
_TOLERANCE = 0.05


def line(cells: Iterable[str]) -> str:
    """Return a row of a Markdown table."""
    return f"| {' | '.join(cells)} |"


def missed(saved: Saved) -> list[str]:
    """Return the rows that miss their targets, each after its scenario's name."""
    return [line([name, *row.cells()]) for name, rows in saved.items() for row in rows if row.is_missed]


def compare(saved: Saved, earlier: str) -> Iterator[str]:
    """Yield our figures beside those that the tables in `earlier` have for the same work, the worst change first."""
    found = re.findall(r"(?m)^\| (.+?) \| ([\d,.]+) ?(\S+) \|", earlier)
    before = {(work, unit): float(number.replace(",", "")) for work, number, unit in found}
    changes = {}
    for name, rows in saved.items():
        for row in rows:
            if (old := before.get((row.work, row.unit))) and row.ours > 0:
                gain = row.ours / old if row.unit == "/s" else old / row.ours
                changes[name, row.work, f"{row.amount(old)} to {row.amount(row.ours)}"] = gain - 1
    for cells, change in sorted(changes.items(), key=lambda each: each[1]):
        yield line([*cells, f"{change:+.0%}" + " **worse**" * (change < -_TOLERANCE)])


def write(saved: Saved) -> None:
    """Replace the page's two tables, and the chart: the same job, and the other rows that have a target."""
    rows = {"headlines": [], "targets": []}
    for name, results in saved.items():
        rows["headlines" if name.startswith("same_job.") else "targets"] += [row for row in results if row.has_target]
    page = (DOCS / "performance.md").read_text()
    for marker, results in rows.items():
        table = [*HEADING, *(line(row.cells()) for row in results)]
        start = page.index(f"<!-- {marker} -->")
        page = "\n".join([f"{page[:start]}<!-- {marker} -->", *table, page[page.index("<!-- end -->", start) :]])
    (DOCS / "performance.md").write_text(page)
    (DOCS / "performance.svg").write_text(_chart(rows["headlines"]))


def _chart(results: list[Result]) -> str:
    scale, height = 330 / max(max(result.ours, result.peer) for result in results), 40 * len(results) + 45
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="900" height="{height}" style="font:12px sans-serif">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="260" y="22" font-weight="bold">Events a second: webhook_guard (blue) and its peer (grey)</text>',
    ]
    for number, result in enumerate(results):
        top = 40 + 40 * number
        parts.append(f'<text x="250" y="{top + 19}" text-anchor="end">{escape(result.work.replace("`", ""))}</text>')
        for offset, value, colour, label in (
            (0, result.ours, "#2563eb", f"{result.ratio:.1f}x"),
            (16, result.peer, "#9ca3af", result.peer_name.replace("`", "")),
        ):
            parts.append(f'<rect x="260" y="{top + offset}" width="{value * scale:.0f}" height="14" fill="{colour}"/>')
            parts.append(
                f'<text x="{266 + value * scale:.0f}" y="{top + offset + 11}">{value:,.0f} · {escape(label)}</text>'
            )
    return "\n".join([*parts, "</svg>\n"])
