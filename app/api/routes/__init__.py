"""One module per resource, each with a `router`."""

from app.api.routes import (
    aliases,
    assessment,
    contracts,
    datasets,
    jobs,
    models,
    predictions,
    scoring,
    training,
    transfer,
)

ROUTERS = [
    routes.router
    for routes in (
        training,
        predictions,
        scoring,
        datasets,
        assessment,
        contracts,
        models,
        aliases,
        transfer,
        jobs,
    )
]
"""Everything under `/api/v1`, in the order of the docs page."""
