import pytest

from app.registry.canary import Canary

KEYS = [b"%d" % n for n in range(20_000)]


def taken(version, share, model="m"):
    canary = Canary(version=version, share=share)
    return {key for key in KEYS if canary.takes(model, key)}


@pytest.mark.parametrize("share", [0.01, 0.1, 0.5])
def test_the_canary_takes_its_share_of_keys_that_count_up(share):
    standard_error = (share * (1 - share) / len(KEYS)) ** 0.5
    assert len(taken(2, share)) / len(KEYS) == pytest.approx(share, abs=4 * standard_error)


def test_the_next_canary_tries_other_callers():
    assert len(taken(2, 0.1) & taken(3, 0.1)) / len(KEYS) == pytest.approx(0.01, abs=0.003)


def test_a_keys_position_is_the_same_in_every_release():
    position = 0x50B011 / 16**6  # printf 'churn 5 alice' | sha256sum
    assert not Canary(version=5, share=position).takes("churn", b"alice")
    assert Canary(version=5, share=position + 1e-7).takes("churn", b"alice")
