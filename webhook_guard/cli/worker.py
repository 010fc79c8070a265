"""`worker`: run guards' and senders' jobs outside the web process."""

import asyncio
import logging
import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager, suppress
from datetime import timedelta
from typing import Any

import click

from webhook_guard.cli import terminal, values
from webhook_guard.cli.check import NO_ENDPOINTS, unclaimed_warnings
from webhook_guard.cli.failures import describe
from webhook_guard.cli.targets import load, services_in
from webhook_guard.concurrency import is_async, run_through_exits
from webhook_guard.errors import WebhookGuardError
from webhook_guard.guard import WebhookGuard
from webhook_guard.log import logger
from webhook_guard.middleware.lifespan import lifespan
from webhook_guard.receiving.receiver import receiver_of
from webhook_guard.service import Service, runtime_of

_LEVELS = ("debug", "info", "warning", "error")


@click.command()
@click.argument("apps", nargs=-1, required=True, metavar="app:guard [app:sender ...]")
@click.option("--drain", is_flag=True, help="Run the jobs that are due now, and exit.")
@click.option("--timeout", type=values.age, metavar="AGE", help="With --drain, start no job after this, as in 50s.")
@click.option("--log-level", type=click.Choice(_LEVELS, case_sensitive=False), default="info", help="By default, info.")
def worker(apps: Sequence[str], drain: bool, timeout: timedelta | None, log_level: str) -> None:
    """Run background jobs, retries and deliveries.

    Name guards, senders, or an app or a factory that has them, as in 'main:create_app()'. Jobs run inside an ASGI
    app's lifespan.

    SIGTERM or Ctrl-C lets the running jobs finish, and exits with 0. A second signal exits at once with 1; another
    worker then takes those jobs when their leases end.
    """
    if timeout is not None and not drain:
        raise click.UsageError("--timeout goes with --drain")
    loaded = {app: load(app) for app in apps}
    services: dict[Service, str] = {}
    for app, found in loaded.items():
        with_store = [each for each in services_in(found, app) if runtime_of(each).store]
        if not with_store:
            raise click.UsageError(f"{app} has store=None, so it has no jobs")
        services |= dict.fromkeys(with_store, app)
    for service in services:
        runtime_of(service).has_worker = False  # Or the app's lifespan would start one, even for --drain.
    _log_to_stderr(log_level.upper())
    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        run_through_exits(loop, loop.create_task(_run(loaded, services, drain, timeout)))


async def _run(loaded: dict[str, Any], services: dict[Service, str], drain: bool, timeout: timedelta | None) -> None:
    stop = asyncio.Event()

    async def serve(service: Service, app: str) -> None:
        name = f"{app} ({runtime_of(service).kind})"
        try:
            async with runtime_of(service).standalone():
                for warning in await asyncio.to_thread(unclaimed_warnings, service):
                    logger.warning("%s: %s", app, warning)
                if drain:
                    attempts = await service.adrain(timeout=timeout)
                    logger.info("%s: %s made", name, terminal.counted(attempts, "attempt"))
                else:
                    logger.info("%s: the worker is starting in process %d", name, os.getpid())
                    service.start()
                    await stop.wait()
                    await service.astop(None)
                    logger.info("%s: the worker has stopped", name)
        except (Exception, SystemExit) as error:
            stop.set()
            cause = error if isinstance(error, WebhookGuardError) else describe(error)
            raise click.ClickException(f"{app}: {cause}") from None

    with _stopped_by_signals(stop, "the jobs that were due" if drain else "the running jobs"):
        async with AsyncExitStack() as stack:
            for app, found in loaded.items():
                if is_async(found):
                    state = await stack.enter_async_context(lifespan(found, app))
                    for service in (each for each, owner in services.items() if owner == app):
                        # No lifespan reaches a mounted app, whose requests get the outer app's state.
                        runtime_of(service).surroundings.state = dict(state)
                        stack.enter_context(runtime_of(service).in_app())
            _require_work(services)  # Only now, since a lifespan may add endpoints.
            # When one fails, the others still finish what they are running.
            results = await asyncio.gather(*(serve(*each) for each in services.items()), return_exceptions=True)
            for error in filter(None, results):
                raise error


def _require_work(services: dict[Service, str]) -> None:
    guards = [each for each in services if isinstance(each, WebhookGuard)]
    idle = [services[guard] for guard in guards if not receiver_of(guard).endpoints]
    if len(idle) == len(services):
        raise click.ClickException(f"{idle[0]}: {NO_ENDPOINTS}")
    for app in idle:
        logger.warning("%s: %s", app, NO_ENDPOINTS)


@contextmanager
def _stopped_by_signals(stop: asyncio.Event, remaining: str) -> Iterator[None]:
    """Set `stop` at a signal. The loop's own handlers would not run while a job blocks the loop."""
    loop, numbers = asyncio.get_running_loop(), (signal.SIGINT, signal.SIGTERM)

    def finish(*_: object) -> None:
        for number in numbers:
            signal.signal(number, force)
        loop.call_soon_threadsafe(stop.set)
        _say(f"Finishing {remaining}; a second signal stops at once.")

    def force(*_: object) -> None:
        _say("Stopped. Unfinished jobs run again when their leases end.")
        os._exit(1)  # An ordinary exit would wait for them.

    previous = {number: signal.signal(number, finish) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _say(text: str) -> None:
    """Print from a signal handler, which may have interrupted a write to `sys.stderr`."""
    with suppress(OSError):
        os.write(2, f"{text}\n".encode())


class _SafeFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        """Escape and indent a record, so that an event which it quotes cannot pass for another record."""
        return terminal.safe_lines(super().format(record), "  ").lstrip()


def _log_to_stderr(level: str) -> None:
    """Log to standard error, unless the app has set up its own handlers."""
    handler = logging.StreamHandler()
    handler.setFormatter(_SafeFormatter("%(asctime)s %(levelname)s %(message)s"))
    if not logger.hasHandlers():
        logging.basicConfig(level=level, handlers=[handler])
    logger.setLevel(level)
