import numpy as np
import pytest

from app.monitoring.distributions import distribution
from app.pipeline.schema import Feature


@pytest.mark.parametrize(
    ("edges", "bins"),
    [
        ([2007, 2008], ["up to 2007", "2007 to 2008", "over 2008"]),
        ([2000, 45000], ["up to 2,000", "2,000 to 45,000", "over 45,000"]),
    ],
)
def test_thousands_are_separated_only_where_the_numbers_cannot_be_years(edges, bins):
    feature, counts = Feature.model_construct(name="x", type="numeric"), np.array([0, 1, 1, 1])
    assert distribution(None, feature, np.array(edges, float), counts, counts).bins == bins
