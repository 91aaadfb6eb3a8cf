"""Who may call: this machine only, and never another site's page in a browser."""

from functools import lru_cache
from ipaddress import ip_address

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from app.api.problems import Forbidden, Problem
from app.settings import Settings
from app.values import quoted

ALWAYS_OPEN = ("/health/live", "/health/ready")
READING = ("GET", "HEAD", "OPTIONS")
IN_PROCESS_CLIENT = "testclient"
REMEDY = "Call it as localhost, or set CLASSIFYD_NO_AUTH=1 if a gateway guards it."


class Access:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._settings = settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (Problem.of(refusal).response() if refusal else self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Forbidden | None:
        headers = Headers(scope=scope)
        if scope["method"] not in READING and _is_cross_site(headers):
            detail = "A page of another site may not send this. Call it from that site's server."
            return Forbidden("cross_site_request", detail)
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        if self._settings.no_auth or path in ALWAYS_OPEN:
            return None
        if (client := scope.get("client")) and not _is_local_client(client[0]):
            detail = f"Without keys, the service answers its own machine only. {REMEDY}"
            return Forbidden("remote_client", detail)
        host, server = headers.get("host", "localhost"), scope.get("server")
        if not _is_local_host(host, server[0] if server else None):
            detail = f"Without keys, the service does not answer as {quoted(host)}. {REMEDY}"
            return Forbidden("foreign_host", detail)
        return None


def _is_cross_site(headers: Headers) -> bool:
    """Browsers say so in Sec-Fetch-Site, or else by an Origin; other clients send neither."""
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers.get("host")


@lru_cache(maxsize=256)
def _is_local_client(address: str) -> bool:
    return address == IN_PROCESS_CLIENT or _is_loopback(address)


@lru_cache(maxsize=256)
def _is_local_host(host: str, server: str | None) -> bool:
    """Stops DNS rebinding. `server` is the socket's address, or an in-process client's base URL."""
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0].lower()
    return name in ("localhost", "0.0.0.0", server) or _is_loopback(name)


def _is_loopback(text: str) -> bool:
    try:
        return ip_address(text.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return False
