"""The data sets and regimes on which accuracy is measured."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

from typer import Argument, Option

from benchmarks.data import Data, embedded, grocery
from srda.backbone.spec import DEFAULT_BACKBONE, PAPER_BACKBONE

Cifar = Annotated[Path, Argument(help="Holds cifar100-train.zip and cifar100-test.zip.")]
Grocery = Annotated[Path, Argument(help="The Grocery Store Dataset's folder `dataset`.")]
Only = Annotated[str, Option(help="Only the rows whose names match this regular expression.")]


class Backbone(NamedTuple):
    """Slower ones get only the first so many training and test images of each class."""

    name: str
    cifar: tuple[int | None, int | None]
    fashion: tuple[int, int]


BACKBONES = {
    "MobileNetV3": Backbone(DEFAULT_BACKBONE, (None, None), (2000, 500)),
    "ResNet-18": Backbone(PAPER_BACKBONE, (60, 20), (600, 200)),
    "DINOv2-small": Backbone("accurate", (20, 10), (150, 50)),
}
REGIMES: dict[str, Callable[[Data], Data]] = {
    "": lambda data: data,
    ", long tail": Data.long_tail,
    ", 5 a class": lambda data: data.first(5),
}
VALIDATION = 2000  # images, at most


class Case(NamedTuple):
    name: str
    train: Data
    test: Data
    # Settings are chosen by learning the first of these and scoring the second.
    rest: Data
    validation: Data


def cases(cifar: Path, shop: Path, only: str = "") -> Iterator[Case]:
    """Grocery has validation images of its own. The others give up a tenth of theirs."""
    for title, backbone in BACKBONES.items():
        for data_set in ("Grocery", "CIFAR-100", "Fashion-MNIST", "Digits"):
            for suffix, regime in REGIMES.items():
                name = f"{title}, {data_set}{suffix}"
                if (not suffix or data_set == "CIFAR-100") and re.search(only, name):
                    train, test, rest, validation = _splits(data_set, backbone, cifar, shop)
                    yield Case(name, regime(train), test, regime(rest), validation)


def _splits(name: str, backbone: Backbone, cifar: Path, shop: Path) -> tuple[Data, ...]:
    if name == "Grocery":
        train, validation, test = grocery(shop, backbone.name)
        return train, test, train, validation
    if name == "Digits":
        train, test = embedded("digits", backbone.name).split(0.5)
    else:
        sources = [str(cifar / f"cifar100-{part}.zip") for part in ("train", "test")]
        sizes = backbone.cifar
        if name == "Fashion-MNIST":
            sources, sizes = ["fashion-train", "fashion-test"], backbone.fashion
        train, test = (embedded(a, backbone.name, b) for a, b in zip(sources, sizes, strict=True))
    rest, validation = train.split(0.1)
    return train, test, rest, validation.first(VALIDATION // (train.y.max() + 1))
