"""How large an image may be, and the refusal of one that is larger or damaged."""

from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image

from srda_schemas import BadRecord

MAX_BYTES = 128 * 2**20
MAX_PIXELS = 120_000_000
MAX_SIDE = 1_000_000  # decoding and resizing also take memory for each row and column
MAX_DEEP_BYTES = 6 * MAX_PIXELS  # once unpacked; enough for three channels of 16 bits
# Over all threads. The largest image leaves room for ordinary ones beside it.
MAX_DECODING_PIXELS = MAX_PIXELS + 30_000_000
STRIP_PIXELS = 2**20  # converting makes several copies, so it is done this much at a time

_TOO_MANY_PIXELS = f"it is past the limit of {MAX_PIXELS // 10**6} megapixels"


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise BadRecord(f"its {size:,} bytes are past the limit of {MAX_BYTES >> 20} MiB")


def check_shape(width: int, height: int, pixel_bytes: int = 4) -> None:
    if width * height > MAX_PIXELS:
        raise BadRecord(_TOO_MANY_PIXELS)
    if max(width, height) > MAX_SIDE:
        raise BadRecord(f"it is past the limit of {MAX_SIDE:,} pixels a side")
    if width * height * pixel_bytes > MAX_DEEP_BYTES:
        raise BadRecord(f"its pixels unpack past the limit of {MAX_DEEP_BYTES // 10**6} MB")


@contextmanager
def rejecting() -> Iterator[None]:
    """Turn a decoder's error into the reason why a record is bad."""
    try:
        yield
    except (BadRecord, MemoryError, ImportError):
        raise  # the last two are the machine's fault: rejecting the image would lose it
    except Image.DecompressionBombError as error:
        raise BadRecord(_TOO_MANY_PIXELS) from error
    except Exception as error:  # decoders have no one error type
        raise BadRecord(f"it is truncated or damaged: {error}") from error
