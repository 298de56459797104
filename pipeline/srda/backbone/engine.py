"""What runs a network, and the checks that keep a faster precision from changing its answers."""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any, Protocol

import numpy as np

from srda.backbone.names import require_same
from srda.backbone.probes import (
    MAX_CHANGED_ANSWERS,
    MIN_COSINE,
    MIN_INT8_COSINE,
    changed_answers,
    look_alikes,
    probe_pixels,
    worst_cosine,
)
from srda.backbone.spec import ADAPTED, BackboneSpec
from srda.backbone.weights import NO_FILES, BackboneFiles
from srda.stats.rows import Array
from srda_schemas import SrdaError


class Engine(Protocol):
    name: str
    batch: int  # pictures a call
    lanes: int  # calls that can run at once

    def __call__(self, pixels: Array) -> Array:
        """Bytes (n, size, size, 3) to the raw features in float32 (n, d)."""

    def maps(self, pixels: Array) -> tuple[Array, Array]:
        """The features, and what each place in the pictures holds (n, h, w, d)."""


class Rechecked:
    """An engine in half precision. A picture that overflows it is done again in float32."""

    def __init__(self, fast: Engine, exact: Callable[[], Engine]) -> None:
        self.name, self.batch, self.lanes = fast.name, fast.batch, fast.lanes
        self._fast, self._make_exact, self._lock = fast, cache(exact), threading.Lock()

    def __call__(self, pixels: Array) -> Array:
        features = self._fast(pixels)
        overflowed = ~np.isfinite(features).all(axis=1)
        if overflowed.any():
            features[overflowed] = self._exact()(pixels[overflowed])
        return features

    def maps(self, pixels: Array) -> tuple[Array, Array]:
        return self._exact().maps(pixels)

    def _exact(self) -> Engine:
        with self._lock:  # it is made once, and only if it is needed
            return self._make_exact()


def agrees(converted: Engine, original: Engine, spec: BackboneSpec) -> bool:
    """Whether a network still computes the same after its conversion for another engine."""
    assert spec.network
    pixels = probe_pixels(spec.network.size)
    # In int8 the least difference flips some roundings.
    least = MIN_INT8_COSINE if spec.network.quantisation else MIN_COSINE
    return worst_cosine(converted(pixels), original(pixels)) >= least


def keeps_answers(fast: Engine, exact: Engine, spec: BackboneSpec) -> bool:
    """Whether a lower precision tells pictures apart as float32 does."""
    assert spec.network
    pixels = look_alikes(spec.network.size)
    batches = np.split(pixels, range(exact.batch, len(pixels), exact.batch))
    found, wanted = (
        spec.network.embeddings(np.concatenate([engine(batch) for batch in batches]))
        for engine in (fast, exact)
    )
    return changed_answers(found, wanted) <= MAX_CHANGED_ANSWERS


def pinned_module(spec: BackboneSpec, files: BackboneFiles = NO_FILES) -> Any:
    """The torch network of a spec, refused if its weights have changed. Others share it."""
    from srda.backbone.network import load_network

    assert spec.network
    adapted, weights = spec.name.endswith(ADAPTED), files.weights() if files.weights else None
    if adapted and not weights:
        raise SrdaError(f"the weights of {spec.name} are kept in its model; give that with --model")
    module, found = load_network(spec.name, spec.network.quantisation, weights)
    if adapted and weights:  # adapting may also have chosen another transform
        found = found.adapted(weights, spec.network.features)
    require_same(spec, found)
    return module
