import argparse
import sys

from benchmarks import calls, draining, growth, receiving, report, sending
from benchmarks.results import settings
from tests.servers import MissingProgram

GROUPS = {
    group.__name__: group
    for group in (
        *(calls.verify, calls.other_routes, receiving.no_store, receiving.default_settings, receiving.acknowledgement),
        *(draining.drain, sending.delivery, receiving.sizes, receiving.forgeries),
        *(growth.batches, growth.memory, growth.ceilings, growth.large_stores),
        *(calls.kit, calls.start_up, calls.presets),
    )
}

parser = argparse.ArgumentParser("python -m benchmarks", description="Time webhook_guard beside its peers.")
parser.add_argument("groups", nargs="*", metavar="group", help=f"any of: {', '.join(GROUPS)} (default: all)")
parser.add_argument("--rounds", type=int, default=settings.rounds)
parser.add_argument("--seconds", type=int, default=settings.seconds, help="of load in each round")
parser.add_argument("--stored", type=int, default=settings.stored, help="events in a large store")
parser.add_argument("--seed", type=int, default=settings.seed, help="of the events' content")
parser.add_argument("--write", action="store_true", help="put a whole run's results in docs/performance.md")
parser.parse_args(namespace=settings)
if set(settings.groups) - set(GROUPS) or (settings.write and settings.groups):
    parser.error(f"the groups are {', '.join(GROUPS)}; --write runs them all")

print(f"seed {settings.seed}")
results = {}
for name in settings.groups or GROUPS:
    results[name] = []
    try:
        for result in GROUPS[name]():
            results[name].append(result)
            print(report.line(result), flush=True)
    except MissingProgram as missing:
        sys.exit(f"{name}: {missing}")
if settings.write:
    report.write(results)
