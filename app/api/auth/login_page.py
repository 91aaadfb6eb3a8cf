"""The login form, which a browser gets in place of a page that needs a key."""

from html import escape

from fastapi import Request
from fastapi.responses import HTMLResponse

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Log in to classifyd</title>
<link rel="icon" href="{root}/static/console/icon.svg">
<link rel="stylesheet" href="{root}/static/console/console.css">
<form class="card login" method="post" action="{root}/login">
  <h1>classifyd</h1>
  {error}
  <label for="key">Your API key</label>
  <input id="key" name="key" type="password" autocomplete="current-password" required autofocus
    {described}>
  <input name="next" type="hidden" value="{next}">
  <button class="primary">Log in</button>
</form>
</html>
"""
_ERROR = '<p id="error" class="notice failure" role="alert">{}</p>'
_HEADERS = {
    "WWW-Authenticate": "Bearer",
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self'; "
    "form-action 'self'; frame-ancestors 'none'",
}


def is_browser(request: Request) -> bool:
    """True if a browser is navigating to this URL, by a link or by submitting a form."""
    navigating = request.method == "GET" or request.headers.get("sec-fetch-mode") == "navigate"
    return navigating and "text/html" in request.headers.get("accept", "")


def takes_keys(request: Request) -> bool:
    return bool(request.app.state.lifecycle.settings.api_keys)


def uses_https(request: Request) -> bool:
    """True if the browser does. Its `Origin` tells even where a proxy that ends TLS does not."""
    origin, forwarded = request.headers.get("origin", ""), request.headers.get("x-forwarded-proto")
    return "https" in (request.scope["scheme"], forwarded, origin.partition(":")[0])


def login_page(
    request: Request, next_path: str, error: str = "", status: int = 401
) -> HTMLResponse:
    page = _PAGE.format(
        root=escape(request.scope.get("root_path", "")),
        next=escape(next_path),
        error=error and _ERROR.format(escape(error)),
        described=error and 'aria-describedby="error"',
    )
    return HTMLResponse(page, status, _HEADERS)
