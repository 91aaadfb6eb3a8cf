"""Everything under `/api/v1`, in the order of the docs page."""

from app.api.routes import (
    aliases,
    datasets,
    evaluation,
    exports,
    jobs,
    model_docs,
    models,
    monitoring,
    prediction_log,
    predictions,
    scoring,
    training,
)

ROUTERS = [
    routes.router
    for routes in (
        training,
        predictions,
        scoring,
        datasets,
        evaluation,
        monitoring,
        prediction_log,
        model_docs,
        models,
        aliases,
        exports,
        jobs,
    )
]
