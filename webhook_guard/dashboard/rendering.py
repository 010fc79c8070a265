"""Templates, links, and the headers that every reply carries."""

from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from http import HTTPStatus
from importlib.resources import files
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from webhook_guard.dashboard import formats
from webhook_guard.replies import Reply


class Renderer:
    """Holds the templates and the style sheet, which it reads on first use. `sections` are the menu's routes."""

    def __init__(self, sections: list[str]) -> None:
        self._sections = sections

    @cached_property
    def templates(self) -> Environment:
        """The templates, in which every value is escaped and cut to size."""
        templates = Environment(
            loader=PackageLoader(__package__),
            autoescape=True,
            finalize=formats.line,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        templates.filters.update(
            lines=formats.lines, number=formats.number, duration=formats.duration, json=formats.as_json
        )
        templates.tests.update(run=formats.was_run, cut=formats.is_cut)
        templates.globals.update(style=Markup(self._style), sections=self._sections)
        return templates

    @cached_property
    def headers(self) -> dict[str, str]:
        """The headers of every reply."""
        style = b64encode(sha256(self._style.encode()).digest()).decode()
        return {
            "content-security-policy": (
                f"default-src 'none'; style-src 'sha256-{style}'; form-action 'self'; frame-ancestors 'none'; "
                "base-uri 'none'"
            ),
            "cache-control": "no-store",
            "referrer-policy": "same-origin",  # Under no-referrer, browsers send our own forms with Origin: null.
            "x-content-type-options": "nosniff",
            "x-frame-options": "DENY",
        }

    @cached_property
    def _style(self) -> str:
        return files(__package__).joinpath("templates/style.css").read_text("utf-8")


@dataclass(frozen=True, slots=True)
class Visit:
    """One request, and the ways to answer it."""

    renderer: Renderer
    base: str
    route: str
    query: Mapping[str, str]

    def page(self, template: str, /, **values: Any) -> Reply:
        """Answer with a template."""
        return self._html(200, template, values, {})

    def error(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> Reply:
        """Answer with an error page."""
        values = {"title": HTTPStatus(status).phrase, "message": message, "is_admitted": status not in (401, 403)}
        return self._html(status, "error", values, headers or {})

    def redirect(self, route: str, /, **query: object) -> Reply:
        """Send the browser to another of the dashboard's pages."""
        return self._reply(303, b"", {"location": self._url(route, query)})

    def download(self, body: bytes, name: str) -> Reply:
        """Answer with a file. It never has the sender's own type, which could make it a page of this origin."""
        headers = {"content-type": "application/octet-stream", "content-disposition": f'attachment; filename="{name}"'}
        return self._reply(200, body, headers)

    def _url(self, route: str, query: Mapping[str, object]) -> str:
        given = urlencode({name: value for name, value in query.items() if value not in (None, "")})
        return f"{self.base}/{route}{given and '?'}{given}"

    def _html(self, status: int, template: str, values: Mapping[str, Any], headers: Mapping[str, str]) -> Reply:
        html = self.renderer.templates.get_template(f"{template}.html").render(
            values,
            link=lambda route, **query: escape(self._url(route, query)),
            section=self.route.partition("/")[0],
            query=self.query,
        )
        return self._reply(status, html, {"content-type": "text/html; charset=utf-8", **headers})

    def _reply(self, status: int, body: bytes | str, headers: Mapping[str, str]) -> Reply:
        return Reply(status, body, headers={**self.renderer.headers, **headers})
