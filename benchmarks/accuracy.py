"""Top-1 of every head in every regime, and how far the default's answers can be trusted."""

import tempfile
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.cases import BACKBONES, Case, Cifar, Grocery, Only, cases
from benchmarks.data import OLD, Data, embedded
from benchmarks.models import entries_of, model_of
from benchmarks.peers import ORDER_FREE, Neighbours, best_setting, taught, top
from benchmarks.table import heading, line
from srda import SRDA
from srda.backbone.spec import INT8, PAPER_BACKBONE
from srda.operations.evaluation import evaluate
from srda.operations.tuning import tune_model
from srda_schemas import SrdaError

SPLITS = 3


def accuracy(cifar: Cifar, shop: Grocery, only: Only = "") -> None:
    """Top-1 on test images. Each peer's setting is chosen on validation images."""
    heading("Data", *ORDER_FREE)
    for case in cases(cifar, shop, only):
        found = []
        for kind in ORDER_FREE.values():
            setting = best_setting(kind, [case.rest], case.validation)
            head = taught(kind, [case.train], case.test.y.max() + 1, [setting])
            found.append(f"{100 * top(head.scores(case.test.X, setting), case.test.y):.1f}")
        line(case.name, *found)


def trust(cifar: Cifar, shop: Grocery, only: Only = "") -> None:
    """The calibration error and the unknown answer, with nothing tuned."""
    heading("Data", "Top-1", "ECE", "Called unknown", "AUROC")
    for case in cases(cifar, shop, only):
        with tempfile.TemporaryDirectory() as folder:
            found = evaluate(model_of(folder, case.train), entries_of(case.test))
        known = np.arange(case.test.y.max() + 1) % 5 != 4
        familiar = SRDA().fit(*case.train.take(known[case.train.y])).score_samples(case.test.X)
        line(
            case.name,
            f"{100 * found['top1']:.1f}",
            f"{found['calibration_error']:.3f}",
            f"{found['known_called_unknown']:.1%}",
            f"{roc_auc_score(known[case.test.y], familiar):.3f}",
        )


def newcomers(cifar: Cifar, shop: Grocery, photos: str, only: Only = "(Grocery|100)$") -> None:
    """Classes of one and two images beside full ones, and alone. PHOTOS are unrelated to them."""
    heading(
        *("Data", "Old alone", "Old", "New", "New by 1-NN", "Two images: unknown"),
        *("One image each: unknown", "Unrelated: unknown"),
    )
    for case in cases(cifar, shop, only):
        backbone = BACKBONES[case.name.split(",")[0]].name
        found = np.mean([_beside_full_classes(case, seed) for seed in range(SPLITS)], axis=0)
        first = SRDA().fit(*case.train.first(1))
        strangers = embedded(photos, backbone, label="photo").X
        unknown = [first.is_unknown(X).mean() for X in (case.test.X, strangers)]
        line(case.name, *(f"{100 * each:.1f}" for each in (*found, *unknown)))


def _beside_full_classes(case: Case, seed: int) -> list[float]:
    train, test = case.train.few_new(seed, 1, case.test)
    old, new = test.take(test.y < OLD), test.take(test.y >= OLD)
    both, nearest = SRDA().fit(*train), taught(Neighbours, [train], train.y.max() + 1, [1])
    return [
        SRDA().fit(*train.take(train.y < OLD)).score(*old),
        both.score(*old),
        both.score(*new),
        top(nearest.scores(new.X, 1), new.y),
        SRDA().fit(*case.train.few_new(seed, 2, case.test)[0]).is_unknown(new.X).mean(),
    ]


def operating_points(cifar: Cifar, shop: Grocery, only: Only = "^MobileNetV3[^,]*,[^,]*$") -> None:
    """Targets set on one half of the test images, and what they give on the other half."""
    heading(
        "Data", "Unknown, tuned", "Precision for 0.98", "Coverage", "False alarms for 5 %", "Caught"
    )
    for case in cases(cifar, shop, only):
        first, second = case.test.split(0.5)
        with tempfile.TemporaryDirectory() as folder:
            model = model_of(folder, case.train)
            try:
                tune_model(model.store, entries_of(first), model.embedder, precision=0.98)
            except SrdaError:
                tune_model(model.store, entries_of(first), model.embedder)
            accepted = evaluate(model, entries_of(second))
        # A tenth of the classes together are "ok", and the model has seen nothing else.
        train, first, second = (
            Data(X, (y % 10 > 0).astype(int)) for X, y in (case.train, first, second)
        )
        with tempfile.TemporaryDirectory() as folder:
            model = model_of(folder, train.take(train.y == 0))
            tune_model(model.store, entries_of(first), model.embedder, normal=0, false_alarms=0.05)
            alarms = evaluate(model, entries_of(second))
        shares = [accepted["precision"], accepted["coverage"]]
        shares += [alarms["false_alarms"], alarms["alarm_recall"]]
        shown = (f"{share['value']:.1%}" if share else "refused" for share in shares)
        line(case.name, f"{accepted['known_called_unknown']:.1%}", *shown)


def int8(cifar: Cifar) -> None:
    """What quantising ResNet-18 costs in top-1."""
    heading("Backbone", "CIFAR-100")
    for name in (PAPER_BACKBONE, PAPER_BACKBONE + INT8):
        train, test = (
            embedded(str(Path(cifar, f"cifar100-{part}.zip")), name) for part in ("train", "test")
        )
        line(name, f"{100 * SRDA().fit(*train).score(*test):.2f}")
