"""Estimate the memory that a loaded version uses beyond its stored arrays.

The constants are upper bounds from heap measurements. They allow for a full cache of row
validators.
"""

from app.pipeline.model import Pipeline

BYTES_PER_VERSION = 48_000
BYTES_PER_FEATURE = 11_000
BYTES_PER_WORD = 250
# A nearest-neighbour search keeps a float32 copy of its rows, and in few dimensions a tree.
BYTES_PER_KNN_VALUE = 4
BYTES_PER_KNN_ROW = 32


def overhead(pipeline: Pipeline) -> int:
    schema, searched = pipeline.schema, pipeline.classifier.search_work
    texts = [*schema.vocabularies.values(), *schema.pooled.values()]
    texts += [feature.categories or [] for feature in schema.features]
    return (
        BYTES_PER_VERSION
        + BYTES_PER_FEATURE * len(schema.features)
        + BYTES_PER_WORD * sum(map(len, texts))
        + BYTES_PER_KNN_VALUE * searched
        + BYTES_PER_KNN_ROW * searched // max(1, pipeline.scorer.encoder.layout.n_terms)
    )
