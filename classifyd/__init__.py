"""The Python client of a classifyd service. It imports nothing of the server."""

from classifyd.answers import Answer, Dataset, Problem, ServiceWarning, Version
from classifyd.client import Client
from classifyd.sources import Query

__all__ = ["Answer", "Client", "Dataset", "Problem", "Query", "ServiceWarning", "Version"]
