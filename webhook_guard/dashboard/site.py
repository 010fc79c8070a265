"""From a request to a page: access first, then the route, with every failure turned into a page that explains it."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from webhook_guard.boxes import Box
from webhook_guard.concurrency import Runner
from webhook_guard.dashboard import actions, problems, subscriptions, views
from webhook_guard.dashboard.access import Access
from webhook_guard.errors import ConfigError, NotFound, StoreUnavailable
from webhook_guard.log import logger, printable
from webhook_guard.pages.rendering import Renderer, Visit
from webhook_guard.pages.routing import View, Views, base_of, query_of, refusal
from webhook_guard.receiving.exchange import Exchange
from webhook_guard.receiving.receiver import Receiver
from webhook_guard.receiving.routes import REST, parameters_of
from webhook_guard.replies import Reply
from webhook_guard.sender import Sender
from webhook_guard.service import Service, runtime_of

_CHALLENGE = {"www-authenticate": 'Basic realm="Webhooks", charset="UTF-8"'}


class Dashboard:
    """Serves the pages under one path. `WebhookGuard.dashboard` makes it, and explains the settings."""

    def __init__(
        self,
        path: str,
        receiver: Receiver,
        sender: Service | None = None,
        *,
        password: str | None = None,
        authorize: Callable[[Any], Any] | None = None,
    ) -> None:
        if parameters_of(path):
            raise ConfigError("the dashboard's path cannot hold parameters")
        if not isinstance(sender, Sender | None):
            raise ConfigError(f"sender= takes a Sender, not {type(sender).__name__}")
        if receiver.store is None and sender is None:
            raise ConfigError("the dashboard needs a store, and store=None was given")
        self._access = Access(password, authorize)
        self._path = path
        self._views = Views[Visit]("A proxy must pass on the Host header.")

        boxes: list[Box] = []
        if receiver.store is not None:
            events = Box.of(receiver)
            boxes.append(events)
            self._add_box(events)
            self._views.pages["events/export"] = partial(views.export, events)
            self._views.pages["refused"] = partial(views.refused, events, receiver.log)
            for cure in (problems.backfill, problems.dismiss):
                self._views.actions[f"events/{cure.__name__}"] = partial(cure, events)
        if sender is not None:
            deliveries = Box.of(runtime_of(sender))
            boxes.append(deliveries)
            self._add_box(deliveries)
            self._views.actions["deliveries/resend"] = partial(actions.act_on_one, "resend", deliveries)
            self._views.pages["subscriptions"] = partial(subscriptions.listing, deliveries)
            self._views.pages["subscriptions/show"] = partial(subscriptions.show, deliveries)
            for action in (subscriptions.enable, subscriptions.disable, subscriptions.test):
                self._views.actions[f"subscriptions/{action.__name__}"] = partial(action, sender, deliveries)
        sections = {route: route.capitalize() for route in self._views.pages if "/" not in route}
        self._renderer = Renderer(__package__, "Webhooks", {"": "Overview", **sections})
        self._views.pages[""] = partial(views.overview, boxes)

    async def serve(self, exchange: Exchange, params: Mapping[str, str], runner: Runner) -> Reply:
        """Answer one request."""
        view = await self._choose(exchange, params[REST], runner)
        visit = Visit(self._renderer, base_of(exchange.root, self._path), params[REST], query_of(exchange))
        return await runner.block(_show, view, visit)

    def _add_box(self, box: Box) -> None:
        self._views.pages[box.kind.plural] = partial(views.listing, box)
        self._views.pages[f"{box.kind.plural}/show"] = partial(views.entry, box)
        self._views.pages[f"{box.kind.plural}/body"] = partial(views.body, box)
        self._views.pages[f"{box.kind.plural}/problem"] = partial(problems.show, box)
        for action in actions.BULK:
            self._views.actions[f"{box.kind.plural}/{action}"] = partial(actions.act_on_one, action, box)
            self._views.pages[f"{box.kind.plural}/confirm-{action}"] = partial(actions.confirm, action, box)
            self._views.actions[f"{box.kind.plural}/{action}-all"] = partial(actions.act_on_all, action, box)

    async def _choose(self, exchange: Exchange, route: str, runner: Runner) -> View[Visit]:
        if not self._access.has_password(exchange):
            return refusal(401, "Give the dashboard's password, with any user name.", _CHALLENGE)
        if not await self._access.is_authorized(exchange, runner):
            return refusal(403, "You are not allowed to see this page.")
        return self._views.choose(exchange, route)


def _show(view: View[Visit], visit: Visit) -> Reply:
    try:
        return view(visit)
    except StoreUnavailable as error:
        logger.error("the dashboard cannot reach the store: %s", printable(str(error), 1000))
        why = f"The store cannot be used: {str(error).rstrip('.')}. Check the database, and then try again."
        return visit.error(503, why, {"retry-after": "5"})
    except NotFound as error:
        return visit.error(404, str(error))
    except ConfigError as error:  # A filter that makes no sense.
        return visit.error(400, str(error))
