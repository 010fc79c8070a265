"""Fairness: how a worker's slots are shared among groups, and then within each. Nothing here does I/O."""

import heapq
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from webhook_guard.jobs.lanes import GROUP_WIDTH, Lane, Need

# A share that has nothing running may start one job although the slots are full, up to this many in all.
EXTRA_SLOTS = 64
# The last few are for groups that have nothing running, so that one tenant's many subscriptions cannot take them all.
_KEPT_FOR_GROUPS = 8


class Demand(NamedTuple):
    """How many more records a worker can take on."""

    free: int  # Slots. It is negative while extra ones are in use.
    loads: Mapping[str, int]  # How many records each share has, running or claimed.
    ahead: Mapping[str, int]  # How many more each share has earned by being quick, which need no slot yet.
    limits: Mapping[str, int]  # The most that a share may have running, where that is not `limit`.
    limit: int
    may_run_apart: bool  # Whether no job that must run apart is running.

    @property
    def is_full(self) -> bool:
        """Whether not even a quiet group could start a job."""
        return not may_be_extra(self.free, is_group_quiet=True)


def may_be_extra(free: int, is_group_quiet: bool) -> bool:
    """Say whether a share that has nothing running may start a job while only `free` slots are free."""
    return -free < EXTRA_SLOTS - (0 if is_group_quiet else _KEPT_FOR_GROUPS)


def share_out(demand: Demand, lanes: Sequence[Lane]) -> dict[str, int]:
    """Return how many records to claim from each of these lanes, which come longest waiting first."""
    groups: dict[str, dict[str, list[str]]] = {}
    apart = next((lane for lane in lanes if lane.need is Need.RUN_APART), None) if demand.may_run_apart else None
    for lane in (lane for lane in lanes if lane.need is not Need.RUN_APART or lane is apart):
        groups.setdefault(lane.group, {}).setdefault(lane.share, []).append(lane.name)
    loads, group_loads = Counter(demand.loads), Counter[str]()
    for share, load in loads.items():
        group_loads[share[:GROUP_WIDTH]] += load
    rooms = {
        group: {share: max(demand.limits.get(share, demand.limit) - loads[share], 0) for share in shares}
        for group, shares in groups.items()
    }

    given = Counter[str]()
    by_group = _fill(demand.free, group_loads, {group: sum(room.values()) for group, room in rooms.items()})
    for group, amount in by_group.items():
        given += _fill(amount, loads, rooms[group])

    free, busy = demand.free - given.total(), set(group_loads + by_group)
    for quiet_groups_only in (True, False):
        for group, shares in groups.items():
            for share in shares:
                is_quiet = group not in busy
                if not loads[share] + given[share] and is_quiet >= quiet_groups_only and may_be_extra(free, is_quiet):
                    given[share], free = 1, free - 1
                    busy.add(group)

    quotas: dict[str, int] = {}
    for shares in groups.values():
        for share, names in shares.items():
            ahead = demand.ahead.get(share, 0) if loads[share] + given[share] else 0
            each, more = divmod(given[share] + ahead, len(names))
            quotas |= {name: each + (n < more) for n, name in enumerate(names) if each or n < more}
    return quotas | {apart.name: 1} if apart and apart.name in quotas else quotas


def _fill(amount: int, loads: Counter[str], rooms: Mapping[str, int]) -> Counter[str]:
    """Give out `amount`, one at a time to whoever has least and still has room. The earlier wins a tie."""
    given = Counter[str]()
    heap = [(loads[name], order, name) for order, name in enumerate(rooms) if rooms[name] > 0]
    heapq.heapify(heap)
    while heap and amount > 0:
        load, order, name = heapq.heappop(heap)
        step = 1 if heap else min(amount, rooms[name] - given[name])
        given[name], amount = given[name] + step, amount - step
        if given[name] < rooms[name]:
            heapq.heappush(heap, (load + step, order, name))
    return given
