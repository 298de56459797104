"""Finding mislabels, and following classes that change."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.data import Data, embedded
from benchmarks.models import external, model_of, records_of, requests_of
from benchmarks.table import heading, line
from srda import Model
from srda.backbone.spec import DEFAULT_BACKBONE
from srda.operations import review
from srda.store.snapshot import Snapshot
from srda_schemas import now

STEPS, HALF_LIFE_STEPS = 40, 2


def mislabels(train: str, backbone: str = DEFAULT_BACKBONE) -> None:
    """Swap 5 % of the labels, and count those among the first 5 % that `srda review` lists."""
    (X, y), random = embedded(train, backbone), np.random.default_rng(0)
    swapped, classes = random.choice(len(y), len(y) // 20, replace=False), y.max() + 1
    y[swapped] = (y[swapped] + random.integers(1, classes, len(swapped))) % classes
    with tempfile.TemporaryDirectory() as folder:
        store = model_of(folder, Data(X, y)).store
        listed = review.suspects(Snapshot(store, store.manifest()), len(swapped))
    heading("Swapped", "Listed among as many")
    line(len(swapped), f"{np.isin([int(each.id) for each in listed], swapped).mean():.1%}")


def drift(train: str, test: str, plot: Path = Path("drift.png")) -> None:
    """Ten labels, of which each halfway takes on the look of the next."""
    learned, held = (embedded(source, DEFAULT_BACKBONE) for source in (train, test))
    learned, held = learned.take(learned.y < 11), held.take(held.y < 11)
    random, start = np.random.default_rng(0), now() - STEPS * 10**6
    axes = (figure := Figure((7, 3.2), layout="constrained")).subplots()
    heading("Model", "Top-1 before the change", "Just after", "At the end")
    for name, half_life in (
        ("Plain", None),
        (f"Half-life of {HALF_LIFE_STEPS} steps", HALF_LIFE_STEPS),
    ):
        with tempfile.TemporaryDirectory() as folder:
            model, curve = (
                Model(folder, backbone=external(learned.X.shape[1]), half_life=half_life),
                [],
            )
            for step in range(STEPS):
                shown, asked = (_looks(data, step >= STEPS // 2) for data in (learned, held))
                if step % (STEPS // 2) == 0:
                    order = np.array_split(random.permutation(len(shown.y)), STEPS // 2)
                batch = shown.take(order[step % (STEPS // 2)])
                records = records_of(batch, first=step * len(shown.y))
                model.submit([replace(each, timestamp=start + step * 10**6) for each in records])
                answers = [int(each.label) for each in model.answer(requests_of(asked.X))]
                curve.append(100 * np.mean(answers == asked.y))
        axes.plot(range(1, STEPS + 1), curve, label=name)
        line(name, curve[STEPS // 2 - 1], curve[STEPS // 2], curve[-1])
    axes.axvline(STEPS / 2 + 0.5, color="grey", linestyle=":")
    axes.set(xlabel="Step", ylabel="Top-1 on the present look, %", ylim=(0, 100))
    axes.legend()
    figure.savefig(plot, dpi=90)


def _looks(data: Data, changed: bool) -> Data:
    labels = data.y - changed
    return Data(data.X, labels).take((labels >= 0) & (labels < 10))
