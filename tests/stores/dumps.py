"""What a dump of a store would show."""

import sqlite3
from base64 import b64encode
from contextlib import closing

import psycopg
import redis


def everything_in(url):
    """Every value in the store, read with the database's own client."""
    if url.startswith("redis"):
        with redis.Redis.from_url(url.partition("?")[0]) as client:
            read = {b"string": client.get, b"hash": client.hgetall, b"set": client.smembers}
            return repr(
                [
                    (key, read.get(client.type(key), lambda k: client.zrange(k, 0, -1))(key))
                    for key in client.scan_iter()
                ]
            )
    with closing(sqlite3.connect(url[10:]) if url.startswith("sqlite") else psycopg.connect(url)) as db:
        return repr([db.execute(f"SELECT * FROM webhook_guard_{table}").fetchall() for table in ("rows", "bodies")])


def holds(url, text):
    """Replies are stored in base64, where the text has one of three spellings."""
    stored = everything_in(url)
    encoded = [b64encode(b" " * shift + text.encode()).decode()[4:-4] for shift in range(3)]
    return text in stored.lower() or any(len(each) > 8 and each in stored for each in encoded)
