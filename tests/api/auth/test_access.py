import socket

import pytest
from fastapi.testclient import TestClient

from tests.service import ROWS, refusal, running

HERE, ELSEWHERE = ("127.0.0.1", 1), ("192.0.2.7", 1)


def caller(client, address):
    """An in-process client that the service takes for one at `address`."""
    return TestClient(client.app, base_url="http://127.0.0.1:8000", client=address)


@pytest.mark.parametrize("address", ["127.0.0.1", "::1", "::ffff:127.0.0.1"])
@pytest.mark.parametrize("host", ["localhost:8000", "LOCALHOST", "127.0.0.1:8000", "[::1]:8000"])
def test_this_machine_is_answered(client, address, host):
    response = caller(client, (address, 1)).get("/api/v1/models", headers={"host": host})
    assert response.status_code == 200


@pytest.mark.parametrize(
    "address", ["192.0.2.7", "2001:db8::7", "192.0.2.7:80", "host.example", ""]
)
def test_another_machine_reaches_only_health(client, address):
    remote = caller(client, (address, 1))
    for path in ("/api/v1/models", "/docs", "/openapi.json", "/nowhere"):
        assert refusal(remote.get(path)) == (403, "remote_client")
    assert "CLASSIFYD_NO_AUTH=1" in remote.get("/docs").text
    assert remote.get("/health/live").status_code == remote.get("/health/ready").status_code == 200


@pytest.mark.parametrize(
    "header",
    ["Via", "Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-IP"],
)
def test_a_proxy_on_this_machine_is_not_local(client, header):
    proxy, headers = caller(client, HERE), {header: "127.0.0.1"}
    listing = proxy.get("/api/v1/models", headers=headers)
    prediction = proxy.post("/api/v1/models/m/predict", json=ROWS, headers=headers)
    assert refusal(listing) == refusal(prediction) == (403, "remote_client")
    assert header.lower() in listing.json()["detail"]
    assert proxy.get("/health/ready", headers=headers).status_code == 200


@pytest.mark.parametrize(("version", "status"), [(b"1.0", b"403"), (b"1.1", b"200")])
def test_http_1_0_is_taken_for_a_proxys(server, version, status):
    with socket.create_connection(("127.0.0.1", server.client.base_url.port)) as connection:
        connection.sendall(b"GET /api/v1/models HTTP/%b\r\nHost: 127.0.0.1\r\n\r\n" % version)
        assert connection.recv(100).split()[1] == status


@pytest.mark.parametrize("host", ["example.com", "localhost.example.com", "testserver", "[", ""])
def test_a_foreign_host_name_is_refused(client, host):
    response = caller(client, HERE).get("/api/v1/models", headers={"host": host})
    assert refusal(response) == (403, "foreign_host")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"sec-fetch-site": "same-site"}, 403),
        ({"origin": "http://127.0.0.1:3000"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://127.0.0.1:8000"}, 404),
        ({"sec-fetch-site": "same-origin", "origin": "https://gateway.example"}, 404),
    ],
)
def test_only_the_services_own_pages_may_write(client, headers, status):
    browser = caller(client, HERE)
    assert browser.delete("/api/v1/models/absent", headers=headers).status_code == status
    assert browser.get("/api/v1/models", headers=headers).status_code == 200


def test_behind_a_gateway_only_cross_site_writes_are_refused(tmp_path):
    with running(tmp_path, no_auth=True) as client:
        remote = caller(client, ELSEWHERE)
        assert (
            remote.get(
                "/api/v1/models", headers={"host": "example.com", "via": "1.1 a"}
            ).status_code
            == 200
        )
        response = remote.delete("/api/v1/models/m", headers={"origin": "https://example.com"})
        assert refusal(response) == (403, "cross_site_request")
