"""The package's imports go one way: down the layers, and never round a cycle."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Highest first. A part may import from itself and from the layers below its own.
LAYERS = [
    {"__main__"},
    {"cli", "testing"},
    {"__init__"},
    {"guard"},
    {"dashboard"},
    {"boxes", "sender"},
    {"portal"},
    {"sending", "pages"},
    {"integrations"},
    {"middleware"},
    {"receiving"},
    {"service"},
    {"upgrade"},
    {"joblog"},
    {"jobs", "providers", "catchup"},
    {"hooks", "vault"},
    {"stores", "events", "signatures"},
    {"receipts", "steps"},
    {"concurrency", "transactions", "replies", "privileges", "jsondata"},
    {"errors", "log", "documents"},
]
DEPTHS = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "webhook_guard").rglob("*.py")
}


def is_for_types(branch):
    return ast.unparse(branch.test) == "TYPE_CHECKING"


def imports_of(module):
    """Those inside functions count too, but not those that are only for type checking."""
    names = set()
    source = ast.parse(FILES[module].read_text(encoding="utf-8"))
    source.body = [node for node in source.body if not (isinstance(node, ast.If) and is_for_types(node))]
    for node in ast.walk(source):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            members = [f"{node.module}.{alias.name}" for alias in node.names]
            names |= {member if member in FILES else node.module for member in members}
    return names & FILES.keys()


def part_of(module):
    return "documents" if module.endswith("upgrade.documents") else f"{module}.__init__".split(".")[1]


def test_each_part_imports_only_from_the_layers_below_it():
    assert {part_of(module) for module in FILES} == DEPTHS.keys()
    upward = [
        f"{module} imports {other}"
        for module in FILES
        for other in imports_of(module)
        if part_of(other) != part_of(module) and DEPTHS[part_of(other)] <= DEPTHS[part_of(module)]
    ]
    assert upward == []


def test_no_modules_import_each_other():
    assert len(list(TopologicalSorter({module: imports_of(module) for module in FILES}).static_order())) == len(FILES)
