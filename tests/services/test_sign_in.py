"""Tokens from a real provider, node-oidc-provider, and the console behind oauth2-proxy."""

import re
import shlex
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

from tests.backends import free_ports, program
from tests.browser import checked_page, press
from tests.servers import Process, Server, eventually
from tests.service import ROWS, refusal, train

PROJECT = Path(__file__).parents[2]
RESOURCE = "https://classifyd.example"


@pytest.fixture
def addresses():
    """Of the provider and of the proxy."""
    return [f"127.0.0.1:{port}" for port in free_ports(2)]


@contextmanager
def provider(folder, addresses):
    modules = Path(program("oauth2-proxy")).parents[1] / "node_modules"  # .ci/run puts both there.
    command = [
        *("env", f"NODE_PATH={modules}", program("node")),
        Path(__file__).with_name("oidc_provider.cjs"),
        *(addresses[0].partition(":")[2], f"http://{addresses[1]}/oauth2/callback"),
    ]
    with Process(folder, command) as process:
        process.wait_for("listening")
        yield


@pytest.fixture
def service(tmp_path, addresses):
    with Server(
        tmp_path,
        api_keys="admin:k",
        oidc_issuer=f"http://{addresses[0]}",
        oidc_audience=f"console,{RESOURCE}",
        oidc_roles='{"ml": "train", "apps": "predict"}',
    ) as server:
        server.client.headers["authorization"] = "Bearer k"
        train(server.client, "loans")
        yield server


def test_a_program_predicts_through_an_outage_and_a_rotation(tmp_path, addresses, service):
    def bearer(resource=RESOURCE):
        form = {"grant_type": "client_credentials", "resource": resource}
        url, client = f"http://{addresses[0]}/token", ("billing", "secret")
        token = httpx.post(url, data=form, auth=client, trust_env=False).json()["access_token"]
        return {"authorization": f"Bearer {token}"}

    def predict(headers):
        return service.client.post("/models/loans/predict", json=ROWS, headers=headers)

    with provider(tmp_path, addresses):
        first, unused = bearer(), bearer()
        assert predict(first).json()["predictions"] == ["N", "Y"]
        assert refusal(service.client.get("/datasets", headers=first)) == (403, "role_too_low")
        assert refusal(predict(bearer("https://other.example"))) == (401, "invalid_token")
    assert predict(unused).status_code == 200
    with provider(tmp_path, addresses):
        assert predict(bearer()).status_code == 200
        assert refusal(predict(first)) == (401, "invalid_token")


def test_a_person_signs_in_at_the_proxy_and_promotes(tmp_path, addresses, service, browser):
    def answers():
        assert proxy.process.poll() is None, proxy.log.read_text()
        with suppress(httpx.ConnectError):
            return httpx.get(f"http://{addresses[1]}/ping", trust_env=False)

    manual = (PROJECT / "docs/reference/access.md").read_text()
    documented = re.search(r"^oauth2-proxy (.*?)```", manual, re.DOTALL | re.MULTILINE)[1]
    documented = documented.replace("https://login.example.com", f"http://{addresses[0]}")
    documented = documented.replace("http://127.0.0.1:8000", service.url).replace("\\\n", "")
    command = [
        *(program("oauth2-proxy"), *shlex.split(documented), f"--http-address={addresses[1]}"),
        *("--client-secret=secret", f"--cookie-secret={'s' * 32}", "--cookie-secure=false"),
    ]
    train(service.client, "loans")
    with (
        provider(tmp_path, addresses),
        Process(tmp_path, command) as proxy,
        checked_page(browser) as page,
    ):
        eventually(answers)
        page.goto(f"http://{addresses[1]}/console/models/loans?version=1")
        expect(page.get_by_text("ana: train")).to_be_visible()
        press(page, "Promote version 1")
        history = "/models/loans/aliases/production/history"
        (move,) = eventually(lambda: service.client.get(history).json().get("items"))
    assert (move["actor"], move["version"]) == ("ana", 1)
