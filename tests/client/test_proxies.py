"""The client and the environment's proxy variables. The proxy is a stand-in on loopback."""

import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import pytest

from app.core.errors import Unavailable
from app.storage.bucket import S3Bucket
from classifyd import Client, Problem
from classifyd.proxies import find_proxy


@pytest.fixture
def proxy(monkeypatch):
    """Set as HTTP_PROXY. It forwards nothing: it notes each request in `seen`, and answers 403."""

    class Refuser(BaseHTTPRequestHandler):
        def refuse(self):
            listener.seen.append(self.path)
            self.send_error(403)

        do_GET = do_POST = refuse  # noqa: N815

    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with HTTPServer(("127.0.0.1", 0), Refuser) as listener:
        listener.seen, listener.address = [], f"127.0.0.1:{listener.server_port}"
        monkeypatch.setenv("HTTP_PROXY", f"http://ana:hush@{listener.address}")
        threading.Thread(target=listener.serve_forever, args=[0.01], daemon=True).start()
        yield listener
        listener.shutdown()


@pytest.mark.parametrize("no_proxy", ["", "[::1]", "[::1]:8000,10.0.0.0/8, .corp,fe80::/10"])
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_call_to_this_machine_is_not_proxied(server, proxy, monkeypatch, host, no_proxy):
    monkeypatch.setenv("NO_PROXY", no_proxy)
    with Client(server.url.replace("127.0.0.1", host), "key") as client:
        client.models()
    assert proxy.seen == []


@pytest.mark.parametrize(
    ("url", "is_proxied"),
    [
        ("http://[::1]:8000", False),
        ("http://127.8.0.1", False),
        ("http://127.1:8000", False),
        ("http://0.0.0.0:8000", False),
        ("http://ml.LOCALHOST.", False),
        ("http://ml.corp.invalid:8000", False),
        ("http://one.invalid:81", False),
        ("http://[2001:db8::1]:8000", False),
        ("https://other.invalid", False),
        ("http://one.invalid:82", True),
        ("http://localhost.invalid", True),
    ],
)
def test_other_hosts_follow_the_variables(proxy, monkeypatch, url, is_proxied):
    monkeypatch.setenv("NO_PROXY", ".corp.invalid, one.invalid:81,[2001:db8::1]")
    assert (find_proxy(httpx.URL(url)) is not None) == is_proxied


def test_an_error_names_the_proxy_without_its_password(proxy):
    def detail():
        with pytest.raises(Problem) as refused, Client("ml.invalid", retries=0) as client:
            client.models()
        return refused.value.detail

    details = [detail()]
    assert proxy.seen == ["http://ml.invalid/api/v1/models"]
    proxy.shutdown()
    proxy.server_close()
    for each in [*details, detail()]:
        assert f"the proxy http://{proxy.address}" in each
        assert "hush" not in each


def test_the_images_health_check_is_not_proxied(server, proxy):
    dockerfile = (Path(__file__).parents[2] / "Dockerfile").read_text()
    _, *arguments = json.loads(re.search(r"HEALTHCHECK.*?CMD (.*?)\n", dockerfile, re.DOTALL)[1])
    port = str(httpx.URL(server.url).port)
    subprocess.run([sys.executable, *(one.replace("8000", port) for one in arguments)], check=True)
    assert proxy.seen == []


def test_a_bucket_on_this_machine_is_not_proxied(server, proxy, monkeypatch):
    """The server stands for the store, and refuses the request."""
    keys = {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b", "AWS_ENDPOINT_URL": server.url}
    for name, value in keys.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(Unavailable):
        S3Bucket("s3://bucket/prefix").delete("key")
    assert proxy.seen == []
