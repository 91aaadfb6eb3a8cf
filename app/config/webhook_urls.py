"""Webhook URLs, and whether the operator lets the service post to them."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath
from urllib.parse import unquote

from app.core.errors import Forbidden, Invalid
from app.core.values import quoted

# Narrower than the standard, so that no two parsers can disagree about the host or the path.
_URL = re.compile(
    r"(?P<scheme>https?)://(?P<host>[a-z0-9_.-]+|\[[0-9a-f:]+\])(?::(?P<port>[0-9]{1,5}))?"
    r"(?P<path>/[\w.~!$&'()*+,=:@%/-]*)?(?P<query>\?[\w.~!$&'()*+,;=:@%/?-]*)?",
    re.ASCII | re.IGNORECASE,
)
_ODD_PATH = re.compile(r"[\x00-\x1f\x7f\\%;]|//|/\.\.?(/|$)")


@dataclass(frozen=True)
class WebhookUrl:
    origin: str
    """The scheme, host and port."""
    path: PurePosixPath
    has_query: bool

    @classmethod
    def parse(cls, text: str) -> "WebhookUrl":
        url = _URL.fullmatch(text)
        if not url or _ODD_PATH.search(unquote(url["path"] or "")) or int(url["port"] or 0) > 65535:
            detail = (
                f"{quoted(text)} cannot be a webhook. Give http:// or https://, a host, and a path "
                "with no `.` or `..` in it. A user name, a password or a fragment is not allowed."
            )
            raise Invalid.at(["webhook"], "invalid_request", detail)
        scheme = url["scheme"].lower()
        port = int(url["port"] or (443 if scheme == "https" else 80))
        origin = f"{scheme}://{url['host'].lower()}:{port}"
        return cls(origin, PurePosixPath(url["path"] or "/"), url["query"] is not None)

    def is_within(self, prefix: "WebhookUrl") -> bool:
        return self.origin == prefix.origin and self.path.is_relative_to(prefix.path)


def parse_webhook_prefixes(setting: str) -> list[WebhookUrl]:
    try:
        prefixes = [WebhookUrl.parse(text.strip()) for text in setting.split(",") if text.strip()]
    except Invalid as error:
        raise ValueError(error.detail) from None
    if any(prefix.has_query for prefix in prefixes):
        raise ValueError("A prefix is a host and a path, and cannot have a query.")
    return prefixes


def require_allowed_webhook(text: str, setting: str) -> None:
    url = WebhookUrl.parse(text)
    if not any(map(url.is_within, parse_webhook_prefixes(setting))):
        raise Forbidden(
            "webhook_forbidden",
            f"{quoted(text)} is under none of the prefixes to which this service may post "
            "(CLASSIFYD_WEBHOOK_PREFIXES). Have the operator list it.",
        )
