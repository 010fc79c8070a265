"""One way to make a request under either protocol, with no server, and so with nothing tidied up on the way."""

import asyncio
import hmac
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from typing import NamedTuple

from webhook_guard import ASGIMiddleware, WSGIMiddleware, providers

SECRET = "whsec_c2VjcmV0LWZvci10ZXN0cw"
PATIENCE = 30
PASSED_THROUGH = 418


def mac(message, secret=SECRET):
    return hmac.new(secret.encode(), message, "sha256").hexdigest()


def stripe_headers(body, now, secret=SECRET):
    return {"Stripe-Signature": f"t={int(now)},v1={mac(b'%d.%s' % (now, body), secret)}"}


def stripe_body(id="evt_1", type="invoice.paid", **fields):
    return json.dumps({"id": id, "type": type, **fields}).encode()


class Batched(providers.HMAC):
    batch = ""


def post_batch(client, *items):
    body = json.dumps(items).encode()
    return client.request("/h", body, {"X-Signature": mac(body)})


class Response(NamedTuple):
    status: int
    header_list: list
    body: bytes

    @property
    def headers(self):
        return dict(self.header_list)

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def said(self):
        """The status and the guard's word for it."""
        [(field, word)] = self.json.items()
        assert field == ("status" if self.status < 300 else "error")
        return self.status, word


class Client:
    def __init__(self, app, clock):
        self.app, self.clock = app, clock
        self.bytes_read = 0
        self._threads = ThreadPoolExecutor(16)

    def request(self, path, body=b"", headers=(), *, method="POST", query="", scheme="http", root="", length=...):
        """A list as `body` is its chunks, where None breaks the connection. `length=None` sends it chunked."""
        chunks = body if isinstance(body, list) else [body]
        pairs = list(headers.items() if isinstance(headers, dict) else headers)
        length = sum(map(len, filter(None, chunks))) if length is ... else length
        pairs.append(("transfer-encoding", "chunked") if length is None else ("content-length", str(length)))
        pairs = [("host", "app:8000"), *((name.lower(), value) for name, value in pairs)]
        return self._exchange(method, path, query, scheme, root, pairs, chunks)

    def post(self, body, path="/h", *, headers=(), secret=SECRET, **options):
        """Signed as Stripe signs."""
        whole = b"".join(filter(None, body)) if isinstance(body, list) else body
        return self.request(path, body, stripe_headers(whole, self.clock(), secret) | dict(headers), **options)

    def deliver(self, id="evt_1", type="invoice.paid", *, path="/h", **fields):
        return self.post(stripe_body(id, type, **fields), path)

    def meanwhile(self, function, *args, **options):
        return self._threads.submit(function, *args, **options)

    def close(self):
        self._threads.shutdown()


class ASGIClient(Client):
    middleware = ASGIMiddleware

    def __init__(self, app, clock):
        super().__init__(app, clock)
        started = threading.Event()

        async def serve():
            self.loop, self._closing = asyncio.get_running_loop(), asyncio.Event()
            started.set()
            await self._closing.wait()

        self._thread = threading.Thread(target=asyncio.run, args=[serve()], daemon=True)
        self._thread.start()
        started.wait()

    @staticmethod
    async def plain_app(scope, receive, send):
        await send({"type": "http.response.start", "status": PASSED_THROUGH, "headers": []})
        await send({"type": "http.response.body", "body": (await receive()).get("body", b"")})

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result(PATIENCE)

    def close(self):
        super().close()
        self.loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def _exchange(self, method, path, query, scheme, root, headers, chunks):
        scope = http_scope(root + path, headers, method=method, scheme=scheme, root_path=root)
        scope["query_string"] = query.encode("latin-1")
        messages = [
            {"type": "http.disconnect"} if chunk is None else {"type": "http.request", "body": chunk, "more_body": True}
            for chunk in chunks or [b""]
        ]
        messages[-1].pop("more_body", None)
        try:
            return self.run(call(self.app, scope, messages))
        finally:
            self.bytes_read = sum(map(len, filter(None, chunks))) - sum(len(m.get("body", b"")) for m in messages)


def http_scope(path, headers, **fields):
    pairs = headers.items() if isinstance(headers, dict) else headers
    return {
        "type": "http",
        "asgi": {"version": "3.0"},
        "http_version": "1.1",
        "method": "POST",
        "scheme": "http",
        "path": path,
        "query_string": b"",
        "headers": [(name.lower().encode("latin-1"), value.encode("latin-1")) for name, value in pairs],
        **fields,
    }


async def call(app, scope, messages):
    """When `messages` run out, `receive` waits for ever, as on an idle connection."""
    sent = []

    async def receive():
        return messages.pop(0) if messages else await asyncio.Future()

    async def send(message):
        sent.append(message)

    await app(scope, receive, send)
    start, *parts = sent
    assert not parts[-1].get("more_body")
    headers = [(name.decode().lower(), value.decode("latin-1")) for name, value in start["headers"]]
    return Response(start["status"], headers, b"".join(part.get("body", b"") for part in parts))


class WSGIClient(Client):
    middleware = WSGIMiddleware

    @staticmethod
    def plain_app(environ, start_response):
        start_response(f"{PASSED_THROUGH} Teapot", [])
        return [environ["wsgi.input"].read(1 << 20)]

    def _exchange(self, method, path, query, scheme, root, headers, chunks):
        stream = Stream(chunks)
        environ = {
            "REQUEST_METHOD": method,
            "SCRIPT_NAME": root.encode().decode("latin-1"),
            "PATH_INFO": path.encode().decode("latin-1"),
            "QUERY_STRING": query,
            "SERVER_NAME": "app",
            "SERVER_PORT": "8000",
            "SERVER_PROTOCOL": "HTTP/1.1",
            "wsgi.url_scheme": scheme,
            "wsgi.input": stream,
            "wsgi.input_terminated": True,
        }
        for name, value in headers:
            key = ("" if name in ("content-length", "content-type") else "HTTP_") + name.upper().replace("-", "_")
            environ[key] = f"{environ[key]},{value}" if key in environ else value
        try:
            return self.call(environ)
        finally:
            self.bytes_read = stream.count

    def call(self, environ):
        started = []
        response = self.app(environ, lambda status, headers, exc_info=None: started.extend([status, headers]))
        try:
            body = b"".join(response)
        finally:
            getattr(response, "close", tuple)()
        return Response(int(started[0][:3]), [(name.lower(), value) for name, value in started[1]], body)


class Stream:
    """Never reads across the end of a chunk."""

    def __init__(self, chunks):
        self._chunks = [chunk if chunk is None else BytesIO(chunk) for chunk in reversed(chunks)]
        self.count = 0

    def read(self, size):
        while self._chunks:
            if self._chunks[-1] is None:
                raise OSError("the connection broke")
            if data := self._chunks[-1].read(size):
                self.count += len(data)
                return data
            self._chunks.pop()
        return b""

    def readline(self, size):
        raise AssertionError("nothing here reads lines")


CLIENTS = {"asgi": ASGIClient, "wsgi": WSGIClient}
