"""Migrating a released store to today's format. test_released_stores.py covers an app's undisturbed first use."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import count, groupby
from threading import Event

import httpx
import pytest
from click.testing import CliRunner

from tests.servers import Process, free_port, wait_until
from tests.upgrading.checks import (
    assert_all_is_there,
    assert_duplicates_get_their_old_answers,
    assert_waiting_jobs_run_once,
    expected_entries,
    for_releases,
)
from tests.upgrading.copies import PREFIX, dump, replace_document, run_commands
from tests.upgrading.filling import fill, filled_event, waiting_ids
from tests.upgrading.released import FORMAT_1, FORMAT_2, LATER, RELEASES, ROOT, NoHistory
from tests.upgrading.shop import STRIPE, as_request, stripe_request
from webhook_guard.cli import main
from webhook_guard.stores import open_store
from webhook_guard.upgrade import migration

pytestmark = pytest.mark.slow

# The releases whose migration reads every event. That of format 2 reads only tickets.
READ_WHOLE = [FORMAT_1]
FILLED = 5000  # About five steps.
CUSTOMERS, LINED_UP, TICKETS_PER_STEP = ("eve", "fay", "gus"), 120, 10

# Each of these programs is given the store's URL.
WAIT_FOR_THE_OTHERS = """
import sys
from webhook_guard import WebhookGuard
from webhook_guard.cli import main
from webhook_guard.upgrade import migration
from webhook_guard.stores import open_store
url = sys.argv[1]
migration._PAGE, migration._PATIENCE = int(sys.argv[2]), 0.2
print("ready", flush=True)
sys.stdin.read()
"""
WAYS_TO_MIGRATE = (
    "migration.migrate(open_store(url))",
    "main(['migrate', '--store', url])",
    "WebhookGuard(url, worker=False).inbox.counts()",
    "WebhookGuard(url, worker=False).inbox.list()",
)
DIE_HALF_WAY = f"""
import os, signal, sys
from webhook_guard.upgrade.migration import migrate
from webhook_guard.stores import open_store
migrate(open_store(sys.argv[1]), lambda rows_done: rows_done >= {FILLED // 2} and os.kill(os.getpid(), signal.SIGKILL))
"""
DIE_AMONG_THE_TICKETS = f"""
import os, signal, sys
from webhook_guard.upgrade import migration
from webhook_guard.stores import open_store
migration._PAGE, migration._PATIENCE = {TICKETS_PER_STEP}, 0
store = open_store(sys.argv[1])
migration.migrate(store, lambda rows: rows >= {LINED_UP // 2} and os.kill(os.getpid(), signal.SIGKILL))
"""
# This one is also given a release's folder.
MIGRATE_WITH_A_RELEASE = """
import sys
sys.path.insert(0, sys.argv[2])
from webhook_guard.jobs import migration
from webhook_guard.stores import open_store
assert migration.__file__.startswith(sys.argv[2])
migration._PATIENCE = 0
migration.migrate(open_store(sys.argv[1]))
"""


@pytest.fixture
def filled(release):
    """How many events are added in bulk. Only a migration needs many."""
    return FILLED if release in READ_WHOLE else 2


@pytest.fixture
def large_url(release, old_url, filled):
    fill(release, old_url, filled)
    return old_url


@pytest.fixture(scope="session")
def checkouts(tmp_path_factory):
    """For each release, a folder that holds its package."""
    folders = {release: tmp_path_factory.mktemp("release") for release in RELEASES}
    try:
        for release, folder in folders.items():
            release.unpack(folder)
    except NoHistory as missing:
        pytest.skip(str(missing))
    return folders


@pytest.fixture
def old_receiver(release, checkouts, large_url):
    """A client of the released code, which is serving the same store."""
    port = free_port()
    command = [
        sys.executable,
        "-m",
        "tests.upgrading.old_receiver",
        release.format,
        checkouts[release],
        large_url,
        port,
    ]
    with (
        Process(command, port, cwd=ROOT),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client,
    ):
        yield client


@pytest.fixture
def lined_up(old_receiver, monkeypatch):
    """The ids of `serial` events that the release has queued, in order of arrival. Nearly each has a ticket."""
    monkeypatch.setattr(migration, "_PAGE", TICKETS_PER_STEP)
    ids = [serial_id(number) for number in range(LINED_UP)]
    assert {post_to(old_receiver, serial_request(id)) for id in ids} == {200}
    return ids


def serial_id(number):
    """Later ones sort earlier, so that sorting by key does not pass for keeping a line."""
    return f"evt_{CUSTOMERS[number % len(CUSTOMERS)]}_{999_999 - number}"


def serial_request(id):
    payload = {"livemode": True, "data": {"object": {"customer": id.split("_")[1]}}}
    return as_request("/billing", STRIPE.sign(payload, id=id, type="invoice.paid", now=LATER))


def post_to(client, request):
    return client.post(request["path"], content=request["body"], headers=request["headers"]).status_code


def by_customer(ids):
    return {customer: [id for id in ids if id.startswith(f"evt_{customer}_")] for customer in CUSTOMERS}


def ids_of(runs):
    return [run.get("id") or "" for run in runs]


def assert_lines_keep_their_order(shop, ids):
    """A new event of each customer goes behind those that the release queued."""
    new = [f"evt_{customer}_new" for customer in CUSTOMERS]
    assert {shop.post(serial_request(id))["status"] for id in new} == {200}
    shop.guard.drain()
    assert by_customer(ids_of(shop.runs)) == by_customer(ids + new)


def migrate_in_four_processes(url, rows_per_step):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with ExitStack() as stack:
        processes = []
        for way in WAYS_TO_MIGRATE:
            command = [sys.executable, "-c", WAIT_FOR_THE_OTHERS + way, url, str(rows_per_step)]
            processes.append(stack.enter_context(subprocess.Popen(command, cwd=ROOT, **pipes)))
            stack.callback(processes[-1].kill)
        assert [process.stdout.readline() for process in processes] == ["ready\n"] * 4
        for process in processes:
            process.stdin.close()
        for process in processes:
            assert process.wait(120) == 0, process.stdout.read()
    assert run("events", "list", "--store", url).exit_code == 0


def migrate(url, after_step=lambda: None):
    """Return what was reported as progress."""
    reports = []

    def progress(rows_done):
        reports.append(rows_done)
        after_step()

    with closing(open_store(url)) as store:
        migration.migrate(store, progress)
    return reports


def run(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def assert_whole(shop, recorded, filled=FILLED):
    assert_all_is_there(shop, recorded.shown, filled)
    assert_duplicates_do_not_run(shop, recorded, filled)
    assert_waiting_jobs_run_once(shop, recorded, waiting_ids(filled))


def assert_duplicates_do_not_run(shop, recorded, filled):
    for number in range(1, filled, 199):
        assert shop.post(stripe_request(*filled_event(number)))["status"] == 200
    assert_duplicates_get_their_old_answers(shop, recorded)


@for_releases(*READ_WHOLE)
def test_progress_is_reported_in_steps_and_a_second_migration_changes_nothing(large_url, shop, recorded):
    reports = migrate(large_url)
    assert reports == sorted(reports)
    assert reports[0] <= 2000 and reports[-1] >= FILLED
    migrated = dump(large_url)
    assert not any(migrate(large_url))
    assert dump(large_url) == migrated
    assert_whole(shop, recorded)


@for_releases(*READ_WHOLE)
def test_four_processes_migrate_at_once(large_url, shop, recorded):
    migrate_in_four_processes(large_url, 1000)
    assert_whole(shop, recorded)


@for_releases(FORMAT_2)
def test_four_processes_migrate_tickets_at_once(large_url, lined_up, shop, recorded):
    migrate_in_four_processes(large_url, TICKETS_PER_STEP)
    for ledger, entries in expected_entries(shop, recorded.shown):
        assert [shop.show_entry(ledger, entry["ref"]) for entry in entries] == entries
    assert_duplicates_get_their_old_answers(shop, recorded)
    assert_lines_keep_their_order(shop, lined_up)


@for_releases(FORMAT_2)
@pytest.mark.parametrize(
    ("store_url", "resumed_by"),
    [("sqlite", "the app"), ("sqlite", "migrate"), ("postgres", "migrate"), ("redis", "migrate")],
    indirect=["store_url"],
)
def test_a_migration_that_is_killed_among_the_tickets_resumes(large_url, lined_up, shop, resumed_by, monkeypatch):
    monkeypatch.setattr(migration, "_PATIENCE", 0)  # The release is idle.
    killed = subprocess.run([sys.executable, "-c", DIE_AMONG_THE_TICKETS, large_url], cwd=ROOT, timeout=120)
    assert killed.returncode == -signal.SIGKILL
    refused = run("events", "list", "--store", large_url)
    assert refused.exit_code != 0 and "webhook-guard migrate" in refused.stderr
    if resumed_by == "migrate":
        reports = migrate(large_url)
        assert LINED_UP // 2 < reports[0] < reports[-1]  # It did not begin again, and there was more to do.
        migrated = dump(large_url)
        assert migrate(large_url) == [] and dump(large_url) == migrated
    assert_lines_keep_their_order(shop, lined_up)


@for_releases(FORMAT_2)
def test_lines_stay_whole_beside_a_release_that_is_receiving_and_working(large_url, old_receiver, lined_up, shop):
    answers, stop = dict.fromkeys(lined_up, 200), Event()

    def post_as(customer):
        for number in count(LINED_UP + customer, len(CUSTOMERS)):
            answers[serial_id(number)] = status = post_to(old_receiver, serial_request(serial_id(number)))
            if status != 200 or stop.is_set():
                return

    with ThreadPoolExecutor(len(CUSTOMERS)) as pool:
        posting = [pool.submit(post_as, customer) for customer in range(len(CUSTOMERS))]
        try:
            old_receiver.get("/work")
            wait_until(lambda: len(answers) > LINED_UP + 10 and all(by_customer(old_runs(old_receiver)).values()))
            migrate(large_url)
            wait_until(lambda: all(each.done() for each in posting), "the release to be shut out")
        finally:
            stop.set()
        for each in posting:
            each.result()

    refused = [id for id, status in answers.items() if status != 200]
    assert [answers[id] for id in refused] == [503] * len(CUSTOMERS)
    assert {shop.post(serial_request(id))["status"] for id in refused} == {200}  # The vendor sends these again.
    shop.work_off(shop.guard)
    # An attempt that the migration cut off before it was recorded comes again, before the next.
    ran = by_customer(old_runs(old_receiver) + ids_of(shop.runs))
    assert {customer: [id for id, _ in groupby(ids)] for customer, ids in ran.items()} == by_customer(answers)
    assert sum(map(len, ran.values())) <= len(answers) + len(CUSTOMERS)


@for_releases(FORMAT_2)
@pytest.mark.parametrize("store_url", ["redis"], indirect=True)
def test_a_job_that_the_release_stores_before_it_hears_of_the_migration_counts_as_overdue(release, store_url):
    """On Redis it can still write for two seconds."""
    run_commands(store_url, [("SET", f"{PREFIX}version", release.format)])
    with closing(open_store(store_url)) as store:
        assert migration._change_schema(store, release.format, force=True)
        fill(release, store_url, 1)
        migration.migrate(store)
        [job] = store.named("inbox", filled_event(0)[0])
        assert store.earliest("inbox") == job.due


def old_runs(old_receiver):
    return ids_of(old_receiver.get("/runs").json())


@for_releases(*READ_WHOLE)
@pytest.mark.parametrize(
    ("store_url", "resumed_by"),
    [("sqlite", "the app"), ("sqlite", "migrate"), ("postgres", "migrate"), ("redis", "migrate")],
    indirect=["store_url"],
)
def test_a_migration_that_is_killed_half_way_resumes(large_url, shop, recorded, resumed_by):
    killed = subprocess.run([sys.executable, "-c", DIE_HALF_WAY, large_url], cwd=ROOT, timeout=120)
    assert killed.returncode == -signal.SIGKILL
    assert "webhook-guard migrate" in run("events", "list", "--store", large_url).output
    if resumed_by == "migrate":
        assert migrate(large_url)[0] > FILLED // 2  # It did not begin again.
    assert_whole(shop, recorded)


def test_the_release_keeps_receiving_beside_a_migration(large_url, old_receiver, shop, recorded, filled):
    inline, queued, stop = {}, {}, Event()  # The first two hold the status that each event was answered with.

    def post(request):
        return post_to(old_receiver, request)

    def post_queued_events():
        for number in count():
            if stop.is_set():
                return
            queued[f"evt_queued_{number}"] = post(stripe_request(f"evt_queued_{number}", "customer.created"))

    # These come between steps. A handler that is cut off before it can record its success may rightly run twice.
    def post_inline_event_and_duplicate():
        id = f"evt_inline_{len(inline)}"
        inline[id] = post(stripe_request(id, "invoice.paid"))
        assert post(recorded.resends("finished")["finished stripe"]) in (200, 503)

    with ThreadPoolExecutor(1) as pool:
        posting = pool.submit(post_queued_events)
        try:
            post_inline_event_and_duplicate()
            wait_until(lambda: len(queued) >= 5 or posting.done())
            migrate(large_url, post_inline_event_and_duplicate)
            post_inline_event_and_duplicate()
        finally:
            stop.set()
        posting.result()

    answers = inline | queued
    assert answers["evt_inline_0"] == answers["evt_queued_0"] == 200
    assert set(answers.values()) <= {200, 503}
    assert [id for id, status in answers.items() if status == 200 and not shop.guard.inbox.get(id)] == []
    assert_duplicates_do_not_run(shop, recorded, filled)

    # The vendor sends everything again, and either version may be the one that gets it.
    again = [stripe_request(id, "invoice.paid") for id in (*inline, "evt_new")]
    for request in again + [stripe_request(id, "customer.created") for id in queued]:
        assert shop.post(request)["status"] == 200
    for request in again:
        assert post(request) in (200, 503)
    shop.runs += old_receiver.get("/runs").json()
    assert_waiting_jobs_run_once(shop, recorded, [*answers, "evt_new", *waiting_ids(filled)])


@for_releases(FORMAT_1)
@pytest.mark.parametrize("between", RELEASES[1:], ids=str)
def test_a_store_that_a_later_release_has_migrated_opens_whole(old_url, shop, recorded, checkouts, between):
    subprocess.run([sys.executable, "-c", MIGRATE_WITH_A_RELEASE, old_url, checkouts[between]], cwd=ROOT, check=True)
    assert_whole(shop, recorded, filled=0)


def test_other_commands_refuse_an_older_format_and_name_the_one_that_migrates(old_url):
    commands = (
        "events list",
        "events show evt_dead",
        "events replay evt_dead",
        "events prune --older-than 7d",
        "rejections",
        "deliveries list",
        "subscriptions list",
    )
    before = dump(old_url)
    for command in commands:
        result = run(*command.split(), "--store", old_url)
        assert result.exit_code != 0 and "webhook-guard migrate" in result.stderr, command
    assert dump(old_url) == before

    assert run("migrate", "--store", old_url).exit_code == 0
    assert "Zürich" in run("events", "show", "evt_dead", "--store", old_url).stdout


@for_releases(*READ_WHOLE)
@pytest.mark.parametrize("document", ['["damaged-document","cut sho', '{"damaged-document":1}'], ids=["cut", "shape"])
def test_a_damaged_row_is_set_aside_and_reported_and_stops_no_other(
    old_url, shop, recorded, subscriber, caplog, document
):
    shown = recorded.shown
    [event] = [entry["ref"] for entry in shown["inbox"] if entry["id"] == "evt_pending"]
    [delivery] = [entry["ref"] for entry in shown["outbox"] if entry["id"] == "msg_waiting_0"]
    [subscription] = [each["id"] for each in shown["subscriptions"] if each["disabled_reason"] == "unpaid bill"]
    for key in (event, delivery, subscription):
        replace_document(old_url, key, document)

    migrate(old_url)
    assert [key for key in (event, delivery, subscription) if key not in caplog.text] == []
    assert times_stored(old_url, "damaged-document") >= 3

    for ledger, entries in expected_entries(shop, shown):
        sound = [entry for entry in entries if entry["ref"] not in (event, delivery)]
        listed = [each.ref for each in ledger.list(limit=1000) if each.ref not in (event, delivery)]
        assert [shop.show_entry(ledger, ref) for ref in listed] == sound
    assert shop.show_subscriptions() == [each for each in shown["subscriptions"] if each["id"] != subscription]
    shop.work_off(shop.guard)
    assert shop.take_runs() == [each for each in recorded.afterwards["waiting_runs"] if each["id"] != "evt_pending"]
    shop.work_off(shop.sender)
    waiting = [entry["id"] for entry in shown["outbox"] if entry["status"] == "pending" and entry["ref"] != delivery]
    assert sorted(subscriber.ids) == sorted(waiting)


@for_releases(FORMAT_1)
@pytest.mark.parametrize("migrated_by", ["the command", "the sender"])
def test_subscription_urls_are_encrypted_once_a_sender_with_the_key_opens_the_store(old_url, shop, shown, migrated_by):
    assert times_stored(old_url, "url-token") > 0
    if migrated_by == "the command":
        assert run("migrate", "--store", old_url).exit_code == 0
    shop.sender.outbox.counts()
    assert times_stored(old_url, "url-token") == 0
    assert shop.show_subscriptions() == shown["subscriptions"]


@for_releases(FORMAT_1)
def test_an_old_id_with_another_signed_type_runs_and_the_old_events_duplicate_does_not(shop, recorded):
    resends = recorded.resends("pruned", "finished", "waiting")
    old = [each for each in resends.values() if each["name"] in ("paypal", "square")]
    new = [each for name, each in recorded.others.items() if name.endswith("with another type")]
    assert_waiting_jobs_run_once(shop, recorded)
    for request in (*new, *old, *new):
        assert shop.post(request)["status"] == 200
    shop.guard.drain()
    assert sorted((each["type"], each["id"]) for each in shop.runs) == [
        (type, id)
        for type in ("PAYMENT.CAPTURE.REFUNDED", "refund.created")
        for id in ("id-finished", "id-pruned", "id-waiting")
    ]
    keys = [each["idempotency_key"] for each in (*shop.runs, *recorded.afterwards["waiting_runs"])]
    assert len(set(keys)) == len(keys)


def times_stored(url, text):
    """Count the text in all that the store holds. A dump shows SQL's binary values in hex."""
    held = dump(url).lower()
    return held.count(text) + held.count(text.encode().hex())
