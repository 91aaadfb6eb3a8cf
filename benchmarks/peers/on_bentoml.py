"""The same model as a BentoML service."""

import bentoml
import joblib
import numpy as np


@bentoml.service(workers=1, logging={"access": {"enabled": False}})
class Cancer:
    def __init__(self) -> None:
        self.model = joblib.load("model.joblib")

    @bentoml.api
    async def predict(self, rows: np.ndarray) -> np.ndarray:
        return self.model.predict_proba(rows)
