"""Frames of a video file or a camera's stream, at a chosen rate."""

import io
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from srda_producers.sources.entry import Entry, Slices, shown_url, source_of
from srda_producers.sources.options import Options
from srda_schemas import SrdaError

DEFAULT_FPS = 1.0
NETWORK_SECONDS = 10  # to connect, and to wait for more
_TIMELESS = {"mpjpeg"}  # formats whose frames have no times of their own


def video_entries(path: str, options: Options) -> list[Entry]:
    """The frames wait in a temporary file, since a video can only be decoded in order."""
    spool = Slices()
    with opened(path) as video:
        return [
            frame_entry(path, seconds, spool.append(jpeg))
            for seconds, jpeg in frames(video, options.fps or DEFAULT_FPS)
        ]


def frame_entry(video: str, seconds: float, read: Callable[[], bytes]) -> Entry:
    """A video's frames are alike, so they are one group."""
    name = source_of(shown_url(video))
    return Entry(f"{name}#t={seconds:.3f}", read, metadata={"group": name})


@contextmanager
def opened(source: str) -> Iterator[Any]:
    try:
        import av
    except ImportError as error:
        raise SrdaError("reading video needs PyAV, the video extra: pip install av") from error
    # Over UDP a busy receiver loses packets, and with them parts of frames.
    settings = {"rtsp_transport": "tcp"} if source.startswith("rtsp") else {}
    address = source if "://" in source else f"file:{source}"
    try:
        with av.open(address, options=settings, timeout=NETWORK_SECONDS) as video:
            if not video.streams.video:
                raise SrdaError(f"{shown_url(source)} holds no video")
            yield video
    except av.FFmpegError as error:
        # Not chained, since the library's message repeats the address with its password.
        raise SrdaError(f"cannot read the video {shown_url(source)}: {error.strerror}") from None


def frames(video: Any, fps: float) -> Iterator[tuple[float, bytes]]:
    """The first frame in each 1/fps seconds, upright, as a JPEG with its time."""
    stream = video.streams.video[0]
    seconds, before, last = 0.0, math.inf, None
    for frame in video.decode(stream):
        timeless = frame.time is None or video.format.name in _TIMELESS
        moment = time.monotonic() if timeless else frame.time
        seconds += max(moment - before, 0)  # a camera's clock may jump back
        before = moment
        if (interval := math.floor(seconds * fps + 1e-6)) != last:
            last, jpeg = interval, io.BytesIO()
            picture = frame.to_image().rotate(frame.rotation, expand=True)
            picture.save(jpeg, "JPEG", quality=95, subsampling=0)
            yield seconds, jpeg.getvalue()
