"""Comparing what the handlers did with what the vendor was promised."""

from collections import Counter, defaultdict
from dataclasses import dataclass

LIMIT = 3


@dataclass
class Audit:
    acknowledged: int
    unfinished: list  # Neither succeeded nor skipped, by the store's account: each id, and its jobs if it is there.
    missing: list  # Acknowledged, and neither had its effect nor was replaced by a newer event.
    doubled: list
    reordered: list  # The keys whose jobs ran out of order, or at the same time.
    stale: list  # The `latest` keys whose last state is not the newest.
    repeated_steps: list  # Those that were called after an earlier attempt had got past them.
    unwanted_tasks: list  # The events that ran a task which only a failed attempt had deferred.
    most_at_once: int  # Of the handler whose limit is `LIMIT`.
    lost_attempts: int
    reruns: int  # Handler calls in which `once` said no.

    @property
    def passed(self):
        faults = self.unfinished or self.missing or self.doubled or self.reordered or self.stale
        return not (faults or self.repeated_steps or self.unwanted_tasks) and self.most_at_once <= LIMIT


def audit(events, entries, runs, spans, steps):
    """`events` are the acknowledged payloads, each key's in order. The others are as the handlers wrote them.

    Nothing can keep a paused process from going on with an attempt that has been taken over, though `once` stops its
    effect. So the order of effects is judged on every attempt, and the rest on those that kept their lease.
    """
    by_id = {event["id"]: event for event in events}
    lost = {(entry.id, each.number) for entry in entries for each in entry.attempts if each.outcome == "lost"}
    effects = [by_id[id] for id, _, took_effect in runs if took_effect]
    counts = Counter(event["id"] for event in effects)

    sent, done = _by_key(events, "serial"), _by_key(effects, "serial")
    reordered = {key for key in sent if done[key] != sent[key]}

    newest = {key: max(event["version"] for event in line) for key, line in _by_key(events, "latest").items()}
    replaced = {event["id"] for event in events if event["version"] < newest.get(event["key"], 0)}
    live = _by_key([by_id[id] for id, attempt, _ in runs if (id, attempt) not in lost], "latest")
    written = {key: [event["version"] for event in live[key]] for key in newest}
    reordered |= {key for key, versions in written.items() if versions != sorted(versions)}

    times = defaultdict(list)
    for id, attempt, started, ended in spans:
        if (id, attempt) not in lost:
            times[by_id[id]["key"]] += [(started, 1), (ended, -1)]
    most_at_once = _most_at_once(times.pop("limited", []))
    reordered |= {key for key, steps in times.items() if _most_at_once(steps) > 1}

    past = {(id, what[5:]): attempt for id, attempt, what in sorted(steps, reverse=True) if what.startswith("past")}
    calls = [(id, what[5:], attempt) for id, attempt, what in steps if what.startswith("call")]

    jobs = {each.id: each.jobs for each in entries}
    finished = {
        each.id
        for each in entries
        if each.status == "succeeded" or (each.status == "discarded" and each.id in replaced)
    }
    return Audit(
        acknowledged=len(events),
        unfinished=[(id, jobs.get(id)) for id in by_id if id not in finished],
        missing=[id for id in by_id if id not in counts and id not in replaced],
        doubled=[id for id, count in counts.items() if count > 1],
        reordered=sorted(reordered),
        stale=[key for key in newest if written[key][-1:] != [newest[key]]],
        repeated_steps=[(id, name) for id, name, attempt in calls if attempt > past.get((id, name), attempt)],
        unwanted_tasks=[id for id, _, what in steps if what == "unwanted"],
        most_at_once=most_at_once,
        lost_attempts=len(lost),
        reruns=len(runs) - len(effects),
    )


def _by_key(events, type):
    lines = defaultdict(list)
    for event in events:
        if event["type"] == type:
            lines[event["key"]].append(event)
    return lines


def _most_at_once(steps):
    running = most = 0
    for _, step in sorted(steps):
        running += step
        most = max(most, running)
    return most
