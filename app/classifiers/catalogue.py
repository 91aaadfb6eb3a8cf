"""The classifiers, indexed by name."""

from app.classifiers.base import Classifier
from app.classifiers.discriminant.fisher import Fisher
from app.classifiers.discriminant.lda import Lda
from app.classifiers.discriminant.qda import Qda
from app.classifiers.knn.classifier import Knn
from app.classifiers.least_squares import LeastSquares
from app.classifiers.logistic.classifier import Logistic
from app.classifiers.naive_bayes import NaiveBayes
from app.classifiers.nearest_centroid import NearestCentroid
from app.classifiers.perceptron import Perceptron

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
