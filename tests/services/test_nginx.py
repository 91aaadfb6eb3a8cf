"""The service under a path prefix, behind the manual's own nginx configuration."""

import re
import shutil
import socket
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from tests.servers import Process, Server, eventually
from tests.service import LOANS, ROWS, train

MANUAL = Path(__file__).parents[2] / "docs" / "access.md"
CONFIGURATION = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t;
    scgi_temp_path t;
    server {{ listen 127.0.0.1:{port}; {location} }}
}}
"""
KEY = {"authorization": "Bearer k"}


@pytest.fixture(scope="module")
def upstream(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("upstream"), root_path="/ml", api_keys="train:k") as server:
        server.client.headers.update(KEY)
        train(server.client, "loans")
        yield server


@pytest.fixture(params=["", "/"], ids=["prefix kept", "prefix stripped"])
def public(request, upstream, tmp_path):
    """A client of nginx, which answers nothing outside `/ml/`."""
    nginx = shutil.which("nginx") or "/usr/sbin/nginx"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    location = re.search(r"```nginx\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    location = location.replace("http://127.0.0.1:8000", upstream.url + request.param)
    (tmp_path / "nginx.conf").write_text(CONFIGURATION.format(port=port, location=location))
    command = [nginx, "-p", str(tmp_path), "-c", "nginx.conf", "-e", "stderr"]
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60)

    def answers():
        assert proxy.process.poll() is None, proxy.log.read_text()
        with suppress(httpx.ConnectError):
            return client.get("/ml/health/ready").is_success

    with Process(tmp_path, command) as proxy, client:
        eventually(answers)
        yield client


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
