"""How many labels it takes to learn new classes from the inbox, by groups and one by one."""

import shutil
import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument

from benchmarks.data import Data, grocery
from benchmarks.models import model_of, records_of, requests_of
from benchmarks.table import heading, line
from srda import Model
from srda.backbone.spec import DEFAULT_BACKBONE

GOAL = 0.9  # of the accuracy that labelling every image gives
STEP = 5  # single labels between measurements; the crossing is interpolated


def inbox(
    folder: Annotated[Path, Argument(help="Grocery's `dataset` folder, as it is published.")],
    untaught: int = 20,
    draws: int = 5,
    backbone: str = DEFAULT_BACKBONE,
) -> None:
    """Labels needed for 90 % of the accuracy that labelling the whole inbox gives.

    The untaught classes' test images wait in the inbox, and their training images measure accuracy.
    """
    train, _, test = grocery(folder, backbone)
    heading("Draw", "Waiting", "All labelled, %", "Group labels", "Purity, %", "Single labels")
    rows = []
    for draw in range(draws):
        random = np.random.default_rng(draw)
        new = random.choice(np.unique(train.y), untaught, replace=False)
        waiting, held = test.take(np.isin(test.y, new)), train.take(np.isin(train.y, new))
        waiting = waiting.take(random.permutation(len(waiting.y)))
        with tempfile.TemporaryDirectory(prefix="srda-benchmark-") as scratch:
            model_of(start := Path(scratch, "start"), train.take(~np.isin(train.y, new)))
            whole, singly, grouped = (
                Model(shutil.copytree(start, Path(scratch, name))) for name in "abc"
            )
            whole.submit(records := list(records_of(waiting, first=len(train.y))))
            goal = GOAL * (best := _accuracy(whole, held))
            groups, purity = _by_groups(grouped, waiting, held, goal)
            curve = [0.0]
            while curve[-1] < goal:
                singly.submit(records[STEP * (len(curve) - 1) :][:STEP])
                curve.append(_accuracy(singly, held))
        singles = STEP * (len(curve) - 1 - (curve[-1] - goal) / (curve[-1] - curve[-2]))
        rows.append((len(waiting.y), 100 * best, groups, 100 * purity, singles))
        line(draw, *rows[-1])
    line("Mean", *np.mean(rows, axis=0).tolist())


def _by_groups(model: Model, waiting: Data, held: Data, goal: float) -> tuple[float, float]:
    """The first group gets its commonest true label, on every image in it, right or wrong.

    Gives the count of labels, infinite if the inbox runs out, and the share that was right.
    """
    added = model.inbox.add(requests_of(waiting.X), everything=True)
    truth = {each.id: label for each, label in zip(added, waiting.y, strict=True)}
    right: list[bool] = []
    for count in range(1, len(truth) + 1):
        if not (groups := model.inbox.groups()):
            break
        labels = np.array([truth[id] for id in groups[0].ids])
        model.inbox.label(groups[0], name := int(np.bincount(labels).argmax()))
        right += (labels == name).tolist()
        if _accuracy(model, held) >= goal:
            return count, float(np.mean(right))
    return np.inf, float(np.mean(right))


def _accuracy(model: Model, held: Data) -> float:
    answers = model.answer(requests_of(held.X), top=1)
    return float(np.mean([a.label == str(y) for a, y in zip(answers, held.y, strict=True)]))
