from itertools import product

import numpy as np
import pytest

from app.compute.arrays import all_true, any_true


@pytest.mark.parametrize("view", [np.s_[:], np.s_[:, ::2], np.s_[:1], np.s_[:0]])
@pytest.mark.parametrize("order", "CF")
def test_all_true_and_any_true_agree_with_numpy_in_any_layout(view, order):
    for cells in product([False, True], repeat=6):
        flags = np.array(np.reshape(cells, (2, 3)), order=order)[view]
        assert (all_true(flags), any_true(flags)) == (flags.all(), flags.any())
