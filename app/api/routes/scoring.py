"""The route that scores a whole file or dataset."""

from anyio import to_thread
from fastapi import APIRouter, Request, Response

from app.api.forms import Form, form_body, table_form
from app.api.long_work import JOB_HEADER, JOB_RESPONSES, LongWork
from app.api.parameters import Name, Selector
from app.api.problems import problems
from app.api.services import Service
from app.errors import Invalid, NotFound
from app.tables.files.options import ReadOptions
from app.tasks.forms import MEDIA_TYPES, FileScoring
from app.tasks.orders import Score
from app.values import listed

TABLE = {
    "description": "The `keep` columns, `prediction`, `probability_<class>`, `warnings`, `error`.",
    "headers": {
        JOB_HEADER: {
            "description": "The job, whose `summary` counts the rows with errors and warnings.",
            "schema": {"type": "string"},
        }
    },
    "content": {
        media_type: {"schema": {"type": "string", "format": "binary"}}
        for media_type in MEDIA_TYPES.values()
    },
}

router = APIRouter(tags=["Predict"])


@router.post(
    "/models/{name}/predict/file",
    response_class=Response,
    responses={200: TABLE, **JOB_RESPONSES, **problems(NotFound)},
    openapi_extra=form_body(FileScoring, "dataset", "keep", "format", "threshold", required=[]),
)
async def predict_file(
    name: Name, request: Request, services: Service, work: LongWork, version: Selector = None
) -> Response:
    """Score an uploaded `file` or a stored `dataset` of any length, in input order."""
    stored = await to_thread.run_sync(services.registry.versions.locate, name, version)
    async with table_form(request, services, FileScoring) as form:
        _check_source(form)
        order = Score(
            model=name,
            version=stored.version,
            selector=version,
            dataset=form.fields.dataset,
            form=form.fields,
        )
        job = await work.submit(order, form.file)
    return await work.answer(job)


def _check_source(form: Form[FileScoring]) -> None:
    given = form.fields.model_fields_set
    if (form.file is None) == (form.fields.dataset is None):
        detail = "Give either `file` (with curl, -F file=@PATH) or the id of a `dataset`."
    elif form.file is None and (options := sorted(given & ReadOptions.model_fields.keys())):
        detail = f"A dataset was read when it was uploaded, so {listed(options)} cannot apply."
    elif "types" in given:
        detail = "`types` cannot apply: the file is read under the model's own column types."
    else:
        return
    raise Invalid("invalid_request", detail)
