"""Save a NumPy array or a tensor as an image file, losing nothing that it shows."""

import io
from typing import Any

import numpy as np
from PIL import Image

from srda_producers.imaging.deep import Values
from srda_producers.imaging.limits import check_shape
from srda_producers.imaging.thumbnails import encoded
from srda_schemas import BadRecord

_CHANNELS = (1, 3, 4)
_OVERSHOOT = 0.2  # of the range; a bicubic resize of floats leaves about this at sharp edges


def array_file(array: Any) -> bytes:
    """From (height, width), or with 1, 3 (RGB) or 4 (RGBA) channels as the last or first axis."""
    if hasattr(array, "detach"):  # a torch tensor, which may be on a GPU or in bfloat16
        array = array.detach().cpu()
        array = array.float() if array.is_floating_point() else array
        array = array.numpy()
    values = _channels_last(np.asarray(array))
    height, width, channels = values.shape
    check_shape(width, height, channels * values.itemsize)
    if (eight := _as_bytes(values)) is not None:
        return encoded(Image.fromarray(eight[..., 0] if eight.shape[2] == 1 else eight), "PNG")
    import tifffile

    # Deep values stay deep: how to show them is for the model's rendering to say.
    values = values.astype(_pillows_type(values))
    grey = values.shape[2] == 1
    tifffile.imwrite(
        out := io.BytesIO(),
        values[..., 0] if grey else values,
        photometric="minisblack" if grey else "rgb",
        metadata=None,
    )
    return out.getvalue()


def _channels_last(values: Values) -> Values:
    shape = values.shape
    if values.dtype.kind not in "buif":
        raise BadRecord(f"it is an array of {values.dtype}, not of pixel values")
    if values.ndim == 4 and len(values) == 1:  # a batch of one
        values = values[0]
    if values.size and values.ndim == 2:
        return values[..., None]
    if values.size and values.ndim == 3 and values.shape[2] in _CHANNELS:
        return values
    if values.size and values.ndim == 3 and len(values) in _CHANNELS:
        return np.moveaxis(values, 0, 2)
    raise BadRecord(
        f"an array of shape {shape} is not one image; give (height, width), or that with 1, 3 or 4 "
        "channels before or after"
    )


def _as_bytes(values: Values) -> Values | None:
    """The 8-bit picture that the values stand for. None if they are measurements."""
    if values.dtype == np.uint8:
        return values
    if values.dtype == bool:
        return values * np.uint8(255)
    low, high = float(values.min()), float(values.max())  # NaN fails every test below
    if values.dtype.kind != "f":
        # Arithmetic leaves bytes in wider integers, but a camera's 16 bits may just be dark.
        return values.astype(np.uint8) if values.itemsize > 2 and 0 <= low <= high < 256 else None
    colour = values.shape[2] > 1
    for white in (1, 255):
        if low >= -_OVERSHOOT * (white if high > 32 else 1) and high <= white * (1 + _OVERSHOOT):
            scaled = values.astype(np.float32) * (255 / white)
            rounded = scaled.round().clip(0, 255)
            were_bytes = np.abs(scaled - rounded).max() < 0.01
            if were_bytes or (colour and (white == 1 or high > 32)):
                return rounded.astype(np.uint8)
    if colour and low < 0:
        raise BadRecord(
            f"its values run from {low:.3g} to {high:.3g}, as if normalised for a network; give "
            "the picture from before that, in 0 to 1 or 0 to 255"
        )
    return None


def _pillows_type(values: Values) -> type:
    """Of the types that both renderings read alike, one that holds these values."""
    fits = values.dtype.kind != "f" and 0 <= values.min() <= values.max() <= 65535
    return np.uint16 if fits else np.float32
