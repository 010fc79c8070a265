"""How a job's finished steps are stored.

The latest are in the job itself, so that a step is one small write. When those fill a page they move to a row of their
own, so that a step costs the same however many came before it.
"""

from collections.abc import Iterable

from msgspec import json

from webhook_guard.jobs.states import FinishedStep, Job
from webhook_guard.stores import Row, Store
from webhook_guard.stores.edits import Rows
from webhook_guard.stores.keys import token

KIND = "steps"
# The key of every page starts with this.
PREFIX = f"{KIND}:"
_PAGE_SIZE = 4096
_OVERHEAD = 30

_decode = json.Decoder(list[FinishedStep]).decode


def add(name: str, result: str, rows: Rows, job: Job) -> None:
    """Give a job one more finished step, unless a commit that seemed to fail has done so."""
    if any(each.name == name for each in job.steps):
        return
    if sum(len(each.name) + len(each.result) + _OVERHEAD for each in job.steps) > _PAGE_SIZE:
        stem, count = job.step_pages or (PREFIX + token(), 0)
        rows.get(key := f"{stem}:{count}")  # Asking for it makes the page and the job one transaction.
        rows.put(Row(key, KIND, rows.now).changed(KIND, json.encode(job.steps).decode()))
        job.steps, job.step_pages = (), (stem, count + 1)
    job.steps, job.losses = (*job.steps, FinishedStep(name, result, rows.now)), 0


def read(store: Store, job: Job) -> list[FinishedStep]:
    """Return all of a job's finished steps, oldest first, or none if it is sealed. This may block."""
    keys = [] if job.sealed else page_keys([job])
    pages = {row.key: _decode(row.doc) for row in store.get(keys)} if keys else {}
    return [*(step for key in keys for step in pages.get(key, ())), *job.steps]


def drop(rows: Rows, job: Job) -> None:
    """Forget a job's steps."""
    rows.preload(keys := page_keys([job]))
    for key in keys:
        rows.delete(key)
    job.steps, job.step_pages = (), None


def page_keys(jobs: Iterable[Job]) -> list[str]:
    """Return the keys of the rows that hold these jobs' earlier steps."""
    pages = (job.step_pages for job in jobs if job.step_pages)
    return [f"{stem}:{number}" for stem, count in pages for number in range(count)]
