"""The service under a path prefix and TLS, behind the manual's own nginx configuration."""

import re
import shutil
import ssl
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from tests.backends import free_ports, program
from tests.servers import Process, Server, eventually
from tests.service import LOANS, ROWS, train

MANUAL = Path(__file__).parents[2] / "docs/reference/access.md"
CONFIGURATION = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t;
    scgi_temp_path t;
    ssl_certificate cert.pem; ssl_certificate_key key.pem;
    server {{ listen 127.0.0.1:{plain}; listen 127.0.0.1:{tls} ssl; {location} }}
}}
"""
KEY = {"authorization": "Bearer k"}


@pytest.fixture(scope="module")
def upstream(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("upstream"), root_path="/ml", api_keys="train:k") as server:
        server.client.headers.update(KEY)
        train(server.client, "loans")
        yield server


@contextmanager
def nginx(folder, target):
    """Gives a client of its plain port and one of its TLS port. It answers only under `/ml/`."""
    certify = [
        *(program("openssl"), "req", "-x509", "-newkey", "ed25519", "-nodes", "-days", "1"),
        *("-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"),
        *("-keyout", "key.pem", "-out", "cert.pem"),
    ]
    subprocess.run(certify, cwd=folder, check=True, capture_output=True)
    plain_port, tls_port = free_ports(2)
    location = re.search(r"```nginx\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    location = location.replace("http://127.0.0.1:8000", target)
    configuration = CONFIGURATION.format(plain=plain_port, tls=tls_port, location=location)
    (folder / "nginx.conf").write_text(configuration)
    binary = shutil.which("nginx") or "/usr/sbin/nginx"
    trust = ssl.create_default_context(cafile=folder / "cert.pem")
    plain, tls = (
        httpx.Client(base_url=url, verify=trust, trust_env=False, timeout=60)
        for url in (f"http://127.0.0.1:{plain_port}", f"https://127.0.0.1:{tls_port}")
    )

    def answers():
        assert proxy.process.poll() is None, proxy.log.read_text()
        with suppress(httpx.ConnectError):
            return plain.get("/ml/health/ready").is_success

    command = [binary, "-p", str(folder), "-c", "nginx.conf", "-e", "stderr"]
    with Process(folder, command) as proxy, plain, tls:
        eventually(answers)
        yield plain, tls


@pytest.fixture(params=["", "/"], ids=["prefix kept", "prefix stripped"])
def public(request, upstream, tmp_path):
    with nginx(tmp_path, upstream.url + request.param) as (plain, _):
        yield plain


def fetch_what_it_loads(client, page):
    """Gives the page's OpenAPI document."""
    assets = re.findall(r'(?:href|src)="([^"]+)"', page.text)
    assert [client.get(asset).status_code for asset in assets] == [200] * 3
    return client.get(re.search(r"url: '([^']+)'", page.text)[1]).json()


def test_the_docs_page_loads_and_points_under_the_prefix(public):
    page = public.get("/ml/docs")
    assert fetch_what_it_loads(public, page)["servers"] == [{"url": "/ml"}]


def test_a_browser_logs_in_and_tries_a_models_page(public):
    public.headers["origin"] = str(public.base_url)
    form = public.get("/ml/api/v1/models/loans/docs", headers={"accept": "text/html"}).text
    action, next_path = re.findall(r'(?:action|value)="([^"]+)"', form)
    page = public.post(action, data={"key": "k", "next": next_path}, follow_redirects=True)
    document = fetch_what_it_loads(public, page)
    url = document["servers"][0]["url"] + next(iter(document["paths"]))
    assert public.post(url, json=ROWS).json()["predictions"] == ["N", "Y"]
    assert [cookie.path for cookie in public.cookies.jar] == ["/ml"]


def test_a_jobs_location_can_be_followed(public):
    public.headers.update(KEY)
    accepted = public.post("/ml/api/v1/models/other/train?wait=0", json=LOANS)
    result = public.get(f"{accepted.headers['location']}/result?wait=60")
    assert public.get(result.headers["location"]).json()["model"] == "other"


def test_kserve_answers_under_the_prefix(public):
    path, body = "/ml/v1/models/loans:predict", {"instances": ROWS["rows"]}
    assert list(public.post(path, json=body).json()) == ["error"]
    response = public.post(path, json=body, headers=KEY)
    assert response.json()["predictions"] == ["N", "Y"]
    assert re.fullmatch("[0-9a-f]{32}", response.headers["x-request-id"])


def test_behind_tls_the_cookie_is_secure_and_never_travels_in_the_clear(upstream, tmp_path):
    path = "/ml/api/v1/models/loans/predict"
    with nginx(tmp_path, upstream.url) as (plain, tls):
        assert "Secure" not in plain.post("/ml/login", data={"key": "k"}).headers["set-cookie"]
        tls.headers["origin"] = str(tls.base_url)
        entered = tls.post("/ml/login", data={"key": "k"})
        flags = set(entered.headers["set-cookie"].lower().split("; "))
        assert flags >= {"secure", "httponly", "samesite=strict", "path=/ml"}
        assert entered.next_request.url == tls.base_url.join("/ml/")
        assert tls.post(path, json=ROWS).json()["predictions"] == ["N", "Y"]

        plain.cookies = tls.cookies
        unencrypted = plain.post(path, json=ROWS)
        assert ("cookie" in unencrypted.request.headers, unencrypted.status_code) == (False, 401)

        left = tls.post("/ml/logout")
        assert (left.next_request.url, len(tls.cookies)) == (tls.base_url.join("/ml/login"), 0)
        copy = {"cookie": left.request.headers["cookie"]}
        assert tls.post(path, json=ROWS, headers=copy).status_code == 401
