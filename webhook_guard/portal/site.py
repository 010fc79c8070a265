"""From a request to a page: the session first, then the route. No failure of ours is described to a customer.

Each address holds a tag for its tenant. So a tab that was opened for one tenant does nothing once its browser has a
session for another.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from urllib.parse import parse_qs, urlsplit

from webhook_guard.concurrency import Runner, SharedPool
from webhook_guard.errors import ConfigError, NotFound, Rejected, StoreUnavailable, positive
from webhook_guard.log import logger, printable
from webhook_guard.pages.rendering import Renderer, Visit
from webhook_guard.pages.routing import View, Views, base_of, query_of
from webhook_guard.portal import deliveries, endpoints, events, forms, words
from webhook_guard.portal.visits import NOT_SIGNED_IN, CustomerVisit, Refusal
from webhook_guard.receiving.exchange import Exchange
from webhook_guard.receiving.routes import REST, parameters_of
from webhook_guard.replies import Reply
from webhook_guard.sending import sessions
from webhook_guard.sending.sessions import Session
from webhook_guard.sending.settings import check_text
from webhook_guard.sending.tenants import Tenant
from webhook_guard.sending.transmitter import Transmitter
from webhook_guard.stores.keys import digest

_COOKIE = "webhook_portal"
_TOKENS = re.compile(rf"(?:^|[;,]\s*){_COOKIE}=([\w-]{{43}})(?![\w-])", re.ASCII)
# A path, or a whole URL. Nothing in it can end a header or a source of the content security policy.
_ADDRESS = re.compile(r"https?://[\w.:\[\]-]+(?:[/?#][!-~]*)?|/(?![/\\])[!-~]*", re.ASCII)
_LARGEST_FORM, _MOST_FIELDS, _FORM_TIMEOUT = 256 * 1024, 1000, 15.0
_SECTIONS = {"endpoints": "Endpoints", "deliveries": "Deliveries", "events": "Events"}
# An example waits for a customer's own server, so each tenant has its own few threads.
_THREADS = SharedPool(8, 256, "portal")
_ENDED = "Your session has ended, or its link has been used. Open this page again from your account."


class Portal:
    """Serves the pages under one path. `Sender.portal` makes it, and explains the settings. Links start with `url`."""

    def __init__(
        self,
        transmitter: Transmitter,
        path: str,
        title: str,
        return_url: str | None,
        max_subscriptions: int,
        public_url: str | None,
        stylesheet: str | None,
    ) -> None:
        if parameters_of(path):
            raise ConfigError("the portal's path cannot hold parameters")
        self._transmitter, self._path = transmitter, path
        self._max_endpoints = positive(max_subscriptions, "max_subscriptions")
        self._return_url = "" if return_url is None else _check_address(return_url, "return_url")
        self.url = base_of("", path) if public_url is None else _check_public_url(public_url, base_of("", path))
        css = stylesheet if isinstance(stylesheet, str) and "{" in stylesheet else ""
        if "</" in css:
            raise ConfigError("a stylesheet's text cannot hold </")
        link = "" if stylesheet is None or css else _check_address(stylesheet, "stylesheet")
        title = check_text(title, "title", 1, 100)
        self._renderer = Renderer(__package__, title, _SECTIONS, css=css, stylesheet=link, leaves_to=self._return_url)
        self._renderer.templates.globals.update(words=words, return_url=self._return_url)
        self._views = Views[CustomerVisit]("Reload it, and try again.")
        self._views.pages |= {
            "": lambda visit: visit.redirect("endpoints"),
            "endpoints": endpoints.listing,
            "endpoints/show": endpoints.show,
            "endpoints/new": forms.new,
            "endpoints/edit": forms.edit,
            "deliveries": deliveries.listing,
            "deliveries/show": deliveries.show,
            "deliveries/retry": deliveries.confirm,
            "events": events.show,
        }
        self._views.actions |= {f"endpoints/{action.__name__}": action for action in endpoints.ACTIONS}
        self._views.actions |= {
            "endpoints/new": forms.add,
            "endpoints/edit": forms.save,
            "deliveries/send": deliveries.send_again,
            "deliveries/retry": deliveries.retry_all,
        }

    async def serve(self, exchange: Exchange, params: Mapping[str, str], runner: Runner) -> Reply:
        """Answer one request."""
        public = urlsplit(self.url)
        base = public.path if public.scheme else base_of(exchange.root, self._path)
        tag, _, route = params[REST].partition("/")
        visit = Visit(self._renderer, base, route, query_of(exchange), has_menu=False)
        try:
            if tag == sessions.ENTRANCE and exchange.method == "GET":
                return await runner.block(self._enter, exchange, visit)
            session = await runner.block(self._session_of, exchange)
            if session is None or tag not in ("", _tag_of(session)):
                return self._turn_away(exchange, visit)
            visit = replace(visit, base=f"{base}/{_tag_of(session)}", has_menu=True)
            view, form = self._views.choose(exchange, route), await _read_form(exchange)
            show = partial(self._show, view, visit, session, form, exchange)
            return await runner.wait(runner.start(show, pool=_THREADS.of(session.tenant)))
        except Refusal as refusal:
            return visit.error(refusal.status, str(refusal))
        except NotFound:
            return visit.error(404, "There is no such endpoint. It may have been deleted.")
        except Exception as error:
            is_outage = isinstance(error, StoreUnavailable)
            logger.error("a page of the portal failed: %s", printable(str(error), 1000), exc_info=not is_outage)
            message = "Something went wrong on our side. Try again in a moment, and check whether your change was made."
            return visit.error(503 if is_outage else 500, message)

    def _enter(self, exchange: Exchange, visit: Visit) -> Reply:
        """Swap a link for a cookie, and leave at once, so that the token does not stay in the address."""
        if not (redeemed := sessions.redeem(self._transmitter.engine().opened(), visit.query.get("token", ""))):
            return self._turn_away(exchange, visit)
        token, session = redeemed
        is_https = (
            exchange.is_https or self.url.startswith("https:") or exchange.headers.get("x-forwarded-proto") == "https"
        )
        cookie = f"{_COOKIE}={token}; Path={visit.base or '/'}; Max-Age={sessions.LASTS}; HttpOnly; SameSite=Lax"
        return visit.leave(f"{visit.base}/{_tag_of(session)}/endpoints", {"set-cookie": cookie + "; Secure" * is_https})

    def _turn_away(self, exchange: Exchange, visit: Visit) -> Reply:
        if exchange.method == "POST":  # The way back may sign the person in again, as if all had gone well.
            return visit.error(403, NOT_SIGNED_IN)
        return visit.leave(self._return_url) if self._return_url else visit.error(403, _ENDED)

    def _session_of(self, exchange: Exchange) -> Session | None:
        tokens = _TOKENS.findall(exchange.headers.get("cookie", ""))
        return sessions.find(self._transmitter.engine().opened(), tokens[0]) if tokens else None

    def _show(
        self, view: View[CustomerVisit], visit: Visit, session: Session, form: dict[str, list[str]], exchange: Exchange
    ) -> Reply:
        signed_in = CustomerVisit(
            visit.renderer,
            visit.base,
            visit.route,
            visit.query,
            transmitter=self._transmitter,
            session=session,
            is_signed_in=lambda: self._session_of(exchange) is not None,
            tenant=Tenant(self._transmitter, session.tenant),
            form=form,
            max_endpoints=self._max_endpoints,
        )
        if exchange.method == "POST":
            signed_in.require_write()
            signed_in.require_session()  # The form may have been slow to arrive.
        return view(signed_in)


def _tag_of(session: Session) -> str:
    return digest(("portal", session.tenant), 8)


async def _read_form(exchange: Exchange) -> dict[str, list[str]]:
    if exchange.method != "POST":
        return {}
    try:
        exchange.check_length(_LARGEST_FORM)
        body = await exchange.read(_LARGEST_FORM, _FORM_TIMEOUT)
        return parse_qs(body.decode(errors="replace"), max_num_fields=_MOST_FIELDS)
    except (Rejected, ValueError) as error:
        status = error.status if isinstance(error, Rejected) else 413
        raise Refusal(status, "The form was too large, or did not arrive whole. Nothing was changed.") from None
    finally:
        exchange.release()


def _check_address(address: object, setting: str) -> str:
    if not isinstance(address, str) or not _ADDRESS.fullmatch(address.strip()):
        raise ConfigError(f"{setting} must be a path that starts with /, or a whole URL, in ASCII")
    return address.strip()


def _check_public_url(url: str, path: str) -> str:
    """An origin alone is followed by the portal's own path."""
    parts = urlsplit(url := _check_address(url, "public_url").rstrip("/"))
    if not parts.scheme or re.search("[?#;]", url):
        raise ConfigError("public_url is the portal's whole URL, as in https://example.com/app/webhooks/portal")
    return url if parts.path else url + path
