import pytest
from pydantic import ValidationError

from app.config.webhook_urls import require_allowed_webhook
from app.core.errors import Forbidden, Invalid
from app.settings import Settings

PREFIXES = "https://hooks.example/team, http://127.0.0.1:9000"


@pytest.mark.parametrize(
    "url",
    [
        "https://hooks.example/team",
        "HTTPS://Hooks.Example:443/team/a%20b?token=x/y",
        "http://127.0.0.1:9000",
        "http://127.0.0.1:9000/anything",
    ],
)
def test_a_url_under_a_prefix_is_allowed_and_none_is_without_prefixes(url):
    require_allowed_webhook(url, PREFIXES)
    with pytest.raises(Forbidden, match="CLASSIFYD_WEBHOOK_PREFIXES"):
        require_allowed_webhook(url, "")


@pytest.mark.parametrize(
    ("url", "error"),
    [
        ("https://hooks.example/team-b", Forbidden),
        ("https://hooks.example.other.example/team", Forbidden),
        ("http://hooks.example/team", Forbidden),
        ("http://127.0.0.1:900", Forbidden),
        ("http://127.0.0.1:90001", Invalid),
        ("http://127.0.0.1:9000@other.example/", Invalid),
        ("https://hooks.example/team/../other", Invalid),
        ("https://hooks.example/team/%2e%2E/other", Invalid),
        ("https://hooks.example/team/..%5cother", Invalid),
        ("https://hooks.example/team/%252e%252e/other", Invalid),
        ("https://hooks.example/team\n", Invalid),
        ("hooks.example/team", Invalid),
        ("", Invalid),
    ],
)
def test_a_url_that_only_resembles_a_prefix_is_refused(url, error):
    with pytest.raises(error):
        require_allowed_webhook(url, PREFIXES)


@pytest.mark.parametrize("prefixes", ["hooks.example", "https://hooks.example/?team=1"])
def test_a_bad_prefix_stops_the_service_from_starting(prefixes):
    with pytest.raises(ValidationError, match="webhook_prefixes"):
        Settings(webhook_prefixes=prefixes)
