"""Templates, links, and the headers that every reply carries."""

from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from http import HTTPStatus
from importlib.resources import files
from typing import Any
from urllib.parse import urlencode, urlsplit

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from webhook_guard.pages import formats
from webhook_guard.replies import Reply


class Renderer:
    """Holds one site's templates and style sheets, which it reads on first use.

    package: where the site's own templates are, beside the shared ones.
    brand, sections: the site's name, and the menu's label for each route.
    css, stylesheet: further styles, as text and as a URL.
    leaves_to: a URL to which a form's answer may send the browser.
    """

    def __init__(
        self,
        package: str,
        brand: str,
        sections: Mapping[str, str],
        *,
        css: str = "",
        stylesheet: str = "",
        leaves_to: str = "",
    ) -> None:
        self._packages = (__package__, package)
        self._globals = {"brand": brand, "sections": sections, "stylesheet": stylesheet}
        self._css, self._stylesheet, self._leaves_to = css, stylesheet, leaves_to

    @cached_property
    def templates(self) -> Environment:
        """The templates, in which every value is escaped and cut to size."""
        templates = Environment(
            loader=ChoiceLoader([PackageLoader(package) for package in reversed(self._packages)]),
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
        templates.globals.update(self._globals, style=Markup(self._style))
        return templates

    @cached_property
    def headers(self) -> dict[str, str]:
        """The headers of every reply."""
        style = b64encode(sha256(self._style.encode()).digest()).decode()
        theirs = f" 'self'{_origin(self._stylesheet)}" if self._stylesheet or self._css else ""
        assets = theirs and f"img-src{theirs} data:; font-src{theirs} data:; "
        return {
            "content-security-policy": (
                f"default-src 'none'; style-src 'sha256-{style}'{theirs}; {assets}"
                f"form-action 'self'{_origin(self._leaves_to)}; frame-ancestors 'none'; base-uri 'none'"
            ),
            "cache-control": "no-store",
            "referrer-policy": "same-origin",  # Under no-referrer, browsers send our own forms with Origin: null.
            "x-content-type-options": "nosniff",
            "x-frame-options": "DENY",
        }

    @cached_property
    def _style(self) -> str:
        sheets = (files(package).joinpath("templates/style.css") for package in self._packages)
        text = "".join(sheet.read_text("utf-8") for sheet in sheets if sheet.is_file()) + self._css
        return text.replace("\r\n", "\n")  # As the browser reads it, and so hashes it.


def _origin(url: str) -> str:
    parts = urlsplit(url)
    return f" {parts.scheme}://{parts.netloc}" if parts.scheme else ""


@dataclass(frozen=True, slots=True)
class Visit:
    """One request, and the ways to answer it."""

    renderer: Renderer
    base: str
    route: str
    query: Mapping[str, str]
    has_menu: bool = field(default=True, kw_only=True)

    def page(self, template: str, status: int = 200, /, **values: Any) -> Reply:
        """Answer with a template."""
        return self._html(status, template, values, {})

    def error(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> Reply:
        """Answer with an error page."""
        values = {
            "title": HTTPStatus(status).phrase,
            "message": message,
            "is_admitted": self.has_menu and status not in (401, 403),
        }
        return self._html(status, "error", values, headers or {})

    def redirect(self, route: str, /, **query: object) -> Reply:
        """Send the browser to another of the site's pages."""
        return self.leave(self._url(route, query))

    def leave(self, url: str, headers: Mapping[str, str] | None = None) -> Reply:
        """Send the browser to any address."""
        return self._reply(303, b"", {"location": url, **(headers or {})})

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
            visit=self,
        )
        return self._reply(status, html, {"content-type": "text/html; charset=utf-8", **headers})

    def _reply(self, status: int, body: bytes | str, headers: Mapping[str, str]) -> Reply:
        return Reply(status, body, headers={**self.renderer.headers, **headers})
