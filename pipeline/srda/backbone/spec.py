"""What a model pins about its backbone, so that its embeddings never change meaning."""

import hashlib
import json
from functools import cached_property
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer

from srda.stats.rows import Array

DEFAULT_BACKBONE = "fast"
PAPER_BACKBONE = "resnet18.tv_in1k"
EXTERNAL = "external"
# What may follow a name, in this order.
STRETCH, INT8, ADAPTED = "+stretch", "+int8", "+adapted"
MAX_WIDTH = 8192

Layer = Literal["output", "pooled"]
Transform = Literal["sqrt-l2", "l2"]

# A backbone's id is a digest of its fields. These are left out while they hold their defaults, so
# that a backbone which does not use them has the same id in every release.
_OPTIONAL = ("layer", "shift", "rendering")


class Network(BaseModel):
    """A timm network, and how a picture becomes its input and its output an embedding."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    architecture: str
    weights_sha256: str
    # None, or for int8 the range of the input and of each ReLU's output, by the module's name.
    quantisation: dict[str, float] | None = None
    size: int  # pictures are resized to size × size, with no crop
    interpolation: Literal["bilinear", "bicubic"]  # for reducing; enlarging is always bicubic
    mean: tuple[float, ...]
    std: tuple[float, ...]
    features: Transform
    layer: Layer = "output"  # what the classifier would take, or the mean of the last feature map
    shift: float = 0.0  # added before the square root, to lift the activation's minimum to zero
    rendering: Literal[1, 2] = 1  # see srda_producers.imaging.rendering

    @model_serializer(mode="wrap")
    def _without_unused(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        fields = serialise(self)
        for name in _OPTIONAL:
            if fields.get(name) == Network.model_fields[name].default:
                del fields[name]
        return fields

    def embeddings(self, features: Array) -> Array:
        """The network's raw features (n, d) to embeddings of unit length (n, d)."""
        if self.features == "sqrt-l2":
            features = np.sqrt(np.maximum(features + self.shift, 0))
        return features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-12)


class BackboneSpec(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str  # where to find it; the same weights may be found under another name
    width: int
    network: Network | None  # None: the user sends ready embeddings

    def with_ranges(self, ranges: dict[str, float]) -> "BackboneSpec":
        return self._changed(self.name, quantisation=ranges)

    def adapted(self, weights: bytes, features: Transform | None = None) -> "BackboneSpec":
        """The same network with other weights: a safetensors file, which its model must keep."""
        assert self.network
        return self._changed(
            self.name.removesuffix(ADAPTED).removesuffix(INT8) + ADAPTED,
            weights_sha256=hashlib.sha256(weights).hexdigest(),
            quantisation=None,
            features=features or self.network.features,
        )

    @cached_property
    def id(self) -> str:
        """What an embedding record must name."""
        if self.network is None:
            return self.name.split(":")[1]
        pinned = json.dumps(self.network.model_dump(), sort_keys=True).encode()
        return f"{self.network.architecture}-{hashlib.sha256(pinned).hexdigest()[:12]}"

    def _changed(self, name: str, **fields: Any) -> "BackboneSpec":
        """Made anew, since a copy would keep the cached id."""
        assert self.network
        network = self.network.model_copy(update=fields)
        return BackboneSpec(name=name, width=self.width, network=network)
