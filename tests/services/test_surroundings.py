"""The service beside real neighbours: a pooler, Java's client, and a slow or stalled link."""

import io
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from sqlalchemy import text

from app.core.errors import NeedsOperator
from app.settings import Settings
from app.storage import bucket
from app.storage.database import Database
from tests.backends import PgBouncer, free_ports, program
from tests.proxies import Link
from tests.servers import SERVE, Process, Server, eventually
from tests.service import LOANS, predict, refusal, running, train

JAVA = """
import java.net.URI;
import java.net.http.*;

class Ask {
    public static void main(String[] given) throws Exception {
        var body = HttpRequest.BodyPublishers.ofString("{\\"rows\\": [[30, 18000]]}");
        var request = HttpRequest.newBuilder(URI.create(given[0])).POST(body).build();
        var client = HttpClient.newHttpClient();
        for (int i = 0; i < 2; i++)
            System.out.println(client.send(request, HttpResponse.BodyHandlers.ofString()).body());
    }
}
"""


def test_javas_default_client_gets_predictions(server, name, tmp_path):
    train(server.client, name)
    (tmp_path / "Ask.java").write_text(JAVA)
    command = [program("java"), "Ask.java", f"{server.url}/api/v1/models/{name}/predict"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).count('ions":["Y"]') == 2


def test_everything_works_through_pgbouncer_in_transaction_mode(postgres, tmp_path):
    with PgBouncer(postgres) as pooler:
        url = postgres.new_database().replace(str(postgres.port), str(pooler.port))
        with running(tmp_path, database_url=url) as client, ThreadPoolExecutor(8) as pool:
            versions = pool.map(lambda _: train(client, "pooled")["version"], range(8))
            assert sorted(versions) == list(range(1, 9))
            reads = pool.map(client.get, ["/models/pooled/versions", "/jobs"] * 100)
            assert {response.status_code for response in reads} == {200}
        with closing(Database(Settings(database_url=url))) as database, database.read() as session:
            left = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND database = "
            left += "(SELECT oid FROM pg_database WHERE datname = current_database())"
            assert session.scalar(text(left)) == 0
            assert session.scalar(text("SHOW idle_in_transaction_session_timeout")) == "0"


def test_pgbouncers_statement_mode_is_refused_by_name_at_the_start(postgres, tmp_path):
    with PgBouncer(postgres, "statement") as pooler:
        url = postgres.new_database().replace(str(postgres.port), str(pooler.port))
        with Process(tmp_path, SERVE, database_url=url) as server:
            assert server.process.wait(60) == 1
    assert "Cannot start: PgBouncer is in statement mode" in server.log.read_text()


@pytest.mark.parametrize(
    "address",
    [
        "postgres@127.0.0.1:{closed},127.0.0.1:{port}/postgres?target_session_attrs=read-write",
        "/postgres?host={folder}&port={port}&user=postgres",
        "postgres@{escaped}:{port}/postgres",
        "postgres:a/b?c+d%40@127.0.0.1:{port}/postgres",
    ],
    ids=["several hosts", "socket as a parameter", "socket as the host", "unescaped password"],
)
def test_libpq_urls_connect(postgres, address):
    folder = str(postgres.folder)
    parts = {"closed": free_ports(1)[0], "folder": folder, "escaped": folder.replace("/", "%2F")}
    url = "postgresql://" + address.format(port=postgres.port, **parts)
    with closing(Database(Settings(database_url=url))) as database, database.read() as session:
        assert session.scalar(text("SHOW application_name")) == "classifyd"


def test_a_stalled_database_holds_up_neither_requests_nor_metrics_nor_shutdown(postgres, tmp_path):
    with Link(postgres.port) as link:
        url = postgres.new_database().replace(str(postgres.port), str(link.port))
        with Server(tmp_path, database_url=url) as server, ThreadPoolExecutor(60) as pool:
            client = server.client
            train(client, "loans")
            predict(client, "loans")
            with link.stopped():
                answers = list(pool.map(client.get, ["/models"] * 60))
                assert set(map(refusal, answers)) == {(503, "database_unavailable")}
                assert "classifyd_database_up 0" in client.get(f"{server.url}/metrics").text
                assert predict(client, "loans")["predictions"] == ["N", "Y"]
            eventually(lambda: client.get("/models").is_success)
            with link.stopped():
                server.process.terminate()
                server.process.wait(60)


def through(link, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{link.port}")


def test_a_stalled_bucket_holds_up_only_what_needs_it(s3, tmp_path, monkeypatch):
    with Link(s3.ports["s3.port"]) as link:
        through(link, monkeypatch)
        with (
            Server(tmp_path, storage_url=s3.new_storage()) as server,
            ThreadPoolExecutor(90) as pool,
        ):
            client = server.client
            train(client, "cold")
            with link.stopped():
                waiting = [
                    pool.submit(client.request, method, f"/models/cold/{route}", json=LOANS)
                    for method, route in [
                        ("POST", "train?wait=0"),
                        ("GET", "export"),
                        ("GET", "schema"),
                    ]
                    * 30
                ]
                eventually(lambda: server.process.num_threads() > 45)
                assert [client.get("/models").status_code for _ in range(20)] == [200] * 20
                assert not any(request.done() for request in waiting)
            assert all(request.result().is_success for request in waiting)


def test_a_transfer_may_take_longer_than_a_stall(s3, monkeypatch):
    content, copy = np.random.default_rng(0).bytes(9 << 20), io.BytesIO()
    monkeypatch.setattr(bucket, "STALL_SECONDS", 2)
    with Link(s3.ports["s3.port"], bytes_a_second=2 << 20) as link:
        through(link, monkeypatch)
        slow = bucket.S3Bucket(s3.new_storage())
        slow.write("large", io.BytesIO(content))
        slow.read("large", copy)
    assert copy.getvalue() == content


def test_a_wrong_key_is_no_outage(s3, tmp_path, monkeypatch):
    url = s3.new_storage()
    with running(tmp_path, storage_url=url, job_slots=0) as client:
        job = client.post("/models/loans/train?wait=0", json=LOANS).json()["id"]
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong" + os.environ["AWS_SECRET_ACCESS_KEY"])
    with running(tmp_path, storage_url=url) as client:
        response = client.post("/models/loans/train", json=LOANS)
        assert refusal(response) == (503, "storage_misconfigured")
        assert "credentials" in response.text
        assert "retry-after" not in response.headers
        assert refusal(client.get(f"/jobs/{job}/result?wait=120")) == (503, "storage_misconfigured")
        assert client.get(f"/jobs/{job}").json()["attempt"] == 1


def test_a_missing_bucket_is_no_missing_file(s3):
    with pytest.raises(NeedsOperator, match="does not exist"):
        bucket.S3Bucket("s3://absent/blobs").read("key", io.BytesIO())
