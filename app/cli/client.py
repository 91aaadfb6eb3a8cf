"""The command line's HTTP client. It shows the progress of uploads and jobs, and exits on error."""

import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

import httpx
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from app.cli.display import printable

POLL_SECONDS = 0.5

Job = dict[str, Any]


class Client:
    def __init__(self, http: httpx.Client, bars: Progress) -> None:
        self._http = http
        self._bars = bars

    def call(self, method: str, path: str, **arguments: Any) -> Any:
        return _check_response(self._http.request(method, path, **arguments)).json()

    def items(self, path: str) -> list[Any]:
        """Fetch every page of a list, and return the items."""
        pages = [self.call("GET", path)]
        while cursor := pages[-1]["next"]:
            pages.append(self.call("GET", path, params={"cursor": cursor}))
        return [item for page in pages for item in page["items"]]

    def submit(self, path: str, file: Path, fields: Mapping[str, Any], **query: str | None) -> Job:
        """Upload a file, wait for its job to end, and return the job."""
        params = {"wait": "0", **{name: value for name, value in query.items() if value}}
        with (
            _regular_file(file) as source,
            self._bars.open(source, "rb", description="uploading") as content,
        ):
            files = {"file": (file.name, content)}
            job = self.call("POST", path, params=params, data=fields, files=files)
        return self._follow(job)

    def run(self, path: str, body: object, **query: str | None) -> Job:
        """Send a JSON request, wait for its job to end, and return the job."""
        params = {"wait": "0", **{name: value for name, value in query.items() if value}}
        return self._follow(self.call("POST", path, params=params, json=body))

    def store(self, file: Path, fields: Mapping[str, Any]) -> str:
        """Upload a file as a dataset, and return its id."""
        dataset_id: str = self.result(self.submit("/datasets", file, fields))["id"]
        print(f"Stored the file as the dataset {dataset_id}.", file=sys.stderr)
        return dataset_id

    def result(self, job: Job) -> Any:
        return self.call("GET", f"/jobs/{job['id']}/result")

    def _follow(self, job: Job) -> Job:
        """Wait for a job, and cancel it on Ctrl-C."""
        try:
            return self._wait_for(job)
        except KeyboardInterrupt:
            with suppress(httpx.HTTPError):
                self._http.post(f"/jobs/{job['id']}/cancel")
            raise

    def _wait_for(self, job: Job) -> Job:
        bar, pause = self._bars.add_task("queued", total=1), 0.02
        while job["state"] in ("queued", "running"):
            stage = printable(job["stage"] or job["state"])
            self._bars.update(bar, completed=job["progress"], description=stage)
            time.sleep(pause := min(1.5 * pause, POLL_SECONDS))
            job = self.call("GET", f"/jobs/{job['id']}")
        return job

    @contextmanager
    def download(self, path: str) -> Iterator[Iterator[bytes]]:
        self._bars.stop()  # The result may be printed to the same terminal.
        with self._http.stream("GET", path) as response:
            yield _check_response(response).iter_bytes()


@contextmanager
def connect(url: str, key: str | None) -> Iterator[Client]:
    console = Console(stderr=True)
    columns = TextColumn("{task.description:<12}", markup=False), BarColumn(), TaskProgressColumn()
    bars = Progress(
        *columns,
        TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    root = (url if "://" in url else f"http://{url}").rstrip("/").removesuffix("/api/v1")
    headers = {b"Authorization": f"Bearer {key.strip()}".encode()} if key else {}
    timeout = httpx.Timeout(600, connect=10)  # The server may take long to store an upload.
    try:
        with (
            httpx.Client(base_url=f"{root}/api/v1", headers=headers, timeout=timeout) as http,
            bars,
        ):
            yield Client(http, bars)
    except httpx.LocalProtocolError:  # Its message would reveal the key.
        fail("The key holds a character that HTTP cannot send. Check --key.")
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        fail(f"No answer from {url}: {error}. Start `classifyd serve`, or give its --url.")
    except BrokenPipeError:
        raise
    except OSError as error:
        fail(f"{error.filename}: {error.strerror}.")


@contextmanager
def _regular_file(file: Path) -> Iterator[Path]:
    """Copy a pipe to a temporary file, since an upload and its progress bar need a length."""
    if file.is_file():
        yield file
        return
    with file.open("rb") as pipe, tempfile.NamedTemporaryFile() as saved:
        shutil.copyfileobj(pipe, saved)
        saved.flush()
        yield Path(saved.name)


def _check_response(response: httpx.Response) -> httpx.Response:
    media_type = response.headers.get("content-type", "")
    if media_type == "application/problem+json":
        response.read()
        fail(response.json()["detail"])
    if not response.is_success or media_type.startswith("text/html"):
        status = f"{response.status_code} {response.reason_phrase}"
        fail(f"{response.url} answered {status}, which is not a classifyd response. Check --url.")
    return response


def fail(message: str) -> NoReturn:
    print(f"Error: {printable(message)}", file=sys.stderr)
    sys.exit(1)
