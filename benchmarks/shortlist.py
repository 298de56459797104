"""What the shortcuts in scoring gain and cost, on real embeddings."""

import numpy as np

from benchmarks.cases import Cifar, Grocery, Only, cases
from benchmarks.speed.head import fitted_qda, query_rate
from benchmarks.table import heading, line
from srda import SRDA


def shortlist(cifar: Cifar, shop: Grocery, only: Only = "") -> None:
    """Agreement with the full rule, and queries a second. Run nothing else meanwhile."""
    heading("Data", "Agrees", "Default", "Full rule", "QDA")
    for name, train, test, *_ in cases(cifar, shop, only):
        models = [SRDA(shortlist=size).fit(*train) for size in (SRDA().shortlist, None)]
        short, full = (model.predict(test.X) for model in models)
        qda = fitted_qda(len(models[0].classes_), test.X.shape[1])
        rates = [query_rate(model, test.X[:5000], 3) for model in (*models, qda)]
        line(name, f"{np.mean(short == full):.2%}", *rates)
