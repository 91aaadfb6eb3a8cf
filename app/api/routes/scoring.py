"""The route that scores a whole file or dataset."""

from anyio import to_thread
from fastapi import APIRouter, Request, Response

from app.api.auth.keys import caller_of
from app.api.dependencies import ROUTING_KEY_PARAMETER, ModelName, Selector, routing_key
from app.api.external_data import require_permitted
from app.api.http.forms import UploadForm, form_openapi, read_upload_form
from app.api.http.problems import problem_responses
from app.api.services import ServicesDep
from app.api.submission import JOB_HEADER, JOB_RESPONSES, SubmitterDep
from app.config.roles import Role
from app.core.errors import Invalid, NotFound
from app.core.values import listed
from app.tables.files.options import ReadOptions
from app.tasks.specs import MEDIA_TYPES, FileScoring, ScoreJob

TABLE = {
    "description": "The `keep` columns, `prediction`, `probability_<class>`, `warnings`, `error`.",
    "headers": {
        JOB_HEADER: {
            "description": "The job, whose `summary` counts the rows with errors and warnings.",
            "schema": {"type": "string"},
        }
    },
    "content": {
        **{
            kind: {"schema": {"type": "string", "format": "binary"}}
            for kind in MEDIA_TYPES.values()
        },
        "application/json": {"schema": {"$ref": "#/components/schemas/ScoringSummary"}},
    },
}

router = APIRouter(tags=["Predict"])


@router.post(
    "/models/{name}/predict/file",
    response_class=Response,
    responses={200: TABLE, **JOB_RESPONSES, **problem_responses(NotFound)},
    openapi_extra=form_openapi(
        FileScoring,
        "dataset",
        "data",
        "output",
        "keep",
        "keep_types",
        "id_column",
        "time_column",
        "time",
        "format",
        "threshold",
        "top",
        "top_by",
        "top_class",
        "reasons",
        "changeable",
        "add_version",
        required=[],
    )
    | {"parameters": [ROUTING_KEY_PARAMETER]},
)
async def predict_file(
    name: ModelName,
    request: Request,
    services: ServicesDep,
    submitter: SubmitterDep,
    version: Selector = None,
) -> Response:
    """Score an uploaded `file` or a stored `dataset` of any length, in input order or ranked.

    `data` names a query or a location in their place. With `output`, the scores are written to a
    database, and the answer is their summary.
    """
    state = await to_thread.run_sync(services.registry.models.state, name)
    # A whole file is too much to send to a canary by chance, so only a key can send it there.
    number = state.resolve(state.route(version, key) if (key := routing_key(request)) else version)
    async with read_upload_form(request, services, FileScoring) as form:
        _check_source(form)
        data, output, role = form.fields.data, form.fields.output, caller_of(request.scope).role
        if data or output:
            role.require(Role.TRAIN, "Scoring with `data` or `output`")
        require_permitted(data, services.settings, output)
        spec = ScoreJob(
            model=name,
            version=number,
            selector=version,
            dataset=form.fields.dataset,
            form=form.fields,
            is_redacted=role < Role.TRAIN and bool(form.fields.reasons or form.fields.changeable),
        )
        job = await submitter.submit(spec, form.file, data.name if data else form.filename)
    return await submitter.respond(job)


def _check_source(form: UploadForm[FileScoring]) -> None:
    given = form.fields.model_fields_set
    if sum(each is not None for each in (form.file, form.fields.dataset, form.fields.data)) != 1:
        detail = "Give one of `file` (with curl, -F file=@PATH), the id of a `dataset`, or `data`."
    elif form.fields.dataset and (options := sorted(given & ReadOptions.model_fields.keys())):
        detail = f"A dataset was read when it was uploaded, so {listed(options)} cannot apply."
    elif "types" in given:
        detail = "`types` cannot apply: the file is read under the model's own column types."
    else:
        return
    raise Invalid("invalid_request", detail)
