"""One module for each part of the console, each with a `router`."""

from app.console.routes import datasets, home, jobs, models, monitor, predict, schedule, versions

PAGES = [
    routes.router for routes in (home, models, predict, versions, monitor, schedule, datasets, jobs)
]
