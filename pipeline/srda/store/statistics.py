"""The bytes of a class's file and of the pooled one, in safetensors."""

import json

import numpy as np
from safetensors import numpy as safetensors

from srda.stats.moments import KEPT_ROWS, Moments
from srda.stats.rows import Array, Rows
from srda.stats.welford import Centre, Scatter

HEADER_BYTES = 1024  # a class file's list of its tensors is shorter than this


def class_file_bytes(width: int, images: int = KEPT_ROWS) -> int:
    """About how large the file of such a class is. By default, the largest that there can be."""
    scatter = 4 * width**2 if images > width // 2 else 0
    return HEADER_BYTES + 8 * width + scatter + min(images, KEPT_ROWS) * (2 * width + 16)


def rows_kept(header: bytes) -> int:
    """How many rows a class file holds, from its first HEADER_BYTES."""
    size = int.from_bytes(header[:8], "little")
    return json.loads(header[8 : 8 + size])["rows"]["shape"][0]


def moments_bytes(moments: Moments) -> bytes:
    (size, mean, *weights), kept, scatter = moments.parts()
    tensors = {"count": np.array([size]), "mean": mean, "weight": np.array(weights, dtype=float)}
    tensors |= {"rows": np.ascontiguousarray(kept.vectors), "times": kept.times}
    tensors |= {} if kept.groups is None else {"groups": kept.groups}
    return safetensors.save(tensors | (_scatter_tensors(scatter) if scatter else {}))


def moments_from(data: bytes) -> Moments:
    tensors = safetensors.load(data)
    centre = _centre(tensors)
    scatter = _scatter(tensors, len(centre.mean)) if "scatter" in tensors else None
    return Moments(centre, Rows(tensors["rows"], tensors["times"], tensors.get("groups")), scatter)


def centre_from(data: bytes) -> Centre:
    return _centre(safetensors.load(data))


def scatter_bytes(scatter: Scatter) -> bytes:
    return safetensors.save(_scatter_tensors(scatter))


def scatter_from(data: bytes, width: int) -> Scatter:
    return _scatter(safetensors.load(data), width)


def _centre(tensors: dict[str, Array]) -> Centre:
    return Centre(int(tensors["count"][0]), tensors["mean"], *tensors["weight"].tolist())


def _scatter_tensors(scatter: Scatter) -> dict[str, Array]:
    return {"scatter": scatter.packed(), "scatter_time": np.array([scatter.time], dtype=float)}


def _scatter(tensors: dict[str, Array], width: int) -> Scatter:
    return Scatter(width, tensors["scatter"], float(tensors["scatter_time"][0]))
