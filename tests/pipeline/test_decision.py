import numpy as np
import pytest

from app.classifiers.predictions import Predictions
from app.pipeline.postprocessing import DecisionRule, Sigmoid, calibrate


def choices(rule, probabilities):
    probabilities = np.array(probabilities)
    own = Predictions(np.log(probabilities), probabilities.argmax(axis=1), probabilities)
    return rule.decide(own).choices.tolist()


def test_with_no_threshold_or_costs_the_classifiers_choice_stands():
    assert choices(DecisionRule(positive=1), [[0.6, 0.4], [0.4, 0.6]]) == [0, 1]


@pytest.mark.parametrize(("positive", "expected"), [(1, [0, 0, 1, 1]), (0, [0, 0, 0, 1])])
def test_the_positive_class_wins_only_above_the_threshold(positive, expected):
    probabilities = [[0.9, 0.1], [0.75, 0.25], [0.7, 0.3], [0.25, 0.75]]
    assert choices(DecisionRule(positive=positive, threshold=0.25), probabilities) == expected


def test_costs_pick_the_least_expected_cost_with_the_truth_by_row():
    # Missing class 1 costs five times a false alarm, so it wins above a probability of 1/6.
    assert choices(DecisionRule(costs=[[0, 1], [5, 0]]), [[0.84, 0.16], [0.83, 0.17]]) == [0, 1]


def test_costs_can_pick_the_least_likely_of_three_classes():
    costs = [[0, 10, 1], [10, 0, 1], [1, 1, 0]]
    assert choices(DecisionRule(costs=costs), [[0.5, 0.4, 0.1]]) == [2]


def test_equal_expected_costs_keep_the_classifiers_choice():
    assert choices(DecisionRule(costs=[[0, 3], [1, 0]]), [[0.25, 0.75]]) == [1]


def test_without_probabilities_a_rule_changes_nothing():
    own = Predictions(np.array([[2, 1.0]]), np.array([0]))
    assert DecisionRule(positive=1, threshold=0).decide(own).choices.tolist() == [0]


def test_calibration_chooses_again_and_keeps_the_scores():
    own = Predictions(np.array([[1, 0.0]]), np.array([0]))
    found = calibrate(own, Sigmoid(slopes=np.ones(2), intercepts=np.array([-2, 2.0])))
    assert (found.choices.tolist(), found.scores.tolist()) == ([1], [[1, 0]])
    assert found.probabilities[0, 1] == pytest.approx(1 / (1 + np.exp(-1)))
