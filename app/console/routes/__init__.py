"""One module for each part of the console, each with a `router`."""

from app.console.routes import datasets, home, jobs, models, trying

PAGES = [routes.router for routes in (home, models, trying, datasets, jobs)]
