import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class Api(ThreadingHTTPServer):
    """A loopback API that answers a text with its capitals, and fails as it is told to."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock = threading.Lock()
        self.requests = []  # (time, text, seed)
        self.in_flight = self.most_in_flight = self.refused = 0
        self.seconds = 0.0
        self.room = 1000  # More requests at once get a 429.
        self.gate = None  # A barrier that requests wait at.
        self.failures = []  # (status, headers) for the next requests.


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        api, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with api.lock:
            api.requests.append((time.monotonic(), body["text"], body["seed"]))
            status, headers = api.failures.pop(0) if api.failures else (200, {})
            if api.in_flight >= api.room:
                status, api.refused = 429, api.refused + 1
            api.in_flight += status == 200
            api.most_in_flight = max(api.most_in_flight, api.in_flight)
        if status == 200:
            if api.gate:
                api.gate.wait(60)
            time.sleep(api.seconds)
            with api.lock:
                api.in_flight -= 1
        if status == "hang up":
            self.close_connection = True
            return
        reply = body["text"].upper().encode()
        self.send_response(status)
        for name, value in (
            headers | {"Content-Length": len(reply), "Set-Cookie": f"t={time.time()}"}
        ).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Api() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def words():
    return [{"input": f"word {n}", "reference": f"WORD {n}"} for n in range(12)]
