"""A webhook's receiver on loopback."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer


class Receiver(BaseHTTPRequestHandler):
    """Answers with the server's `statuses` in turn, and then with 200."""

    def do_POST(self):
        self.body, self.time = self.rfile.read(int(self.headers["Content-Length"])), time.time()
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        self.server.requests.append(self)
        self.server.received.append((self.path, json.loads(self.body)))
        self.send_response(status)
        for name, value in {"Location": "/redirected", **self.server.answer_headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def receiving():
    """`received` has each path with its JSON, and `requests` the raw bodies and the headers."""
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.received, server.requests, server.statuses, server.answer_headers = [], [], [], {}
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
