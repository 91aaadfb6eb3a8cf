"""Access control: check each request's API key or token, and its role.

Without either, only local clients are allowed. Cross-site writes from a browser are always refused.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING

from starlette.requests import cookie_parser
from starlette.types import Scope

from app.api.auth.keys import COOKIE, GUEST, OPERATOR, Caller, Keyring
from app.api.auth.logouts import Logouts
from app.api.auth.permissions import FILTERED, PROBES, ROLES
from app.api.http.problems import Unauthorized
from app.config.loopback import is_loopback
from app.config.roles import Role
from app.core.errors import Forbidden
from app.core.values import quoted
from app.settings import Settings

if TYPE_CHECKING:
    from app.api.auth.tokens import TokenVerifier

Headers = dict[bytes, bytes]

SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
PROXY_HEADERS = (
    *(b"via", b"forwarded", b"x-forwarded", b"x-original-", b"x-envoy-"),
    *(b"x-real-ip", b"x-client-ip", b"true-client-ip", b"cf-connecting-ip"),
)
"""How the names begin of the headers that only a proxy adds."""
REMEDY = (
    "Call it directly as localhost, set CLASSIFYD_API_KEYS, "
    "or set CLASSIFYD_NO_AUTH=1 if a gateway guards it."
)


class AccessControl:
    def __init__(
        self, settings: Settings, logouts: Callable[[], Logouts], tokens: "TokenVerifier | None"
    ) -> None:
        self._logouts = logouts
        self._tokens = tokens
        self._keyring = Keyring(settings.api_keys)
        self._has_credentials = settings.has_credentials
        self._has_gateway = settings.no_auth
        self._hosts = frozenset(map(_host_name, settings.allowed_hosts.replace(",", " ").split()))

    def authorize(
        self, scope: Scope, headers: Headers, route: str | None, model: str | None
    ) -> Caller:
        """Return the caller, or raise if it may not call `route`. None means no route matched.

        `model` is the one that the path names.
        """
        if scope["method"] not in SAFE_METHODS and _is_cross_site(headers):
            detail = "A page of another site may not send this. Call it from that site's server."
            raise Forbidden("cross_site_request", detail)
        if route in PROBES:
            return GUEST
        if (required := ROLES.get(route) if route else Role.PREDICT) is None:
            detail = f"No role may call `{route}` until app/api/auth/permissions.py names one."
            raise Forbidden("route_closed", detail)
        is_local_only = not (self._has_credentials or self._has_gateway)
        if is_local_only:
            _require_local_client(scope, headers)
        if is_local_only or self._hosts:
            self._check_host(scope, headers)
        if not self._has_credentials:
            return OPERATOR
        if route == "static":  # The page that refuses a token needs its styles.
            return GUEST
        caller = self._identify(headers, required)
        if caller.roles.limited:
            return _within_its_models(caller, required, route, model)
        caller.role.require(required, "This route")
        return caller

    def _check_host(self, scope: Scope, headers: Headers) -> None:
        """A web page can point its own host name at this service (DNS rebinding)."""
        host, server = headers.get(b"host", b"localhost").decode("latin-1"), scope.get("server")
        if not _is_allowed_host(host, server[0] if server else None, self._hosts):
            detail = (
                f"The service does not answer as {quoted(host)}. Call it as localhost, or add that "
                "name to CLASSIFYD_ALLOWED_HOSTS."
            )
            raise Forbidden("foreign_host", detail)

    def _identify(self, headers: Headers, required: Role) -> Caller:
        scheme, _, bearer = headers.get(b"authorization", b"").partition(b" ")
        if sent_key := scheme.lower() == b"bearer":
            caller = self._check_bearer(bearer.strip())
        else:
            caller = self._check_cookie(headers, required)
        if caller is None and required > Role.GUEST:
            if sent_key:
                raise Unauthorized("unknown_key", "This key is not one of CLASSIFYD_API_KEYS.")
            what = "a key or a token" if self._tokens else "a key"
            raise Unauthorized("key_required", f"Send {what}, as `Authorization: Bearer KEY`.")
        return caller or GUEST

    def _check_bearer(self, bearer: bytes) -> Caller | None:
        if self._tokens is None:
            return self._keyring.authenticate(bearer)
        if caller := self._tokens.recall(bearer) or self._keyring.authenticate(bearer):
            return caller
        return self._tokens.verify(bearer) if bearer.count(b".") == 2 else None

    def _check_cookie(self, headers: Headers, required: Role) -> Caller | None:
        cookies = cookie_parser(headers.get(b"cookie", b"").decode("latin-1"))
        session = self._keyring.read_session(cookies.get(COOKIE, ""))
        if session is None or (logouts := self._logouts()).has_ended(session):
            return None
        if required > Role.GUEST:
            logouts.require_current()
        return session.caller


def _within_its_models(
    caller: Caller, required: Role, route: str | None, model: str | None
) -> Caller:
    """The refusal is the same whether or not the model exists."""
    if model is not None:
        role = caller.roles.for_model(model)
    elif route is None or route in FILTERED or required == Role.GUEST:
        role = caller.roles.highest
    else:
        role = caller.roles.everywhere
    if role < required:
        which = f" for the model {quoted(model)}" if model else ""
        which = " for all models" if role < caller.roles.highest and not model else which
        detail = (
            f"This route needs the role `{required}`{which}, and this key or token has "
            f"`{caller.roles}`."
        )
        raise Forbidden("role_too_low", detail)
    return caller if role == caller.role else caller._replace(role=role)


def _is_cross_site(headers: Headers) -> bool:
    """True if Sec-Fetch-Site, or else Origin, shows another site. Only browsers send either."""
    if site := headers.get(b"sec-fetch-site"):
        return site not in (b"same-origin", b"none")
    origin = headers.get(b"origin")
    return origin is not None and origin.partition(b"://")[2] != headers.get(b"host")


def _require_local_client(scope: Scope, headers: Headers) -> None:
    if sign := _find_sign_of_proxy(scope, headers):
        detail = (
            f"Without keys, the service answers its own machine only, and {sign} suggests that a "
            f"proxy sent this request. {REMEDY}"
        )
        raise Forbidden("remote_client", detail)
    if (client := scope.get("client")) and not _is_local_client(client[0]):
        detail = f"Without keys, the service answers its own machine only. {REMEDY}"
        raise Forbidden("remote_client", detail)


def _find_sign_of_proxy(scope: Scope, headers: Headers) -> str | None:
    """A proxy on this machine makes every caller's address look local."""
    for name in headers:
        if name.startswith(PROXY_HEADERS):
            return f"the header {quoted(name.decode('latin-1'))}"
    return "the use of HTTP/1.0" if scope.get("http_version") == "1.0" else None


@lru_cache(maxsize=256)
def _is_local_client(address: str) -> bool:
    """A socket's peer has an IP address. Only a client within this process has a plain name."""
    return address.isalpha() or is_loopback(address)


@lru_cache(maxsize=256)
def _is_allowed_host(host: str, server: str | None, allowed: frozenset[str]) -> bool:
    """`server` is the socket's address, or the host in an in-process client's base URL."""
    name = _host_name(host)
    return name in allowed or name in ("0.0.0.0", server) or is_loopback(name)


def _host_name(host: str) -> str:
    """Without its port, or an IPv6 address's brackets."""
    return (host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]).lower()
