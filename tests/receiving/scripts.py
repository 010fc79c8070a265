"""Handlers that do as a test says."""

import threading

from tests.receiving.clients import PATIENCE


class Script:
    """Raises or returns each step in turn, then repeats the last."""

    def __init__(self, *steps):
        self.steps, self.events = steps or [None], []

    def __call__(self, event):
        self.events.append(event)
        step = self.steps[min(len(self.events), len(self.steps)) - 1]
        if isinstance(step, BaseException):
            raise step
        return step

    @property
    def attempts(self):
        return [event.attempt for event in self.events]


class Gate(Script):
    """Blocks until it is opened."""

    def __init__(self, *steps):
        super().__init__(*steps)
        self._entered, self._opened = threading.Event(), threading.Event()

    def __call__(self, event):
        self._entered.set()
        assert self._opened.wait(PATIENCE)
        return super().__call__(event)

    def wait_for_a_caller(self):
        assert self._entered.wait(PATIENCE)

    def open(self):
        self._opened.set()


def script(endpoint, *steps, cls=Script, **options):
    return endpoint.on("*", **options)(cls(*steps))


def states(guard, id="evt_1"):
    return [job.state for job in guard.inbox.get(id).jobs]
