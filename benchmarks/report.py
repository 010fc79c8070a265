"""The tables and the chart in docs/performance.md."""

import re
from html import escape
from pathlib import Path

from benchmarks.results import Result

DOCS = Path(__file__).parent.parent / "docs"
_HEADING = ["| Work | Ours | Peer | Ratio | Target |", "|---|--:|---|--:|---|"]


def line(result: Result) -> str:
    return f"| {' | '.join(result.cells())} |"


def write(groups: dict[str, list[Result]]) -> None:
    presets = groups["presets"]
    results = [result for name, group in groups.items() if name != "presets" for result in group]
    page = (DOCS / "performance.md").read_text()
    for marker, table in (("results", [*_HEADING, *map(line, results)]), ("presets", _preset_table(presets))):
        page = re.sub(f"(?s)(?<=<!-- {marker} -->\n).*?(?=<!-- end -->)", "\n".join(table) + "\n", page, count=1)
    (DOCS / "performance.md").write_text(page)
    charted = [result for result in results if result.unit == "/s" and result.ratio and (result.target or 0) > 1]
    (DOCS / "performance.svg").write_text(_chart(charted))


def _preset_table(results: list[Result]) -> list[str]:
    def cells(result: Result) -> str:
        peer = "" if result.peer is None else result.amount(result.peer) + " **faster**" * (not result.is_met)
        return f"{result.amount(result.ours)} | {peer}"

    pairs = zip(results[::2], results[1::2], strict=True)
    rows = [f"| {small.work.partition(',')[0]} | {cells(small)} | {cells(large)} |" for small, large in pairs]
    return ["| Provider | 1 KB | Its SDK | 200 KB | Its SDK |", "|---|--:|--:|--:|--:|", *rows]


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
