"""The classifiers, indexed by name."""

from app.classifiers.base import Classifier
from app.classifiers.fisher import Fisher
from app.classifiers.knn import Knn
from app.classifiers.lda import Lda
from app.classifiers.least_squares import LeastSquares
from app.classifiers.logistic import Logistic
from app.classifiers.naive_bayes import NaiveBayes
from app.classifiers.nearest_centroid import NearestCentroid
from app.classifiers.perceptron import Perceptron
from app.classifiers.qda import Qda

_METHODS: list[type[Classifier]] = [
    Knn,
    Lda,
    Qda,
    Logistic,
    Fisher,
    NaiveBayes,
    Perceptron,
    LeastSquares,
    NearestCentroid,
]

CLASSIFIERS = {method.name: method for method in _METHODS}
