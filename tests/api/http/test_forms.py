import json
import socket
from pathlib import Path

import httpx
import pytest

from tests.servers import eventually
from tests.service import refusal
from tests.uploads import created, upload

ODD = "Prices\nnet^day^zip\n1.234^03/04/2025^10\n-9^05/06/2025^20\né^07/08/2025^30\n"
OPTIONS = {
    "delimiter": "^",
    "decimal": ",",
    "header_row": 2,
    "date_format": "%d/%m/%Y",
    "missing_values": ["-9", "é"],
    "encoding": "cp1252",
    "types": {"zip": "categorical"},
}
AS_FIELDS = OPTIONS | {"types": json.dumps(OPTIONS["types"])}


@pytest.mark.parametrize(
    "fields",
    [
        AS_FIELDS,
        AS_FIELDS | {"missing_values": "-9, é", "sheet": "", "spec": ""},
        AS_FIELDS | {"missing_values": '["-9", "é"]'},
        {"spec": json.dumps(OPTIONS)},
        AS_FIELDS | {"spec": json.dumps(OPTIONS)},
    ],
)
def test_read_options_are_fields_or_part_of_the_spec(client, fields):
    net, day, code = created(upload(client, "/datasets", ODD.encode("cp1252"), **fields))["columns"]
    assert (net["maximum"], net["missing"]) == (1234, 2)
    assert (day["minimum"], code["type"]) == ("2025-04-03", "categorical")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"delimeter": ";"}, "'delimeter' is unknown"),
        ({"spec": '{"delimeter": ";"}'}, "delimeter"),
        ({"spec": "{"}, "takes JSON"),
        ({"spec": "[]"}, "must be a JSON object"),
        ({"spec": '{"types": ' + "[" * 500 + "]" * 500 + "}"}, "nested"),
        ({"header_row": "first"}, "header_row"),
        ({"decimal": [".", ","]}, "twice"),
        ({"decimal": ".", "spec": '{"decimal": ","}'}, "another value"),
        ({"encoding": "klingon"}, "no encoding"),
        ({"sheet": b"\xff"}, "not UTF-8"),
        ({"sheet": "x" * 5_000_000}, "over 4,194,304 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_field_is_refused_by_name(client, fields, cause):
    response = upload(client, "/datasets", "a,b\n1,2\n", **fields)
    assert refusal(response) == (422, "invalid_request")
    assert cause in response.json()["detail"]


@pytest.mark.parametrize(
    "body",
    [{"content": b"a,b\n1,2\n"}, {"files": {"file": (None, "a.csv")}}, {"files": {"spec": b"{}"}}],
)
def test_a_request_with_no_file_is_told_how_to_send_one(client, body):
    response = client.post("/datasets", **body)
    assert refusal(response) == (422, "invalid_request")
    assert "-F file=@PATH" in response.text


def test_a_second_file_is_not_silently_dropped(client):
    response = client.post("/datasets", files=[("file", b"a\n1\n"), ("file", b"a\n2\n")])
    assert "two files" in response.json()["detail"]


def test_a_truncated_form_is_refused(client):
    whole = httpx.Request("POST", "/", files={"file": b"a,b\n" + b"1,2\n" * 100})
    headers = {"content-type": whole.headers["content-type"]}
    response = client.post("/datasets", content=whole.read()[:-200], headers=headers)
    assert "ends early" in response.json()["detail"]


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="needs /proc to see open files")
def test_an_abandoned_upload_leaves_nothing_behind(server):
    def scratch_files():
        links = (str(fd.resolve()) for fd in Path(f"/proc/{server.process.pid}/fd").iterdir())
        return [link for link in links if "classifyd-data" in link and "(deleted)" in link]

    jobs = server.client.get("/jobs").json()
    with socket.create_connection(("127.0.0.1", httpx.URL(server.url).port)) as connection:
        connection.sendall(
            b"POST /api/v1/datasets HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000000\r\n"
            b"Content-Type: multipart/form-data; boundary=x\r\n\r\n"
            b'--x\r\nContent-Disposition: form-data; name="file"; filename="a.csv"\r\n\r\n'
            + b"1,2\n"
            * 500_000
        )
        eventually(scratch_files)
    eventually(lambda: not scratch_files())
    assert server.client.get("/jobs").json() == jobs
    assert "Traceback" not in server.log.read_text()
