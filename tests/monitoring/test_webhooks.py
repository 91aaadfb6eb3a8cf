"""How a webhook's messages are signed, formatted and retried, and how a failing one shows."""

import base64
import hmac
import json
import time
from email.utils import formatdate

import numpy as np
import pytest
from sqlalchemy import select

from app.core.notices import Notice
from app.monitoring import alert_checks, traffic, webhooks
from app.monitoring.webhook_messages import WebhookMessage, encode, format_of
from app.registry.monitoring import Monitoring
from app.storage.schema import webhook_deliveries
from tests.receivers import receiving
from tests.servers import eventually
from tests.service import ROOT, refusal, running, services, train
from tests.warehouses import ok

X = np.random.default_rng(0).normal(size=(400, 2))
SECRET = f"whsec_{base64.b64encode(bytes(range(24))).decode()}"
MARKUP = "<!channel> <users/all> & [a](https://example.org)"


@pytest.fixture(scope="module")
def receiver():
    with receiving() as server:
        yield server


@pytest.fixture(scope="module")
def service(tmp_path_factory, new_backend, receiver):
    settings = {"webhook_prefixes": receiver.url, "api_keys": "admin:a-secret,train:t-secret"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(traffic, "DRAIN_SECONDS", 0.05)
        patch.setattr(traffic, "FLUSH_SECONDS", 0.05)
        patch.setattr(alert_checks, "POLL_SECONDS", 0.05)
        patch.setattr(webhooks, "FIRST_RETRY_SECONDS", 0.01)
        folder = tmp_path_factory.mktemp("service")
        with running(folder, alert_check_seconds=0.1, **settings, **new_backend()) as client:
            client.headers["authorization"] = "Bearer a-secret"
            yield client


@pytest.fixture
def path(service, receiver, name):
    receiver.received, receiver.requests, receiver.statuses, receiver.answer_headers = (
        [],
        [],
        [],
        {},
    )
    train(service, name, data={"rows": X.tolist(), "labels": (X[:, 0] > 0).tolist()})
    ok(service.put(f"/models/{name}/monitoring", json={"webhook": f"{receiver.url}/wrong"}))
    yield f"/models/{name}/monitoring"
    service.delete(f"/models/{name}")


def fail_to_announce(service, receiver, path, status):
    """Returns the webhook's status once the message of an alert has got this answer."""
    receiver.statuses = [status]
    shifted = {"rows": (X + np.array([0, 2])).tolist()}
    ok(service.post(path.replace("monitoring", "predict"), json=shifted))
    eventually(lambda: ok(service.get(path))["webhook_status"]["failing"])
    return ok(service.get(path))["webhook_status"]


def test_a_message_is_signed_with_a_secret_that_only_an_admin_sees(service, receiver, path):
    secret = ok(service.get(path))["webhook_secret"]
    assert not ok(service.post(f"{path}/test"))["failing"]
    (request,) = receiver.requests
    message_id, timestamp = request.headers["webhook-id"], request.headers["webhook-timestamp"]
    signed = f"{message_id}.{timestamp}.".encode() + request.body
    digest = hmac.digest(base64.b64decode(secret.removeprefix("whsec_")), signed, "sha256")
    assert request.headers["webhook-signature"] == f"v1,{base64.b64encode(digest).decode()}"
    assert abs(int(timestamp) - request.time) < 60
    assert json.loads(request.body).items() >= {"id": message_id, "event": "test"}.items()
    assert secret not in service.get(path, headers={"authorization": "Bearer t-secret"}).text


def test_a_secret_is_kept_chosen_or_renewed(service, path):
    settings = ok(service.get(path))
    assert ok(service.put(path, json=settings)) == settings
    assert ok(service.put(path, json={"webhook_secret": SECRET}))["webhook_secret"] == SECRET
    renewed = ok(service.put(path, json={"webhook_secret": None}))["webhook_secret"]
    assert renewed not in (None, SECRET, settings["webhook_secret"])
    assert refusal(service.put(path, json={"webhook_secret": "short"})) == (422, "invalid_request")
    assert ok(service.put(path, json={"webhook": None}))["webhook_status"] is None
    assert refusal(service.post(f"{path}/test")) == (409, "no_webhook")


def test_a_permanent_refusal_is_not_retried_and_shows_until_it_is_mended(
    service, receiver, path, name
):
    status = fail_to_announce(service, receiver, path, 404)
    assert (status["waiting"], status["error"]) == (0, "The webhook failed: it answered 404.")
    gauge = f'classifyd_webhook_failing{{model="{name}"}}'
    assert f"{gauge} 1.0" in service.get(f"{ROOT}/metrics").text
    assert not ok(service.post(f"{path}/test"))["failing"]
    eventually(lambda: len(receiver.received) == 3)
    assert [body["event"] for _, body in receiver.received] == [
        "alert_started",
        "test",
        "alert_started",
    ]
    assert f"{gauge} 0.0" in service.get(f"{ROOT}/metrics").text


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_obeyed_and_a_corrected_url_is_told_at_once_and_once(
    service, receiver, path, as_date
):
    in_an_hour = time.time() + 3600
    receiver.answer_headers = {
        "Retry-After": formatdate(in_an_hour, usegmt=True) if as_date else "3600"
    }
    assert fail_to_announce(service, receiver, path, 429)["waiting"] == 1
    with services(service).database.read() as connection:
        due_at = connection.scalars(select(webhook_deliveries.c.due_at)).one()
    assert due_at.timestamp() == pytest.approx(in_an_hour, abs=60)

    ok(service.put(path, json={"webhook": f"{receiver.url}/right"}))
    eventually(lambda: ok(service.get(path))["webhook_status"]["attempted_at"])
    time.sleep(0.5)  # Several checks for alerts, none of which may announce it again.
    assert [where for where, _ in receiver.received] == ["/wrong", "/right"]
    assert (
        ok(service.get(path))["webhook_status"].items() >= {"failing": False, "waiting": 0}.items()
    )


def body_for(name, text):
    message = WebhookMessage.of("alert_started", "churn", 2, [Notice(code="x", message=text)])
    return encode(message, Monitoring(webhook_format=name, webhook_secret=SECRET))[0]


def test_each_chat_tool_gets_only_its_own_fields_and_no_markup():
    heading = "Alert for churn, version 2:"
    assert json.loads(body_for("slack", MARKUP)) == {
        "text": f"{heading}\n&lt;!channel&gt; &lt;users/all&gt; &amp; [a](https://example.org)",
        "mrkdwn": False,
    }
    assert json.loads(body_for("google_chat", MARKUP)) == {
        "text": f"{heading}\n‹!channel› ‹users/all› & [a](https://example.org)"
    }
    teams = json.loads(body_for("teams", MARKUP))
    (attachment,) = teams["attachments"]
    assert (teams["type"], attachment["contentType"], attachment["content"]["type"]) == (
        "message",
        "application/vnd.microsoft.card.adaptive",
        "AdaptiveCard",
    )
    runs = [run for block in attachment["content"]["body"] for run in block["inlines"]]
    assert [(run["type"], run["text"]) for run in runs] == [
        ("TextRun", heading),
        ("TextRun", MARKUP),
    ]


@pytest.mark.parametrize("name", ["slack", "google_chat", "teams"])
@pytest.mark.parametrize("letter", ["&", "\x01", "\n", "😀"])
def test_a_long_message_is_cut_to_what_teams_takes(name, letter):
    assert len(body_for(name, letter * 50_000)) < 28_000


@pytest.mark.parametrize(
    ("host", "name"),
    [
        ("hooks.slack.com", "slack"),
        ("chat.googleapis.com", "google_chat"),
        ("prod-1.westus.logic.azure.com:443", "teams"),
        ("not-hooks.slack.com", "json"),
    ],
)
def test_the_host_decides_the_format_unless_one_is_set(host, name):
    assert format_of(Monitoring(webhook=f"https://{host}/x")) == name
    assert format_of(Monitoring(webhook=f"https://{host}/x", webhook_format="json")) == "json"
