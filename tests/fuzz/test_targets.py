import pytest

from tests.fuzz.targets import TARGETS

FINDINGS = {}
"""By target, the inputs on which the fuzzer found a fault."""


@pytest.mark.parametrize("target", TARGETS)
def test_seeds_and_past_findings_get_an_answer_or_a_refusal(target):
    seeds, run = TARGETS[target]()
    for data in [*seeds, *FINDINGS.get(target, [])]:
        run(data)
