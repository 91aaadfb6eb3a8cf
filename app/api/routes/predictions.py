"""Routes that predict and project rows, and show a version's fitted parameters."""

from fastapi import APIRouter, Request, Response

from app.api.dependencies import ROUTING_KEY_PARAMETER, PredictorDep, RoutedPredictorDep
from app.api.http.problems import problem_responses
from app.api.openapi import accepts
from app.api.prediction import respond
from app.api.services import ServicesDep
from app.core.errors import NotFound, TooLarge
from app.export.description import complete_parameters
from app.pipeline.model import Parameters
from app.serving.protocols import native
from app.serving.schemas import PredictRequest, PredictResponse, ProjectRequest, ProjectResponse

# Valid for a model trained from any of the training examples.
EXAMPLE = {"rows": [{"age": 48, "loan": 142_000}, [31, 40_000]]}

router = APIRouter(prefix="/models/{name}", tags=["Predict"], responses=problem_responses(NotFound))


@router.post(
    "/predict",
    response_model=PredictResponse,
    responses=problem_responses(TooLarge),
    openapi_extra={"parameters": [ROUTING_KEY_PARAMETER]},
)
@accepts(PredictRequest, demo=EXAMPLE)
async def predict(
    request: Request, services: ServicesDep, predictor: RoutedPredictorDep
) -> Response:
    """Classify rows, sent as arrays or objects. `/models/{name}/docs` has a model's features."""
    return await respond(native.predict, request, services, predictor)


@router.post("/project", response_model=ProjectResponse, responses=problem_responses(TooLarge))
@accepts(ProjectRequest, demo=EXAMPLE)
async def project(request: Request, services: ServicesDep, predictor: PredictorDep) -> Response:
    """Place rows on the discriminant axes of a `fisher` or `lda` model."""
    return await respond(native.project, request, services, predictor)


@router.get("/parameters", response_model=Parameters)
def get_parameters(predictor: PredictorDep) -> Response:
    """The fitted parameters in the features' own units, and in `scoring` all that scores a row."""
    parameters = complete_parameters(predictor.pipeline)
    return Response(parameters.model_dump_json(), media_type="application/json")
