"""Whatever dies, every acknowledged event is handled and its `once` effect happens once, in order and in its limit."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import pytest
from celery import Celery
from redis import Redis

from tests import servers
from tests.conftest import installed
from tests.crash.audit import LIMIT
from tests.crash.harness import LEASE, Cluster, kill_and_pause, request
from tests.jobs.rig import PATH, signed
from webhook_guard import WebhookGuard

pytestmark = pytest.mark.slow

EVENTS = 300


@pytest.fixture(params=[servers.Postgres, servers.Redis], ids=["postgres", "redis"])
def database(request):
    """A server of the test's own, since it is restarted."""
    with installed(), request.param() as server:
        yield server


def crash(server):
    return lambda: (server.kill(), server.start())


def check(audit):
    assert (audit.acknowledged, audit.missing, audit.doubled) == (EVENTS, [], [])
    assert not audit.unfinished, f"unfinished: {audit.unfinished}"
    assert (audit.reordered, audit.stale) == ([], [])
    assert (audit.repeated_steps, audit.unwanted_tasks) == ([], [])
    assert 0 < audit.most_at_once <= LIMIT


def test_web_processes_are_killed_and_paused(store_url, tmp_path):
    check(kill_and_pause(store_url, tmp_path, kills=4, pauses=1, events=EVENTS))


def test_the_database_restarts_under_two_web_processes_and_two_workers(database, tmp_path):
    with Cluster(database.fresh_url(), tmp_path, worker="standalone") as cluster:
        cluster.start_web(1)
        workers = [cluster.start_worker() for _ in range(2)]

        def pause_a_worker():
            workers[0].process.send_signal(signal.SIGSTOP)
            time.sleep(1.5 * LEASE)
            workers[0].process.send_signal(signal.SIGCONT)

        check(cluster.run(EVENTS, [crash(database), pause_a_worker, crash(database)]))
        assert [each.process.poll() for each in workers + cluster.web] == [None] * 4


def test_celery_survives_a_restart_a_killed_child_and_repeated_messages(database, redis, tmp_path):
    broker = redis.fresh_url()
    with Cluster(database.fresh_url(), tmp_path, worker="celery", broker=broker) as cluster:
        cluster.start_web(1)
        pid = cluster.start_celery().process.pid

        def kill_a_child():
            for stat in Path("/proc").glob("[0-9]*/stat"):
                with suppress(OSError):
                    if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                        return os.kill(int(stat.parent.name), signal.SIGKILL)

        def repeat_messages():
            with Celery(broker=broker, set_as_current=False) as app:
                for _ in range(20):
                    app.send_task("webhook_guard.inbox")

        check(cluster.run(EVENTS, [crash(database), kill_a_child, repeat_messages]))


def test_celery_finds_a_job_whose_message_was_lost(redis, tmp_path):
    url, broker_url = f"sqlite:///{tmp_path}/store.db", redis.fresh_url()
    inbox = WebhookGuard(url).inbox
    with Cluster(url, tmp_path, worker="celery", broker=broker_url) as cluster, Redis.from_url(broker_url) as broker:
        cluster.start_web(1)
        assert request(cluster.web[0].port, "POST", PATH, *signed("private-id", "background"))
        assert b"private-id" not in servers.wait_until(lambda: broker.rpop("celery"), "a message")
        assert inbox.get("private-id").status == "pending"
        cluster.start_celery()
        servers.wait_until(lambda: inbox.get("private-id").status == "succeeded")
