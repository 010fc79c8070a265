"""A subscriber on loopback that records what it is sent and answers as it is told to."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Request(NamedTuple):
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Subscriber(ThreadingHTTPServer):
    """`answer` is a status, (status, headers, body), or a function from the request and its socket to either.

    A function that writes to the socket itself returns None.
    """

    request_queue_size = 256

    def __init__(self, host="127.0.0.1", port=0, tls=None):
        super().__init__((host, port), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.port = self.server_address[1]
        self.url = f"{'https' if tls else 'http'}://{host}:{self.port}/hooks"
        self.answer, self.requests, self.connections = 204, [], 0
        self.released = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    @property
    def ids(self):
        return [request.headers["webhook-id"] for request in self.requests]

    def hang(self, request, socket):
        self.released.wait()
        return 204

    def close(self):
        self.released.set()
        self.shutdown()
        self.server_close()

    def server_bind(self):  # HTTPServer's own would look up the host's name.
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()

    def verify_request(self, request, client_address):
        self.connections += 1
        return True

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):  # The sender hangs up on purpose.
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.path, headers, self.rfile.read(int(headers.get("content-length", 0))))
        self.server.requests.append(request)
        answer = self.server.answer
        answer = answer(request, self.connection) if callable(answer) else answer
        if answer is None:
            self.close_connection = True
            return
        status, headers, body = (answer, {}, b"") if isinstance(answer, int) else answer
        self.send_response_only(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST

    def log_message(self, *arguments):
        pass
