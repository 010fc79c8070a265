"""The Celery worker that draining.py measures. It prints its rate, from its first task to its last."""

import json
import os
import time

from celery import Celery

times = []


def connect(url):
    celery = Celery(broker=url)
    celery.conf.update(task_ignore_result=True, task_acks_late=True, worker_prefetch_multiplier=100)
    return celery


app = connect(os.environ.get("BROKER"))


@app.task(name="handle")
def handle(body, count):
    json.loads(body)["type"]
    times.append(time.perf_counter())
    if len(times) == count:
        os.write(1, b"rate %f\n" % (count / (times[-1] - times[0])))
