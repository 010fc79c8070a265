"""The command: run scenarios and save their rows, or do something with the rows that were saved."""

import argparse
import os
import signal
import sys
import time
import traceback
from fnmatch import fnmatch
from importlib import import_module
from pathlib import Path

from benchmarks import report, results
from benchmarks.measuring import settings
from benchmarks.profiling import profiler
from benchmarks.results import SCENARIOS

# In the order of the run, so that one cut short has the rows that matter most.
MODULES = """
    same_job steps catching_up crowded receiving draining ordering sending
    growth strangers tools calls presets large_stores
"""
# What runs when nothing is named: all that has a target, the counts of calls and the presets.
USUAL = """
    same_job lone_event idle steps catch_up encryption crowded
    default_settings.?sgi slow_disk no_store.asgi acknowledgement.sqlite acknowledgement.postgresql
    acknowledgement.redis drain.sqlite drain.postgresql serial.many_keys serial.one_key delivery.one
    python_calls presets
"""
TIME_LIMIT = 600


def parser() -> argparse.ArgumentParser:
    """Return the command's parser."""
    parser = argparse.ArgumentParser("python -m benchmarks", description="Time webhook_guard beside its peers.")
    add = parser.add_argument
    add("names", nargs="*", help="scenarios (drain.sqlite), groups (drain) or patterns (*.redis)")
    add("--all", action="store_true", help="with no names, run every scenario and not just the usual ones")
    add("--missing", action="store_true", help="run only the scenarios that have no saved rows")
    add("--quick", action="store_true", help="one short round at a fiftieth of the size, to see that it works")
    add("--profile", action="store_true", help="sample our side with py-spy, and print where its time goes")
    add("--gil", action="store_true", help="as --profile, but sample only the thread that holds the GIL")
    add("--scale", type=float, default=settings.scale, help="multiplies every count of events, jobs and keys")
    add("--rounds", type=int, default=settings.rounds)
    add("--seconds", type=int, default=settings.seconds, help="of load in each round")
    add("--seed", type=int, default=settings.seed, help="of the events' content")
    add("--results", type=Path, help="the file of saved rows; a scaled or profiled run is saved only if this is given")
    add = parser.add_argument_group("in place of a run").add_argument
    add("--list", action="store_true", help="name the scenarios")
    add("--missed", action="store_true", help="print the saved rows that miss their targets")
    add("--compare", nargs="+", type=Path, metavar="FILE", help="compare with an earlier run's output or page")
    add("--write", action="store_true", help="rewrite the tables and the chart in docs/ from the saved rows")
    return parser


def run(name: str, path: Path | None) -> bool:
    """Run one scenario, print and save its rows, and return whether it finished."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(TIME_LIMIT)
    started, rows = time.monotonic(), []
    try:
        for row in SCENARIOS[name]():
            rows.append(row)
            print(report.line(row.cells()), flush=True)
    except (Exception, KeyboardInterrupt):
        traceback.print_exc()
        return False
    seconds = time.monotonic() - started
    if path:
        results.save(path, name, rows, seconds, settings.seed)
    print(*[profiler.summary()] * profiler.is_on, f"{name} took {seconds:.0f} s", sep="\n", flush=True)
    return True


def run_apart(name: str, path: Path | None) -> bool:
    """Do as `run` in a process of its own, so that no scenario's threads or garbage slow the next."""
    if not (pid := os.fork()):
        os._exit(0 if run(name, path) else 1)
    return os.waitpid(pid, 0)[1] == 0


def chosen(patterns: list[str]) -> list[str]:
    """Return the scenarios that these names, groups or patterns stand for."""
    names = []
    for pattern in patterns:
        found = [name for name in SCENARIOS if fnmatch(name, pattern) or name.startswith(f"{pattern}.")]
        names += found or sys.exit(f"there is no scenario {pattern}; --list names them")
    return list(dict.fromkeys(names))


def main() -> None:
    """Do what the command line asks."""
    options = parser().parse_args(namespace=settings)
    for module in MODULES.split():
        import_module(f"benchmarks.{module}")
    is_run = not (options.list or options.missed or options.compare or options.write)
    usual = USUAL.split() if is_run and not options.all else ["*"]
    names, path = chosen(options.names or usual), options.results or results.SAVED
    saved = results.load(path)
    absent, shown = [name for name in names if name not in saved], {n: saved[n] for n in names if n in saved}
    if options.list:
        return print(*names, sep="\n")
    if options.missed:
        return print(*report.missed(shown), sep="\n")
    if options.compare:
        return print(*report.compare(shown, "\n".join(file.read_text() for file in options.compare)), sep="\n")
    if options.write:
        report.write(saved)
        return print(f"left out, with no saved rows: {' '.join(absent)}" if absent else "written")

    if options.quick:
        settings.rounds, settings.seconds, settings.scale = 1, 1, 0.02
    profiler.is_on, profiler.is_gil_only = options.profile or options.gil, options.gil
    if (settings.scale != 1 or profiler.is_on) and not options.results:
        path = None
    print(f"seed {settings.seed}; rows are {f'saved in {path}' if path else 'not saved'}", flush=True)
    print(*report.HEADING, sep="\n", flush=True)
    names = absent if options.missing else names
    # One scenario runs in this process, where a debugger or cProfile can see it.
    if failed := [name for name in names if not (run if len(names) == 1 else run_apart)(name, path)]:
        sys.exit(f"failed: {' '.join(failed)}")


main()
