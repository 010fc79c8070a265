"""From a path to its site. Near-spellings match too, because frameworks' routers accept them."""

import re
from collections.abc import Mapping

from webhook_guard.errors import ConfigError
from webhook_guard.events import EMPTY
from webhook_guard.receiving.exchange import Site

Match = tuple[Site, Mapping[str, str]]
# The parameter that holds the rest of the path, for a site that owns a whole prefix.
REST = "*"
_PARAMETER = re.compile(r"\{([A-Za-z_]\w*)\}")


class _Node:
    __slots__ = ("children", "names", "owns_prefix", "parameter", "site")

    def __init__(self) -> None:
        self.children: dict[str, _Node] = {}
        self.parameter: _Node | None = None
        self.site: Site | None = None
        self.names: list[str] = []
        self.owns_prefix = False


class Routes:
    """The paths that a guard or a sender answers."""

    def __init__(self) -> None:
        self._root = _Node()
        self._exact: dict[str, Match] = {}

    def add(self, path: str, site: Site, *, owns_prefix: bool = False) -> None:
        """Lead `path` to a site. One that `owns_prefix` gets every path below it too."""
        names = parameters_of(path)
        node = self._root
        for segment in filter(None, path.split("/")):
            if segment.startswith("{"):
                node.parameter = node = node.parameter or _Node()
            else:
                node = node.children.setdefault(segment, _Node())
        if node.site:
            raise ConfigError(f"{path} is already taken")
        node.site, node.names, node.owns_prefix = site, names, owns_prefix
        if not names and not owns_prefix:
            self._exact[path] = site, EMPTY

    def match(self, path: str) -> Match | None:
        """Return a path's site and parameters, or None if it is not the guard's."""
        return self._exact.get(path) or _descend(self._root, path.removesuffix("\n").split("/"), 0, ())


def parameters_of(path: str) -> list[str]:
    """Return the names of a path's parameters, or raise `ConfigError` if it is no valid path."""
    if not isinstance(path, str) or not path.startswith("/") or re.search(r"[?#\s]", path) or not path.isprintable():
        raise ConfigError(f"a path starts with / and holds no query or whitespace, not {path!r}")
    special = [segment for segment in path.split("/") if re.search("[{}<>]", segment)]
    names = [match[1] for segment in special if (match := _PARAMETER.fullmatch(segment))]
    if len(set(names)) != len(special):
        raise ConfigError(f"each parameter is a whole segment with its own name, as in /hooks/{{tenant}}, not {path}")
    return names


def _descend(node: _Node, segments: list[str], start: int, values: tuple[str, ...]) -> Match | None:
    for index in range(start, len(segments)):
        segment = segments[index]
        if not segment:
            continue
        child = node.children.get(segment)
        if not node.parameter and not node.owns_prefix:
            if child is None:
                return None
            node = child
            continue
        found = child and _descend(child, segments, index + 1, values)
        found = found or (node.parameter and _descend(node.parameter, segments, index + 1, (*values, segment)))
        if not found and node.site and node.owns_prefix:
            return node.site, {REST: "/".join(filter(None, segments[index:]))}
        return found or None
    if node.site is None:
        return None
    return node.site, {REST: ""} if node.owns_prefix else dict(zip(node.names, values, strict=True))
