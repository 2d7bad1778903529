"""Servers on loopback."""

import random
import socket
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import BaseRequestHandler


class Server(ThreadingHTTPServer):
    request_queue_size = 1024


@contextmanager
def serve(respond):
    """`respond(request, nth)` answers the nth request for a path. The server keeps count of requests."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            server.requests[self.path] += 1
            server.times.append(time.monotonic())
            server.clients.add(self.client_address)
            with suppress(ConnectionError):
                respond(self, server.requests[self.path])

        do_HEAD = do_CONNECT = do_GET

        def reply(self, status, body=b"", cut_at=None, **headers):
            self.send_response(status)
            for name, value in ({"Content_Length": len(body)} | headers).items():
                self.send_header(name.replace("_", "-"), str(value))
            self.end_headers()
            self.wfile.write(body[:cut_at] if self.command == "GET" else b"")
            self.close_connection = cut_at is not None

        def log_message(self, *_):
            pass

    with Server(("127.0.0.1", 0), Handler) as server:
        server.requests, server.times, server.clients = Counter(), [], set()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def from_folder(folder):
    def respond(request, _):
        path = folder / request.path.lstrip("/")
        request.reply(200, path.read_bytes()) if path.is_file() else request.reply(404)

    return respond


# Below those that the kernel gives to outgoing connections, one of which could take a port before its server does.
PORTS = iter(random.sample(range(20_000, 32_000), 1000))


def free_port():
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", port := next(PORTS))):
            return port


S3_KEY = "divshift-test"
S3_SECRET = "not-a-real-secret-0123456789"
S3_PORT = free_port()
GBIF_BUCKET = "gbif-open-data-us-east-1"


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while True:
        with suppress(OSError):
            if found := condition():
                return found
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)


@contextmanager
def flaky_proxy(port, drop_after):
    """Passes connections on to a port on loopback, and cuts each after that many bytes of answers."""

    def pump(source, sink, most):
        with suppress(OSError):
            while most > 0 and (data := source.recv(min(most, 1 << 16))):
                sink.sendall(data)
                most -= len(data)
        proxy.drops += most <= 0
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    class Handler(BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as upstream:
                threading.Thread(target=pump, args=(self.request, upstream, 1 << 60), daemon=True).start()
                pump(upstream, self.request, drop_after(proxy.drops))

    with Server(("127.0.0.1", 0), Handler) as proxy:
        proxy.drops, proxy.url = 0, f"http://127.0.0.1:{proxy.server_port}"
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
