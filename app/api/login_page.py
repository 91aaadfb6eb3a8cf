"""The form that a browser is shown in place of a page that needs a key."""

from html import escape

from fastapi import Request
from fastapi.responses import HTMLResponse

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Log in to classifyd</title>
<style>
  :root {{ color-scheme: light dark; font: 1rem/1.5 system-ui, sans-serif }}
  form {{ display: grid; gap: .75rem; max-width: 22rem; margin: 20vh auto; padding: 1rem }}
  input, button {{ font: inherit; padding: .5rem }}
</style>
<form method="post" action="{root}/login">
  <h1>classifyd</h1>
  <label for="key">{prompt}</label>
  <input id="key" name="key" type="password" autocomplete="current-password" required autofocus>
  <input name="next" type="hidden" value="{next}">
  <button>Log in</button>
</form>
</html>
"""
_HEADERS = {
    "WWW-Authenticate": "Bearer",
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; "
    "form-action 'self'; frame-ancestors 'none'",
}


def is_browser(request: Request) -> bool:
    """Whether a person is opening this address."""
    return request.method == "GET" and "text/html" in request.headers.get("accept", "")


def login_page(
    request: Request, next_path: str, prompt: str = "Your API key", status: int = 401
) -> HTMLResponse:
    root = request.scope.get("root_path", "")
    page = _PAGE.format(root=escape(root), next=escape(next_path), prompt=escape(prompt))
    return HTMLResponse(page, status, _HEADERS)
