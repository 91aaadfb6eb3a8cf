"""The limits on what one request may ask for. Each is a setting."""

from typing import Literal

from pydantic import BaseModel, PositiveInt

from app.core.errors import TooLarge

MB = 1 << 20
GB = 1 << 30

Limit = Literal[
    "max_predict_bytes",
    "max_predict_rows",
    "max_answer_values",
    "max_answer_bytes",
    "max_knn_work",
    "max_changeable_values",
    "max_inline_bytes",
    "max_upload_bytes",
    "max_columns",
    "max_classes",
    "job_memory_bytes",
]


class Limits(BaseModel):
    max_predict_bytes: PositiveInt = 16 * MB
    max_predict_rows: PositiveInt = 100_000
    max_answer_values: PositiveInt = 5_000_000
    max_answer_bytes: PositiveInt = 128 * MB
    max_knn_work: PositiveInt = 50_000_000_000
    max_changeable_values: PositiveInt = 20_000
    max_inline_bytes: PositiveInt = 64 * MB
    max_upload_bytes: PositiveInt = 20 * GB
    max_columns: PositiveInt = 50_000
    max_classes: PositiveInt = 1_000
    job_memory_bytes: PositiveInt = 4 * GB

    def enforce(self, limit: Limit, amount: int, what: str, remedy: str) -> None:
        """Refuse an `amount` past `limit`. `what` is a clause with `{}` for the amount."""
        allowed: int = getattr(self, limit)
        if amount > allowed:
            raise TooLarge(
                "limit_exceeded",
                f"{what.replace('{}', f'{amount:,}', 1)}, and the limit is {allowed:,} "
                f"(CLASSIFYD_{limit.upper()}). {remedy}",
            )
