"""From an image file's bytes to its upright first frame, within a shared allowance of memory."""

import io
import threading
import warnings
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from typing import Any, NamedTuple

import numpy as np
import pi_heif
from PIL import ExifTags, Image, JpegImagePlugin, TiffImagePlugin, UnidentifiedImageError

from srda_producers.budget import Budget
from srda_producers.imaging import segments, tiffs
from srda_producers.imaging.deep import Deep
from srda_producers.imaging.limits import MAX_DECODING_PIXELS, check_shape, check_size, rejecting
from srda_producers.imaging.signatures import why_unreadable
from srda_producers.imaging.tiffs import Tiff
from srda_schemas import BadRecord

# Named, because some of Pillow's other formats start external programs.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF", "JPEG2000", "PPM")

# For each EXIF orientation: Pillow's operation, which is to transpose or not, and then to step
# through the rows and the columns forwards or backwards.
_TURNS: dict[object, tuple[Image.Transpose, bool, int, int]] = {
    2: (Image.Transpose.FLIP_LEFT_RIGHT, False, 1, -1),
    3: (Image.Transpose.ROTATE_180, False, -1, -1),
    4: (Image.Transpose.FLIP_TOP_BOTTOM, False, -1, 1),
    5: (Image.Transpose.TRANSPOSE, True, 1, 1),
    6: (Image.Transpose.ROTATE_270, True, 1, -1),
    7: (Image.Transpose.TRANSVERSE, True, -1, -1),
    8: (Image.Transpose.ROTATE_90, True, -1, 1),
}
_decoding, _opening_gif = Budget(MAX_DECODING_PIXELS), threading.Lock()

pi_heif.register_heif_opener(thumbnails=False)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS rules
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Tiff|Jpeg)")  # odd metadata
# Pillow holds an image in blocks. glibc keeps freed blocks of up to 32 MiB for the thread that used
# them, so each thread would keep its largest image's memory. Larger ones go back to the system.
Image.core.set_block_size(64 * 2**20)  # type: ignore[attr-defined]


class Frame(NamedTuple):
    pixels: Image.Image | Deep  # upright
    profile: bytes | None
    jpeg: bytes | None = None  # the file, if it holds just these pixels and needs no metadata


def read_header(data: bytes) -> Image.Image | Tiff:
    """Open a file by its content and check the limits, decoding no pixels."""
    if not data:
        raise BadRecord("it is empty")
    check_size(len(data))
    with rejecting():
        try:
            return _opened(data)
        except (BadRecord, MemoryError, Image.DecompressionBombError):
            raise
        except Exception as error:  # decoders have no one error type
            if data.startswith(tiffs.SIGNATURES):
                return Tiff(data)
            if mended := _mended(data):
                return _opened(mended)
            if isinstance(error, UnidentifiedImageError):
                raise BadRecord(why_unreadable(data)) from error
            raise


@contextmanager
def decoded(data: bytes, side: int | None, *, deep: bool) -> Iterator[Frame]:
    """The frame is valid inside the block, which waits while other threads hold too many pixels.

    A JPEG may be reduced, though not below `side` pixels. With `deep`, values of more than 8 bits
    come as they are; without, as Pillow reads them.
    """
    header = read_header(data)
    with rejecting(), ExitStack() as held:
        try:
            frame = held.enter_context(_loaded(header, data, side, deep))
        except (BadRecord, MemoryError):
            raise
        except Exception:  # the pixels may all be there, with something odd around them
            if data.startswith(tiffs.SIGNATURES) and not isinstance(header, Tiff):
                again = _loaded(Tiff(data), data, side, deep)
            elif mended := _mended(data, whole=True):
                again = _loaded(_opened(mended), mended, side, deep)
            else:
                raise
            frame = held.enter_context(again)
        yield frame


def upright(image: Image.Image) -> Image.Image:
    """The image itself if it needs no turning. ImageOps would fail on any oddly typed tag."""
    image.load()  # this turns a TIFF
    turn = _TURNS.get(_orientation(image))
    return image.transpose(turn[0]) if turn else image


def _opened(data: bytes) -> Image.Image:
    # On opening a GIF, Pillow may fill a whole canvas for the second frame, which is never read.
    gif = data.startswith(b"GIF")
    with _opening_gif if gif else nullcontext():
        image = Image.open(io.BytesIO(data), formats=FORMATS)
        if gif:
            image.dispose = None  # type: ignore[attr-defined]
    check_shape(*image.size)
    return image


@contextmanager
def _loaded(
    header: Image.Image | Tiff, data: bytes, side: int | None, deep: bool
) -> Iterator[Frame]:
    if deep and isinstance(header, TiffImagePlugin.TiffImageFile) and _is_deep_tiff(header):
        header = Tiff(data)
    # The allowance counts a pixel as Pillow holds it, in four bytes.
    width, height = size = header.size
    if isinstance(header, Tiff):
        with _decoding.holding(width * height * (header.pixel_bytes + 8) // 4):
            yield _deep_frame(header.read(), header.orientation)
    elif deep and _is_deep(header, data):
        check_shape(width, height, pixel_bytes := 2 * len(header.getbands()))
        with _decoding.holding(width * height * (pixel_bytes + 8) // 4), closing(header):
            yield _deep_frame(_deep_values(header, data), _orientation(header))
    else:
        with _decoding.holding(_draft(header, data, side)), closing(header):
            image, profile = upright(header), header.info.get("icc_profile")
            if image is not header:
                header.close()
            same = image is header and image.size == size and image.mode in ("RGB", "L")
            with closing(image):
                plain = same and header.format == "JPEG" and not profile
                yield Frame(image, profile, data if plain else None)


def _draft(image: Image.Image, data: bytes, side: int | None) -> int:
    """Let a JPEG decode at 1/2, 1/4 or 1/8 scale. Gives the pixels that decoding will hold."""
    whole = image.width * image.height
    if side is None or not isinstance(image, JpegImagePlugin.JpegImageFile):
        return whole
    # One that comes in several scans is held whole at any scale. Pillow has read up to the end of
    # the first scan's header, whose length tells whether that scan has every channel.
    assert image.fp
    all_channels = data.startswith(b"\xff\xda", image.fp.tell() - 8 - 2 * image.layers)
    image.draft(None, (side, side))
    return image.width * image.height if all_channels and "progressive" not in image.info else whole


def _orientation(image: Image.Image) -> object:
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except MemoryError:
        raise
    except Exception:  # viewers ignore a block that they cannot read
        return None


def _is_deep_tiff(image: TiffImagePlugin.TiffImageFile) -> bool:
    tags: Any = image.tag_v2
    bits, kinds = (tags.get(tag, (1,)) for tag in (TiffImagePlugin.BITSPERSAMPLE, 339))
    grey_or_rgb = tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION, 0) in (0, 1, 2)
    return grey_or_rgb and (max(bits) > 8 or max(kinds) > 1)  # signed or float


def _is_deep(image: Image.Image, data: bytes) -> bool:
    if image.format == "PNG":
        return data[24] == 16
    return image.mode.startswith(("I", "F")) or _is_deep_ppm(image, data)


def _is_deep_ppm(image: Any, data: bytes) -> bool:
    return data.startswith(b"P6") and image.tile[0].args[-1] == 65535


def _deep_values(image: Any, data: bytes) -> Deep:
    """Pillow keeps only the top 8 bits of colour, which a 12-bit camera leaves nearly empty."""
    if image.format == "PNG" and (image.mode != "I;16" or "transparency" in image.info):
        import imagecodecs

        values = imagecodecs.png_decode(data)
    elif _is_deep_ppm(image, data):
        shape = image.height, image.width, 3
        values = np.ndarray(shape, ">u2", data, image.tile[0].offset)
    else:
        values = np.asarray(image)
    profile = image.info.get("icc_profile")  # only a photograph has one, and it fills its bits
    return Deep(np.atleast_3d(values), (0, 65535) if profile else None, profile=profile)


def _deep_frame(deep: Deep, orientation: object) -> Frame:
    if turn := _TURNS.get(orientation):
        _, transposed, rows, columns = turn
        values = deep.values.swapaxes(0, 1) if transposed else deep.values
        deep = deep._replace(values=values[::rows, ::columns])
    return Frame(deep, deep.profile)


def _mended(data: bytes, *, whole: bool = False) -> bytes | None:
    """A copy that opens, of a file with odd metadata or no end. `whole`: and has every pixel."""
    jpeg = data.startswith(segments.JPEG)
    if not (jpeg or data.startswith(segments.PNG)):
        return None
    for copy in segments.mended_jpegs(data) if jpeg else segments.mended_pngs(data):
        with suppress(OSError, ValueError, SyntaxError):
            _opened(copy)
            return copy if not (whole and jpeg) or _has_every_pixel(copy) else None
    return None


def _has_every_pixel(jpeg: bytes) -> bool:
    """libjpeg makes up what is missing before the end marker, so try it with other bytes there."""
    checksums = set()
    for filler in (b"", b"\x5a\xc3" * 32):
        image = _opened(jpeg.removesuffix(segments.END_OF_JPEG) + filler + segments.END_OF_JPEG)
        with _decoding.holding(2 * image.width * image.height), closing(image):
            checksums.add(zlib.crc32(image.tobytes()))
            # Cut just before a restart marker, it skips the filler and leaves the rest grey.
            corner = image.getpixel((image.width - 1, image.height - 1))
            if b"\xff\xdd\0\4" in jpeg and np.all(np.asarray(corner) == 128):
                return False
    return len(checksums) == 1
