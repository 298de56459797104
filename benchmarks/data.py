"""Real data sets as embeddings, cached, and the splits that are made of them."""

import gzip
import io
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from safetensors.numpy import load_file, save

from srda.backbone.embedder import Embedder
from srda.backbone.names import resolve
from srda.cli.demo_steps import digits
from srda.inference.classifier import batches
from srda.local.cache import cache_folder, write_whole
from srda.stats.rows import Array
from srda_producers.sources import Entry, open_source
from srda_schemas import ImageRequest, content_id

FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist
OLD, NEW = 40, 10


class Data(NamedTuple):
    X: Array  # (n, d) float32, rounded as the ledger rounds
    y: Array  # (n,): the label's place in name order

    def take(self, which: Array) -> "Data":
        return Data(self.X[which], self.y[which])

    def ranks(self) -> Array:
        """Each row's place within its class."""
        order = np.argsort(self.y, kind="stable")
        ranks = np.empty(len(order), dtype=int)
        ranks[order] = np.arange(len(order)) - np.searchsorted(self.y[order], self.y[order])
        return ranks

    def first(self, count: int) -> "Data":
        return self.take(self.ranks() < count)

    def long_tail(self) -> "Data":
        """The k-th class keeps its first n · 0.02^(k / last k) rows."""
        sizes = np.bincount(self.y)
        kept = (sizes * 0.02 ** (np.arange(len(sizes)) / (len(sizes) - 1))).astype(int)
        return self.take(self.ranks() < np.maximum(kept, 1)[self.y])

    def split(self, share: float) -> tuple["Data", "Data"]:
        """A random share of each class is the second. Both keep the order, which regimes go by."""
        order, held = np.random.default_rng(0).permutation(len(self.y)), np.empty(len(self.y), bool)
        held[order] = self.take(order).ranks() < share * np.bincount(self.y)[self.y[order]]
        return self.take(~held), self.take(held)

    def few_new(self, seed: int, size: int, other: "Data") -> tuple["Data", "Data"]:
        """Forty whole classes and ten of so many images, numbered so; and `other` of the same."""
        random = np.random.default_rng(seed)
        numbers = np.full(self.y.max() + 1, -1)
        numbers[random.permutation(np.unique(other.y))[: OLD + NEW]] = np.arange(OLD + NEW)
        mixed = self.take(random.permutation(len(self.y)))
        train, test = (Data(X, numbers[y]).take(numbers[y] >= 0) for X, y in (mixed, other))
        return train.take((train.y < OLD) | (train.ranks() < size)), test


def grocery(folder: Path, backbone: str) -> list[Data]:
    """Its training, validation and test images. `folder` holds train, val and test."""
    parts = [sorted((folder / part).rglob("*.jpg")) for part in ("train", "val", "test")]
    names = sorted({path.parent.name for path in parts[0]})
    return [
        _cached(f"{paths[0]} {len(paths)}", backbone, partial(_by_own_folder, paths), names)
        for paths in parts
    ]


def _by_own_folder(paths: list[Path]) -> list[Entry]:
    return [Entry(str(path), path.read_bytes, path.parent.name) for path in paths]


def embedded(
    source: str, backbone: str, per_class: int | None = None, label: str | None = None
) -> Data:
    """`source` is anything that `srda learn` reads, or digits, fashion-train or fashion-test."""

    def entries() -> list[Entry]:
        seen: Counter[str | None] = Counter()
        found = []
        for entry in open_source(_named(source) or source, label=label):
            seen[entry.label] += 1
            if entry.label and seen[entry.label] <= (per_class or np.inf):
                found.append(entry)
        return found

    return _cached(f"{source} {per_class}", backbone, entries)


def _cached(
    source: str, backbone: str, read: Callable[[], list[Entry]], names: list[str] | None = None
) -> Data:
    spec = resolve(backbone)
    key = content_id(f"{source} {spec.id}".encode())
    file = cache_folder("benchmarks") / f"{key}.safetensors"
    if not file.exists():
        entries = read()
        embedder, parts = Embedder(spec), []
        for batch in batches(entries):
            vectors, failures = embedder([each for each in batch if isinstance(each, ImageRequest)])
            if failures or len(vectors) < len(batch):
                raise SystemExit(f"{source} holds bad images; `srda learn` names them")
            parts.append(vectors.astype(np.float16))
        labels = [entry.label or "" for entry in entries]
        y = np.searchsorted(names or sorted(set(labels)), labels)
        write_whole(file, save({"X": np.concatenate(parts), "y": y}))
    arrays = load_file(file)
    return Data(arrays["X"].astype(np.float32), arrays["y"])


def _named(name: str) -> list[Entry] | None:
    if name == "digits":
        return list(digits())
    parts = {"fashion-train": "train", "fashion-test": "t10k"}
    return list(_fashion(parts[name])) if name in parts else None


def _fashion(part: str) -> Iterator[Entry]:
    def read(kind: str, header: int) -> Array:
        data = gzip.decompress((FASHION / f"{part}-{kind}-ubyte.gz").read_bytes())
        return np.frombuffer(data, np.uint8, offset=header)

    images = read("images-idx3", 16).reshape(-1, 28, 28)
    for number, label in enumerate(read("labels-idx1", 8)):
        Image.fromarray(images[number]).save(png := io.BytesIO(), "PNG")
        yield Entry(f"{part}[{number}]", png.getvalue, str(label))
