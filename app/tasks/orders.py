"""What can be asked of a job. Servers import this, so it imports none of the tasks."""

from app.jobs.job import Order
from app.tables.files.options import ReadOptions
from app.tasks.forms import FileScoring


class Train(Order):
    """Train a version from the job's input: a training request, or with `form` a table's file."""

    kind = "train"
    model: str
    form: str | None = None
    """A `FileTraining` as JSON, which keeps what was given apart from the defaults."""


class Import(Order):
    """Add as a version the exported model that is the job's input."""

    kind = "import"
    model: str


class Ingest(Order):
    """Store as a dataset the files at `location`, or else the one that is the job's input."""

    kind = "ingest"
    name: str
    location: str | None = None
    options: ReadOptions


class Score(Order):
    """Predict every row of `dataset`, or else of the file that is the job's input."""

    kind = "score"
    model: str
    version: int
    selector: str | None
    form: FileScoring

    def asked(self) -> str:
        """A retry is the same request even if the selector now means another version."""
        return self.model_dump_json(exclude={"version"})


class Evaluate(Order):
    """Measure a version by the evaluation request that is the job's input."""

    kind = "evaluate"
    model: str
    version: int
    selector: str | None

    def asked(self) -> str:
        return self.model_dump_json(exclude={"version"})


class Compare(Order):
    """Compare the versions that the job's input names."""

    kind = "compare"
    model: str
