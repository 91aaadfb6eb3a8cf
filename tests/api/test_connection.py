import json
import re
import socket

from tests.service import train


def test_small_and_large_answers_arrive_whole_and_in_order_before_a_close(server, name):
    def request(rows, connection):
        body = json.dumps({"rows": [[21, 2000]] * rows})
        head = f"POST /api/v1/models/{name}/predict HTTP/1.1\r\nHost: localhost\r\n"
        return f"{head}Connection: {connection}\r\nContent-Length: {len(body)}\r\n\r\n{body}"

    train(server.client, name)
    sizes, url = [1, 2000, 2, 3], server.client.base_url
    pipelined = "".join(map(request, sizes, ["keep-alive"] * 3 + ["close"]))
    with socket.create_connection((url.host, url.port), 60) as link, link.makefile("rb") as stream:
        link.sendall(pipelined.encode())
        bodies = re.split(rb"(?s)HTTP/1.1 200 OK.*?\r\n\r\n", stream.read())[1:]
    assert [len(json.loads(body)["predictions"]) for body in bodies] == sizes
