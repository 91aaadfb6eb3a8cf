import asyncio
import json
from collections import Counter

import httpx
import pytest

from app.serving.batching import ENOUGH_REQUESTS, RequestBatcher
from app.serving.protocols.call import Protocol
from tests.service import train


def recording(steps):
    """A protocol whose call is a name. It fails at the step of that name."""

    def step(kind, call):
        steps.append((kind, call))
        if call == kind:
            raise ValueError(call)
        return call

    return Protocol(lambda call: (step("read", call),), lambda call, _: step("reply", call))


def test_requests_share_each_step_and_fail_alone():
    async def serve():
        batcher, protocol = RequestBatcher(), recording(steps)
        futures = [batcher.submit(protocol, call) for call in ("a", "read", "gone", "reply", "b")]
        futures.pop(2).cancel()
        return await asyncio.gather(*futures, return_exceptions=True)

    steps = []
    outcomes = list(map(repr, asyncio.run(serve())))
    assert outcomes == ["'a'", "ValueError('read')", "ValueError('reply')", "'b'"]
    assert [kind for kind, _ in steps] == ["read"] * 4 + ["reply"] * 3


@pytest.mark.parametrize("arrivals", [1, 10 * ENOUGH_REQUESTS])
def test_the_first_request_waits_neither_for_company_nor_for_a_stream_to_end(arrivals):
    async def serve():
        batcher, protocol = RequestBatcher(), recording([])
        first = batcher.submit(protocol, "first")
        for turn in range(1, 2 * ENOUGH_REQUESTS):
            if turn < arrivals:
                batcher.submit(protocol, "later")
            await asyncio.sleep(0)
            if first.done():
                return turn
        return None

    assert asyncio.run(serve()) == min(arrivals, ENOUGH_REQUESTS - 1)


def test_concurrent_requests_get_the_answers_that_they_get_alone(server, name):
    train(server.client, name)
    bodies = [json.dumps({"rows": [[20 + n, 500 * n if n % 5 else "x"]]}) for n in range(40)]
    url = f"{server.url}/api/v1/models/{name}/predict"

    async def together():
        async with httpx.AsyncClient(trust_env=False, timeout=60) as client:
            return await asyncio.gather(*(client.post(url, content=body) for body in bodies))

    alone = [server.client.post(url, content=body) for body in bodies]
    assert Counter(each.status_code for each in alone) == {200: 32, 422: 8}
    assert [each.text for each in asyncio.run(together())] == [each.text for each in alone]
