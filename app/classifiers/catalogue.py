"""Every method, by name."""

from app.classifiers.base import Classifier
from app.classifiers.fisher import Fisher
from app.classifiers.knn import Knn
from app.classifiers.lda import Lda
from app.classifiers.logistic import Logistic
from app.classifiers.qda import Qda

_METHODS: list[type[Classifier]] = [
    Knn,
    Lda,
    Qda,
    Logistic,
    Fisher,
]

CLASSIFIERS = {method.name: method for method in _METHODS}
