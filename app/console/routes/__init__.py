"""One module for each part of the console, each with a `router`."""

from app.console.routes import datasets, home, jobs, models, predict

PAGES = [routes.router for routes in (home, models, predict, datasets, jobs)]
