"""Routes that predict and project rows, and show a version's fitted parameters."""

from fastapi import APIRouter, Request, Response

from app.api.openapi import accepts
from app.api.parameters import Loaded
from app.api.predicting import respond
from app.api.problems import problems
from app.api.services import Service
from app.errors import NotFound, TooLarge
from app.pipeline.model import Parameters
from app.serving.messages import PredictRequest, PredictResponse, ProjectRequest, ProjectResponse
from app.serving.protocols import native

# Valid for a model trained from any of the training examples.
EXAMPLE = {"rows": [{"age": 48, "loan": 142_000}, [31, 40_000]]}

router = APIRouter(prefix="/models/{name}", tags=["Predict"], responses=problems(NotFound))


@router.post("/predict", response_model=PredictResponse, responses=problems(TooLarge))
@accepts(PredictRequest, demo=EXAMPLE)
async def predict(request: Request, services: Service, predictor: Loaded) -> Response:
    """Classify rows, sent as arrays or objects. `/models/{name}/docs` has a model's features."""
    return await respond(native.predict, request, services, predictor)


@router.post("/project", response_model=ProjectResponse, responses=problems(TooLarge))
@accepts(ProjectRequest, demo=EXAMPLE)
async def project(request: Request, services: Service, predictor: Loaded) -> Response:
    """Place rows on the discriminant axes of a `fisher` or `lda` model."""
    return await respond(native.project, request, services, predictor)


@router.get("/parameters", response_model=Parameters)
def get_parameters(predictor: Loaded) -> Response:
    """The fitted parameters, in the features' own units."""
    return Response(
        predictor.pipeline.parameters().model_dump_json(), media_type="application/json"
    )
