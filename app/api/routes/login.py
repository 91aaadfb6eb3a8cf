"""Exchanging a key for a cookie, since a browser's address bar cannot send a header."""

import re
from contextlib import suppress
from urllib.parse import parse_qsl

from anyio import to_thread
from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from app.api.auth.keys import COOKIE, SESSION_SECONDS, Keyring, caller_of
from app.api.auth.login_page import login_page, takes_keys, uses_https
from app.api.services import Services, ServicesDep
from app.core.errors import TooLarge, Unavailable

MAX_FORM_BYTES = 16 << 10
OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")
UNKNOWN_KEY = "That key is not known. Check it and try again."
NOT_RECORDED = (
    "This browser is logged out. But the database does not answer, so a copy of its cookie "
    f"would stay valid for up to {SESSION_SECONDS // 3600} hours."
)

router = APIRouter(include_in_schema=False)


@router.get("/login")
async def get_login(request: Request) -> Response:
    if caller_of(request.scope).has_token or not takes_keys(request):
        return _redirect(request, "/")
    return login_page(request, "/", status=200)


@router.post("/login")
async def log_in(request: Request, services: ServicesDep) -> Response:
    form, keyring = await _read_form(request), Keyring(services.settings.api_keys)
    next_path = form["next"] if OWN_PATH.fullmatch(form.get("next", "")) else "/"
    if not keyring:
        return _redirect(request, next_path)
    if (caller := keyring.authenticate(form.get("key", "").strip().encode())) is None:
        return login_page(request, next_path, UNKNOWN_KEY)
    with suppress(Unavailable):  # Once its cookie is replaced, nobody could log it out.
        await _end_session(request, services)
    cookie = keyring.create_session(caller)
    return _with_cookie(request, _redirect(request, next_path), cookie, SESSION_SECONDS)


@router.post("/logout")
async def log_out(request: Request, services: ServicesDep) -> Response:
    try:
        await _end_session(request, services)
        response = _redirect(request, "/login")
    except Unavailable:
        response = login_page(request, "/", NOT_RECORDED, status=503)
    return _with_cookie(request, response, "", 0)


async def _end_session(request: Request, services: Services) -> None:
    keyring = Keyring(services.settings.api_keys)
    if session := keyring.read_session(request.cookies.get(COOKIE, "")):
        await to_thread.run_sync(services.logouts.add, session)


async def _read_form(request: Request) -> dict[str, str]:
    """Read the login form. It needs no key, so its size limit is small."""
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > MAX_FORM_BYTES:
            detail = f"The form is longer than {MAX_FORM_BYTES:,} bytes. Send `key` and `next`."
            raise TooLarge("limit_exceeded", detail)
    return dict(parse_qsl(body.decode("latin-1")))


def _redirect(request: Request, path: str) -> Response:
    return RedirectResponse(request.scope.get("root_path", "") + path, 303)


def _with_cookie(request: Request, response: Response, cookie: str, seconds: int) -> Response:
    response.set_cookie(
        COOKIE,
        cookie,
        max_age=seconds,
        path=request.scope.get("root_path") or "/",
        secure=uses_https(request),
        httponly=True,
        samesite="strict",
    )
    return response
