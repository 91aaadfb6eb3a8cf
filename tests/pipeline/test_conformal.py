import numpy as np
import pytest

from app.pipeline.postprocessing import Conformal

# Nine held-out rows gave their true class 0.9, 0.8, ... 0.1.
NINE = Conformal(cutoffs=np.arange(9, 0, -1) / 10, covered=np.arange(1, 10))


@pytest.mark.parametrize(("coverage", "cutoff"), [(0.5, 0.5), (0.7, 0.3), (0.71, 0.2), (0.9, 0.1)])
def test_the_cutoff_is_that_of_the_row_ranked_n_plus_one_times_the_coverage(coverage, cutoff):
    probabilities = np.array([[cutoff + 0.01, cutoff, cutoff - 0.01]])
    assert NINE.sets(probabilities, coverage).tolist() == [[True, True, False]]


def test_a_coverage_that_so_few_rows_cannot_promise_gives_every_class():
    assert NINE.sets(np.array([[1, 0.0]]), 0.95).all()


def test_a_rank_between_two_cutoffs_takes_the_lower_and_so_covers_more():
    table = Conformal(cutoffs=np.array([0.8, 0.3]), covered=np.array([50, 99]))
    probabilities = np.array([[0.6, 0.4]])
    assert table.sets(probabilities, 0.5).tolist() == [[False, False]]
    assert table.sets(probabilities, 0.51).tolist() == [[True, True]]
