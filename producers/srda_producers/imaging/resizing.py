"""Make a picture of any mode small, opaque and sRGB."""

import io
import logging
from collections.abc import Iterator
from functools import cache, lru_cache
from importlib.util import find_spec

import numpy as np
from PIL import Image, ImageCms

from srda_producers.imaging.limits import STRIP_PIXELS

BACKGROUND = (255, 255, 255)

_PLAIN_MODES = ("RGB", "L", "CMYK")
# It has no build for Linux on ARM. There Pillow applies the same filters, more slowly.
_HAS_SIMD_RESIZER = find_spec("cykooz_resizer") is not None

Size = tuple[int, int]


def resized(image: Image.Image, size: Size, resample: Image.Resampling) -> Image.Image:
    """Opaque and in 8 bits. Converting makes several copies, so it is done a strip at a time."""
    if _is_plain(image):
        return image.resize(size, resample)
    white = _white(image)
    if image.width * image.height <= STRIP_PIXELS:
        return _opaque(_eight_bit(image, white)).resize(size, resample)
    # Pillow narrows the rows first, and then shortens the columns, so narrowing each strip gives
    # the same pixels. For a tall image it may take the other order, which rounds differently.
    tall = image.height - size[1] > 2 * (image.width - size[0])
    width, joined = image.width if tall else size[0], None
    for top, strip in _strips(image):
        strip = _opaque(_eight_bit(strip, white)).resize((width, strip.height), resample)
        joined = joined or Image.new(strip.mode, (width, image.height))
        joined.paste(strip, (0, top))
    assert joined
    return joined.resize(size, resample)


def quickly_resized(image: Image.Image, size: Size, resample: Image.Resampling) -> Image.Image:
    """The same to the eye in a quarter of the time, with vector instructions. It may be `image`."""
    if not _is_plain(image):
        return resized(image, size, resample)
    if image.size == size:
        return image
    # Averaging blocks first spares a copy of a large picture. The filter still has two to one left.
    across, down = (max(1, old // (2 * new)) for old, new in zip(image.size, size, strict=True))
    if across * down > 1:
        image = image.reduce((across, down))
    return (
        _simd_resized(image, size, resample) if _HAS_SIMD_RESIZER else image.resize(size, resample)
    )


def _simd_resized(image: Image.Image, size: Size, resample: Image.Resampling) -> Image.Image:
    """Through bytes, since the library's own way in depends on Pillow's private C structures."""
    from cykooz_resizer import FilterType, ImageData, PixelType, ResizeAlg, ResizeOptions, Resizer

    layout = "RGBX" if image.mode == "RGB" else image.mode  # four bytes are faster than three
    kind = PixelType.U8 if image.mode == "L" else PixelType.U8x4
    cubic = resample == Image.Resampling.BICUBIC
    method = ResizeAlg.convolution(FilterType.catmull_rom if cubic else FilterType.bilinear)
    source = ImageData(*image.size, kind, image.tobytes("raw", layout))
    Resizer().resize(
        source, target := ImageData(*size, kind), ResizeOptions(method, use_alpha=False)
    )
    return Image.frombytes(image.mode, size, target.get_buffer(), "raw", layout)


def in_srgb(image: Image.Image, profile: bytes | None, *, quickly: bool = False) -> Image.Image:
    """RGB, or still grey. `quickly` skips a profile that is sRGB but for rounding."""
    transform = _to_srgb(profile, image.mode) if profile else None
    if transform and not (quickly and _changes_nothing(transform)):
        return transform.apply(image)
    return image.convert("RGB") if image.mode == "CMYK" else image


def _is_plain(image: Image.Image) -> bool:
    return image.mode in _PLAIN_MODES and not image.has_transparency_data


def _strips(image: Image.Image) -> Iterator[tuple[int, Image.Image]]:
    rows = max(1, STRIP_PIXELS // image.width)
    for top in range(0, image.height, rows):
        yield top, image.crop((0, top, image.width, min(top + rows, image.height)))


def _white(image: Image.Image) -> float | None:
    """The value that the first rendering shows as white in a deep grey image. Else None."""
    if not image.mode.startswith(("I", "F")):
        return None
    peak = max(float(_values(strip).max()) for _, strip in _strips(image))
    # Floats and 32-bit integers state no range: take the smallest usual one that holds them.
    usual = (65535,) if image.mode.startswith("I;16") else (1, 255, 65535, peak)
    white = next(top for top in usual if peak <= top)
    if 0 < peak < white / 8:
        _warn_of_darkness()
    return white


@cache
def _warn_of_darkness() -> None:
    logging.getLogger("srda.pictures").warning(
        "some images use little of their range of values, and this model's backbone sees them "
        "nearly black; learn them with a preset, or with +stretch after the backbone's name"
    )


def _values(image: Image.Image) -> np.ndarray:
    return np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0)


def _eight_bit(image: Image.Image, white: float | None) -> Image.Image:
    """Pillow's own conversion clips deep greys to white."""
    if white is None:
        return image
    values = _values(image)
    grey = (values.clip(0) * (255 / white)).round().astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = BACKGROUND[0]
    return Image.fromarray(grey)


def _opaque(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        flat = Image.new("RGB", image.size, BACKGROUND)
        flat.paste(layer, mask=layer)
        return flat
    return image if image.mode in _PLAIN_MODES else image.convert("RGB")


@lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        # Without its one-pixel cache a transform is safe to share between threads.
        return ImageCms.buildTransform(
            source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except (OSError, ImageCms.PyCMSError):
        return None  # viewers ignore a broken profile too


@lru_cache(maxsize=16)
def _changes_nothing(transform: ImageCms.ImageCmsTransform) -> bool:
    if transform.input_mode != "RGB":
        return False
    colours = (np.indices((16, 16, 16)).reshape(3, 64, 64).T * 17).astype(np.uint8)
    changed = np.asarray(transform.apply(Image.fromarray(colours)), dtype=int)
    return bool(np.abs(changed - colours).max() <= 1)
