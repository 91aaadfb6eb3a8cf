"""A server's memory: the estimated size of a loaded version, and the allocator's settings.

The constants are upper bounds from heap measurements. They allow for a full cache of row
validators.
"""

import ctypes
import platform

import numpy as np

from app.classifiers.base import Linear
from app.pipeline.model import Pipeline

BYTES_PER_VERSION = 48_000
BYTES_PER_FEATURE = 11_000
BYTES_PER_WORD = 250
# A nearest-neighbour search keeps a float32 copy of its rows, their projection on at most two
# thirds as many axes, and in few dimensions a tree.
BYTES_PER_KNN_VALUE = 7
BYTES_PER_KNN_ROW = 32

M_ARENA_MAX = -8
HEAP_BLOCK_BYTES = 8 << 20


def overhead_bytes(pipeline: Pipeline) -> int:
    schema, searched = pipeline.schema, pipeline.classifier.search_work
    texts = [*schema.vocabularies.values(), *schema.pooled.values()]
    texts += [feature.categories or [] for feature in schema.features]
    # A scoring plan holds the weights a second time, in its own arrangement.
    plan = pipeline.classifier.weights.nbytes if isinstance(pipeline.classifier, Linear) else 0
    return (
        BYTES_PER_VERSION
        + plan
        + BYTES_PER_FEATURE * len(schema.features)
        + BYTES_PER_WORD * sum(map(len, texts))
        + BYTES_PER_KNN_VALUE * searched
        + BYTES_PER_KNN_ROW * searched // max(1, pipeline.estimator.encoder.layout.n_terms)
    )


def share_one_heap() -> None:
    """Limit glibc to one malloc arena. Call this before any thread starts.

    Otherwise each thread gets an arena that stays at its peak size. Any thread may load a model, so
    the model cache would use about twice its budget.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)
        # glibc keeps free heap of up to twice the largest block freed so far. With less than this,
        # the batches that wait to be counted would fault in new pages, time after time.
        np.empty(HEAP_BLOCK_BYTES, np.uint8)
