"""A TCP proxy on loopback that can stall, or carry bytes slowly, as a bad link does."""

import socket
import threading
import time
from contextlib import contextmanager, suppress


class Link:
    """Forwards connections at its own `port` to the given one."""

    def __init__(self, port, bytes_a_second=None):
        self._target, self._rate = port, bytes_a_second
        self._flowing, self._sockets = threading.Event(), []
        self._flowing.set()
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    @contextmanager
    def stopped(self):
        """Connections are accepted and bytes acknowledged, but nothing is passed on."""
        self._flowing.clear()
        try:
            yield
        finally:
            self._flowing.set()

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                far = socket.socket()
                self._sockets += [near, far]
                if far.connect_ex(("127.0.0.1", self._target)):
                    near.close()
                    continue
                for ends in (near, far), (far, near):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 14):
                self._flowing.wait()
                sink.sendall(data)
                time.sleep(len(data) / self._rate if self._rate else 0)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for each in [self._listener, *self._sockets]:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
