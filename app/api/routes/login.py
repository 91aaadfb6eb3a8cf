"""Exchanging a key for a cookie, since a browser's address bar cannot send a header."""

import re
from urllib.parse import parse_qsl

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from app.api.auth.keys import COOKIE, SESSION_SECONDS, Keyring
from app.api.auth.login_page import login_page
from app.api.services import ServicesDep
from app.errors import TooLarge

MAX_FORM_BYTES = 16 << 10
OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")

router = APIRouter(include_in_schema=False)


@router.get("/login")
async def get_login(request: Request) -> Response:
    return login_page(request, "/", status=200)


@router.post("/login")
async def log_in(request: Request, services: ServicesDep) -> Response:
    form, keyring = await _read_form(request), Keyring(services.settings.api_keys)
    next_path = form["next"] if OWN_PATH.fullmatch(form.get("next", "")) else "/"
    if not keyring:
        return _redirect(request, next_path)
    if (caller := keyring.authenticate(form.get("key", "").strip().encode())) is None:
        return login_page(request, next_path, "That key is not known. Your API key")
    return _with_cookie(request, next_path, keyring.create_session(caller), SESSION_SECONDS)


@router.post("/logout")
async def log_out(request: Request) -> Response:
    return _with_cookie(request, "/login", "", 0)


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


def _with_cookie(request: Request, next_path: str, session: str, seconds: int) -> Response:
    response = _redirect(request, next_path)
    response.set_cookie(
        COOKIE,
        session,
        max_age=seconds,
        path=request.scope.get("root_path") or "/",
        secure="https" in (request.scope["scheme"], request.headers.get("x-forwarded-proto")),
        httponly=True,
        samesite="strict",
    )
    return response
