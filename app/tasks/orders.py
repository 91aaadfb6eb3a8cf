"""What can be asked of a job. Servers import this, so it imports none of the tasks."""

from pydantic import ValidationError

from app.errors import Invalid, NotFound
from app.jobs.job import Order
from app.tables.sources import InlineData, StoredData
from app.training.request import TrainingRequest
from app.values import quoted


class Train(Order):
    """Train a version from the training request that is the job's input."""

    kind = "train"
    model: str


class Import(Order):
    """Add as a version the exported model that is the job's input."""

    kind = "import"
    model: str


def parse_training(body: bytes) -> tuple[TrainingRequest, InlineData]:
    """A training request, and the data to which it refers."""
    try:
        request = TrainingRequest.model_validate_json(body)
    except ValidationError as error:
        raise Invalid.from_validation(error) from error
    if isinstance(request.data, StoredData):
        detail = f"There is no dataset {quoted(request.data.dataset)}. Send the `rows` inline."
        raise NotFound("dataset_not_found", detail)
    return request, request.data
