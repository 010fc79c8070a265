"""Deleting all of a tenant. All of this blocks.

A `send` in an open transaction may commit its deliveries afterwards. So a deletion leaves a trace, which holds only a
hash of the tenant's name and a time. A worker that meets a delivery with no subscription looks for that.
"""

import time
from collections.abc import Iterable
from functools import partial

from webhook_guard.joblog import alerts
from webhook_guard.joblog.selections import PAGE, pages_of, spellings
from webhook_guard.jobs.engine import Engine
from webhook_guard.jobs.executions import FRESH_FOR
from webhook_guard.jobs.records import OUTBOX, STATUSES, Record, tenant_column
from webhook_guard.jobs.scheduling import save
from webhook_guard.jobs.states import DISCARDED, RUNNING
from webhook_guard.sending import egress, expiring, subscriptions
from webhook_guard.stores import Query, Row
from webhook_guard.stores.edits import Edit, Rows, update

# A `send` that found the subscriptions just before they went has given its deliveries their time by then.
_MARGIN = 60.0


def delete_tenant(engine: Engine, tenant: str, traced_for: float) -> None:
    """Delete a tenant's subscriptions, deliveries and all else. If this is cut off, it can be called again."""
    column, now = tenant_column(tenant), engine.now()
    expiring.end(engine, tenant)  # First, so that the portal adds nothing meanwhile.
    trace = expiring.new_row("deleted", column, None, now + traced_for, now + _MARGIN)
    engine.commit([update(trace.key, None, lambda row: trace)]).result()
    for row in engine.store.named(subscriptions.KIND, subscriptions.label_of(tenant)):
        engine.commit(
            [Edit(row.key, partial(_delete, row.key), row, [row.key]), egress.note_passage(row.key, False)]
        ).result()
    if _delete_deliveries(engine, column, now + _MARGIN):
        time.sleep(FRESH_FOR)  # By then a delivery that had its lease has started, or has seen that it is gone.
    expiring.end(engine, tenant)
    alerts.forget(engine, lambda facts: facts["tenant"] == tenant)


def delete_latecomers(engine: Engine, orphans: Iterable[Row]) -> None:
    """Delete what has come for deleted tenants, given some deliveries that have no subscription."""
    for column in {row.tenant for row in orphans if row.tenant}:
        if before := expiring.read(engine, "deleted", column, float):
            _delete_deliveries(engine, column, before)


def _delete_deliveries(engine: Engine, column: str, before: float) -> bool:
    """Return whether any was running. Those of a new subscription are spared, since a tenant may come back."""
    query = Query(OUTBOX, spellings(STATUSES), tenant=column, before=(before, ""), limit=PAGE)
    was_running, look_again = False, True
    while look_again:  # One that changes its status between two reads is passed over.
        look_again = False
        for rows in pages_of(engine.store, query):
            living = {row.key for row in engine.store.get(list({row.queue for row in rows}))}
            records = [Record.read(row) for row in rows if row.queue not in living]
            if edits := [Edit(each.row.key, partial(_remove, each.row.key), each.row, each.gates) for each in records]:
                was_running, look_again = any(engine.commit(edits).result()) or was_running, True
    return was_running


def _remove(key: str, rows: Rows) -> bool:
    if not (row := rows.get(key)):
        return False
    record = Record.read(row)
    was_running = any(job.state is RUNNING for job in record.jobs)
    for job in record.jobs:
        job.state = DISCARDED
    save(rows, record)  # So that it leaves its gates.
    rows.delete(key)
    return was_running


def _delete(key: str, rows: Rows) -> None:
    rows.delete(key)
