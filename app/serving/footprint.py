"""What a loaded version holds beyond its stored arrays, from measurements of the heap.

Each figure is an upper one: it covers the validators of as many forms of row as are kept.
"""

from app.pipeline.model import Pipeline

BYTES_A_VERSION = 48_000
BYTES_A_FEATURE = 11_000
BYTES_A_WORD = 250
# A nearest-neighbour search keeps a float32 copy of its rows, and in few dimensions a tree.
BYTES_A_SEARCHED_VALUE = 4
BYTES_A_SEARCHED_ROW = 32


def overhead(pipeline: Pipeline) -> int:
    schema, searched = pipeline.schema, pipeline.classifier.search_work
    texts = [*schema.vocabularies.values(), *schema.pooled.values()]
    texts += [feature.categories or [] for feature in schema.features]
    return (
        BYTES_A_VERSION
        + BYTES_A_FEATURE * len(schema.features)
        + BYTES_A_WORD * sum(map(len, texts))
        + BYTES_A_SEARCHED_VALUE * searched
        + BYTES_A_SEARCHED_ROW * searched // max(1, pipeline.scorer.encoder.layout.n_terms)
    )
