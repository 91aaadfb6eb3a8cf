"""HTTP for the client: retries, waiting for jobs, progress, and problems as exceptions."""

import json
import shutil
import sys
import tempfile
import time
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any
from urllib.parse import quote
from uuid import uuid4

import httpx

from classifyd.answers import Answer, Problem, ServiceWarning
from classifyd.proxies import find_proxy, without_credentials

if TYPE_CHECKING:
    from rich.progress import Progress

FIRST_PAUSE_SECONDS = 0.25
MAX_PAUSE_SECONDS = 60
MAX_PAGE_ITEMS = 1_000
POLL_SECONDS = 0.5
KEEPALIVE_SECONDS = 4
"""A request is lost if it is sent as its connection closes. Some proxies wait only 5 seconds."""

Json = Mapping[str, Any]


class Session:
    def __init__(
        self, url: str, key: str | None, *, retries: int, timeout: float, progress: bool, warn: bool
    ) -> None:
        self._url, self._retries, self._progress, self._warn = url, retries, progress, warn
        root = (url if "://" in url else f"http://{url}").rstrip("/").removesuffix("/api/v1")
        if key and not (key.isascii() and key.strip().isprintable()):
            raise Problem(0, "invalid_key", "The key holds a character that HTTP cannot send.")
        self._through = ""
        """For a message: a sentence that names the proxy, if there is one."""
        try:
            if proxy := find_proxy(httpx.URL(root)):
                self._through = (
                    f" The call went through the proxy {without_credentials(proxy)}. To call the "
                    "service directly, add its host to NO_PROXY."
                )
            limits = httpx.Limits(keepalive_expiry=KEEPALIVE_SECONDS)
            self._http = httpx.Client(
                base_url=f"{root}/api/v1",
                headers={"Authorization": f"Bearer {key.strip()}"} if key else {},
                timeout=httpx.Timeout(timeout, connect=10),
                transport=httpx.HTTPTransport(proxy=proxy, limits=limits),
            )
        except (httpx.InvalidURL, ValueError, ImportError) as error:  # SOCKS needs a package.
            raise self._unreachable(error) from error
        weakref.finalize(self, self._http.close)

    def close(self) -> None:
        self._http.close()

    def call(
        self, method: str, path: str, body: Json | None = None, *, safe: bool = False, **query: Any
    ) -> Answer:
        """`safe` says that the request may be repeated, as every GET may.

        By its idempotency key, the service logs a repeated prediction only once.
        """
        rest = _json(body) | ({"headers": {"Idempotency-Key": uuid4().hex}} if safe else {})
        return _parse(self._send(method, path, query, safe or method == "GET", **rest))

    def items(self, path: str, most: int | None = None, **query: Any) -> list[Answer]:
        """The items of every page of a list, or the first `most` of them."""
        query["limit"] = most and min(most, MAX_PAGE_ITEMS)
        page = self.call("GET", path, **query)
        items = list(page["items"])
        while page.next and (most is None or len(items) < most):
            page = self.call("GET", path, cursor=page.next, **query)
            items += page["items"]
        return items[:most]

    def run(self, path: str, fields: Json, file: Path | None = None, **query: Any) -> Answer:
        """Start a job, with a JSON body or with a file and its form. Return the job once it ends.

        Its idempotency key makes a retry safe. Ctrl+C cancels the job.
        """
        query, headers = query | {"wait": 0}, {"Idempotency-Key": uuid4().hex}
        with self._bars() as bars, ExitStack() as stack:
            body = _json(fields)
            if file is not None:
                source = stack.enter_context(_regular_file(file))
                content = stack.enter_context(bars.open(source, "rb", description="uploading"))
                body = {"data": _form(fields), "files": {"file": (file.name, content)}}
            response = self._send("POST", path, query, True, headers=headers, **body)
            job_id = response.headers.get("x-job-id") or _parse(response).id
            try:
                return self._wait(job_id, bars)
            except KeyboardInterrupt:
                with suppress(httpx.HTTPError):
                    self._http.post(f"/jobs/{job_id}/cancel")
                raise

    def result(self, job: Answer) -> Answer:
        """A job's document. Its warnings become Python's."""
        document = self.call("GET", f"/jobs/{job.id}/result")
        self.warn(document.get("warnings", ()))
        return document

    def download(self, path: str, into: IO[bytes], **query: Any) -> None:
        """`into` is an empty file that can be rewound, since a broken download starts again."""

        def attempt() -> httpx.Response:
            into.seek(0)
            into.truncate()
            with self._http.stream("GET", path, params=_given(query)) as response:
                into.writelines(response.iter_bytes() if response.is_success else [response.read()])
            return response

        self._retry(attempt, safe=True)
        into.seek(0)

    def warn(self, notices: Iterable[Answer]) -> None:
        """Each warning points at the line that called the client."""
        frame, level = sys._getframe(), 1
        while frame.f_back and frame.f_globals.get("__package__") == __package__:
            frame, level = frame.f_back, level + 1
        for notice in notices if self._warn else ():
            warnings.warn(ServiceWarning(notice.code, notice.message), stacklevel=level)

    def _wait(self, job_id: str, bars: "Progress") -> Answer:
        bar, pause = bars.add_task("queued", total=1), 0.01
        while (job := self._poll(job_id)).state in ("queued", "running"):
            stage = job.stage or job.state
            bars.update(bar, completed=job.progress, description=ascii(stage)[1:-1])
            time.sleep(pause := min(1.5 * pause, POLL_SECONDS))
        if job.error:
            raise Problem.of(job.error)
        return job

    def _poll(self, job_id: str) -> Answer:
        try:
            return self.call("GET", f"/jobs/{job_id}")
        except Problem as problem:
            if 400 <= problem.status < 500:
                raise
            detail = f"{problem.detail} The job {job_id} was accepted, and may still finish."
            raise Problem(problem.status, problem.code, detail) from problem

    def _send(self, method: str, path: str, query: Json, safe: bool, **rest: Any) -> httpx.Response:
        params = _given(query)
        if "content" in rest:
            rest["headers"] = {"Content-Type": "application/json", **rest.get("headers", {})}
        return self._retry(lambda: self._http.request(method, path, params=params, **rest), safe)

    def _retry(self, attempt: Callable[[], httpx.Response], safe: bool) -> httpx.Response:
        """A request that never reached the service is repeated whether or not it is `safe`."""
        for number in range(self._retries + 1):
            is_last, pause = number == self._retries, FIRST_PAUSE_SECONDS * 2**number
            try:
                response = attempt()
            except httpx.HTTPError as error:
                was_sent = not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
                if is_last or (was_sent and not safe):
                    raise self._unreachable(error) from error
            else:
                if is_last or not (safe and _may_pass(response)):
                    break
                asked = response.headers.get("retry-after", "")
                pause = int(asked) if asked.isdecimal() else pause
            time.sleep(min(pause, MAX_PAUSE_SECONDS))
        _check(response, self._through)
        headers = (text.partition(": ") for text in response.headers.get_list("x-warning"))
        self.warn(Answer(code=code, message=message) for code, _, message in headers)
        return response

    def _unreachable(self, error: Exception) -> Problem:
        return Problem(0, "no_answer", f"No answer from {self._url}: {error}.{self._through}")

    def _bars(self) -> "Progress":
        from rich import progress
        from rich.console import Console

        console = Console(stderr=True)
        return progress.Progress(
            progress.TextColumn("{task.description:<12}", markup=False),
            *(progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeElapsedColumn()),
            console=console,
            transient=True,
            redirect_stdout=False,
            disable=not (self._progress and (console.is_terminal or console.is_jupyter)),
        )


def segment(text: object) -> str:
    """Escape text as one segment of a path, including its slashes and dots."""
    if text == "":  # The path would be another route's.
        raise Problem(0, "invalid_request", "A name or an id is empty.")
    return quote(str(text), safe="", errors="replace").replace(".", "%2E")


def _given(fields: Json) -> dict[str, Any]:
    """An empty text is sent, so that the service refuses it and does not use its default."""
    return {name: value for name, value in fields.items() if value is not None}


def _json(body: Json | None) -> dict[str, Any]:
    """A number that is not finite is sent too, so that the service names its row and column."""
    return {} if body is None else {"content": json.dumps(body, default=_plain)}


def _plain(value: Any) -> Any:
    """NumPy's scalars and arrays, and dates, among the options."""
    for method in "isoformat", "tolist":
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"{value!r} cannot be sent as JSON.")


def _form(fields: Json) -> dict[str, str]:
    """A string is the field's own text. Other values go in `spec`, which keeps their types."""
    texts = {name: value for name, value in fields.items() if isinstance(value, str)}
    if others := {name: value for name, value in fields.items() if name not in texts}:
        texts["spec"] = json.dumps(others, default=_plain)
    return texts


def _may_pass(response: httpx.Response) -> bool:
    """The service says so with Retry-After. A 502 or 504 is from a proxy that lost a replica."""
    return response.status_code in (502, 504) or (
        response.status_code in (429, 503) and "retry-after" in response.headers
    )


def _check(response: httpx.Response, through: str) -> None:
    media_type = response.headers.get("content-type", "")
    if media_type == "application/problem+json":
        raise Problem.of(_parse(response))
    # A page is some proxy's, such as one to sign in on, unless it is a file, as a model card is.
    is_page = media_type.startswith("text/html") and "content-disposition" not in response.headers
    if not response.is_success or is_page:
        status = f"{response.status_code} {response.reason_phrase}"
        detail = f"{response.url} answered {status}, which is not a classifyd response.{through}"
        raise Problem(response.status_code, "unexpected_answer", detail)


def _parse(response: httpx.Response) -> Answer:
    document: Answer = response.json(object_hook=Answer) if response.content else Answer()
    return document


@contextmanager
def _regular_file(file: Path) -> Iterator[Path]:
    """Copy a pipe to a temporary file, since an upload needs a length and may be repeated."""
    if file.is_file():
        yield file
        return
    with file.open("rb") as pipe, tempfile.NamedTemporaryFile() as saved:
        shutil.copyfileobj(pipe, saved)
        saved.flush()
        yield Path(saved.name)
