"""The Python client as the commands use it: a failure prints its cause and exits."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

from app.cli.display import printable

if TYPE_CHECKING:
    from classifyd import Client

_REMEDIES = {
    "no_answer": " Start `classifyd serve`, or give its --url.",
    "unexpected_answer": " Check --url.",
    "invalid_key": " Check --key.",
}


@contextmanager
def connect(url: str, key: str | None, *, warn: bool = False) -> Iterator["Client"]:
    """The commands print the warnings in an answer themselves. `warn` prints any others."""
    import warnings

    from classifyd import Client, Problem, ServiceWarning

    try:
        with Client(url, key, warn=warn) as client, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ServiceWarning)
            yield client
    except Problem as problem:
        fail(problem.detail + _REMEDIES.get(problem.code, ""))
    except BrokenPipeError:
        raise
    except OSError as error:
        fail(f"{error.filename}: {error.strerror}.")
    for warning in caught:
        if isinstance(warning.message, ServiceWarning):
            print(f"Warning: {printable(warning.message.message)}", file=sys.stderr)


def fail(message: str) -> NoReturn:
    print(f"Error: {printable(message)}", file=sys.stderr)
    sys.exit(1)
