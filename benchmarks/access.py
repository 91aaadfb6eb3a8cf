"""What a token and a span cost a prediction: `.venv/bin/python -m benchmarks.access`.

Three servers, on one core, share a model and are each sent one row of 30 numbers at a time. One has
no tracing, one traces 1% of the requests, and one all. Needs Linux, two cores and `wrk`.
"""

import os
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import services
from benchmarks.figures import Figures, show
from benchmarks.load import CLIENT_CORE, Request, Server
from benchmarks.services import ONE, Service
from tests.stand_ins import Collector, Issuer, serving

ROUNDS, SECONDS = 9, 2
KEY, LIMITED_KEY = "a" * 48, "b" * 48
SAMPLING = ["OTEL_TRACES_SAMPLER=parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG=0.01"]


def main() -> None:
    os.sched_setaffinity(0, {CLIENT_CORE})
    with TemporaryDirectory() as scratch, ExitStack() as stack:
        issuer, collector = (stack.enter_context(serving(one)) for one in (Issuer(), Collector()))
        service = services.classifyd(Path(scratch))
        services.ENVIRONMENT.update(
            CLASSIFYD_API_KEYS=f"predict:{KEY},predict/canc*:{LIMITED_KEY}",
            CLASSIFYD_OIDC_ISSUER=issuer.url,
            CLASSIFYD_OIDC_AUDIENCE="classifyd",
            CLASSIFYD_OIDC_ROLES='{"ml": "predict"}',
        )
        plain, sampled, traced = (
            stack.enter_context(_started_by(prefix, service).launch())
            for prefix in ([], [*collector.environment, *SAMPLING], collector.environment)
        )
        key = {"authorization": f"Bearer {KEY}"}
        token = issuer.bearer(exp=2**32)
        cases = {
            "A key": (plain, key),
            "A key for some models": (plain, {"authorization": f"Bearer {LIMITED_KEY}"}),
            "A key, and a header as long as a token": (plain, key | {"x": token["authorization"]}),
            "A token": (plain, token),
            "A key, tracing 1%": (sampled, key),
            "A key, tracing all": (traced, key),
        }
        ratios: Figures = defaultdict(list)
        for _ in range(ROUNDS):
            costs = {
                case: _cost(server, replace(service.requests[ONE], headers=headers))
                for case, (server, headers) in cases.items()
            }
            for case, cost in costs.items():
                ratios[case, "CPU µs"].append(1e6 * cost)
                ratios[case, "To a key"].append(cost / costs["A key"])
        show("A prediction of one row", ratios)


def _started_by(prefix: list[str], service: Service) -> Service:
    return replace(service, command=lambda port: [*prefix, *service.command(port)])


def _cost(server: Server, request: Request) -> float:
    """The server's CPU seconds for each request, with those of its background threads."""
    server.first_answer(request)
    before = sum(server.process.cpu_times()[:2])
    load = server.load(request, SECONDS)
    return (sum(server.process.cpu_times()[:2]) - before) / (load.per_second * SECONDS)


if __name__ == "__main__":
    main()
