"""The job engine, which runs the inbox's handlers and the outbox's deliveries.

Theory of operation
-------------------

A *record* is an event, or one delivery of a message. It is one row of the store, and its *jobs* are in that row's
document, so its dedupe key and its jobs are written together. `states` has every change that a job can go through.

Most changes are *edits*: functions from a row as it is to the row as it should be. The store writes the result only if
the row is unchanged, and otherwise the edit runs again, so no process ever waits for another's job. Claiming, pruning
and migrating write to the store directly, under the same check.

A row that is due lies in a *lane*, which says whose work it is and which handlers it needs (`lanes`). Order and limits
are *gates*: rows that let some jobs through and give the others numbered tickets (`gates`, `scheduling`).

To run a job, a request or a worker takes a *lease* on it. From then on one `Execution` owns that attempt: it renews the
lease, runs the work, records the outcome and reports a death (`executions`). If a lease runs out, the attempt is
*lost*. That spends no attempt, but jobs that keep being lost are run apart, and one that still is dies.

A handler's finished *steps* are kept with its job (`steps`). A *task* is one more job, which the commit that records a
success adds to the record.

A worker has three parts: `worker` is its loop, `claims` chooses what to lease, and `slots` runs that. The slots are
divided among *shares*, each an endpoint's path parameters or a tenant's subscription (`shares`). What is particular to
the inbox or the outbox is behind `Executor`.

The engine sees its store through `keyring`, which encrypts what `sealing` says is personal.

In each process a guard or a sender has one `Engine`, and these threads:

- The commit thread applies the edits, many in each transaction.
- The heartbeat thread renews leases. It waits for nothing, so a blocked loop or handler keeps its lease.
- A worker lives on an event loop, which alone touches its `Slots`. Its claim thread does its reading and claiming.
- `def` handlers and hooks run in pools of their own, which cannot starve the others. Under WSGI, inline ones use
  the request's thread.

Invariants:

1. A job runs only under a committed lease, and only the lease's token can renew or finish it.
2. Every pending, running or held job has a time at which a worker will look at it, or a ticket at a gate.
3. A job and its gates change in one transaction, so a crash cannot leave a gate shut.
4. A dead job stays due until its death has been reported.
5. Succeeded and discarded are final, unless a user asks to resend a delivery or to rerun a handler.
6. An event is acknowledged only once it is on disk, or its handlers have all finished.
"""
