"""Everything under `/api/v1`, in the order of the docs page."""

from app.api.routes import (
    aliases,
    connections,
    datasets,
    evaluation,
    exports,
    jobs,
    model_docs,
    models,
    monitoring,
    prediction_log,
    predictions,
    schedule,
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
        connections,
        evaluation,
        monitoring,
        prediction_log,
        schedule,
        model_docs,
        models,
        aliases,
        exports,
        jobs,
    )
]
