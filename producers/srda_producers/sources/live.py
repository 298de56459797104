"""Sources with no end: a watched folder, and a camera's stream."""

import os
import queue
import threading
from collections.abc import Generator
from contextlib import closing, suppress
from functools import partial
from typing import Any

from srda_producers.sources.entry import Entry, shown_url
from srda_producers.sources.options import Options, log
from srda_producers.sources.video import DEFAULT_FPS, frame_entry, frames, opened
from srda_producers.sources.watch import POLL_SECONDS, watched_entries
from srda_schemas import SrdaError

WAITING_FRAMES = 256
RECONNECT_SECONDS = 2
_CAMERAS = ("rtsp://", "rtsps://", "rtmp://", "rtmps://")
_WEB = ("http://", "https://")


def is_live(source: Any, watch: bool = False, fps: float | None = None) -> bool:
    """A web address is a stream only if `fps` says so, since it may be that of a data set."""
    return watch or (isinstance(source, str) and source.startswith(_CAMERAS + _WEB * bool(fps)))


def live_entries(source: Any, **keywords: Any) -> Generator[list[Entry]]:
    """A list of new entries about once a second or more often, which may be empty.

    It takes the keywords of `open_source`, and goes on until it is closed or a stream ends.
    """
    options, name = Options(**keywords), os.fspath(source)
    if not name.startswith(_CAMERAS + _WEB):
        return _with_options(watched_entries(name, options), options)
    if options.needs_labels:
        raise SrdaError("a stream has no labels; name the class that it shows with --label")
    return _with_options(_stream_entries(name, options.fps or DEFAULT_FPS), options)


def _with_options(batches: Generator[list[Entry]], options: Options) -> Generator[list[Entry]]:
    with closing(batches):
        for entries in batches:
            options.apply(entries)
            yield entries


def _stream_entries(url: str, fps: float) -> Generator[list[Entry]]:
    """A thread keeps up with the camera, which does not wait while frames are being embedded."""
    waiting: queue.Queue[Entry | Exception | None] = queue.Queue(WAITING_FRAMES)
    closed = threading.Event()
    threading.Thread(target=_receive, args=(url, fps, waiting, closed), daemon=True).start()
    try:
        while True:
            batch: list[Entry] = []
            with suppress(queue.Empty):
                while len(batch) < WAITING_FRAMES:
                    found = waiting.get(block=not batch, timeout=POLL_SECONDS)
                    if not isinstance(found, Entry):
                        yield batch
                        if found:
                            raise found
                        return
                    batch.append(found)
            yield batch
    finally:
        closed.set()


def _receive(
    url: str, fps: float, waiting: "queue.Queue[Entry | Exception | None]", closed: threading.Event
) -> None:
    """Ends with None, or with the error. A camera that has once answered is tried for ever."""

    def put(item: Entry | Exception | None) -> None:
        while not closed.is_set():
            with suppress(queue.Full):
                return waiting.put(item, timeout=POLL_SECONDS)

    is_camera = down = dropping = False
    while not closed.is_set():
        try:
            with opened(url) as video:
                for seconds, jpeg in frames(video, fps):
                    if closed.is_set():
                        return None
                    is_camera, down = video.duration is None and not video.size, False
                    if not (is_camera and waiting.full()):
                        put(frame_entry(url, seconds, partial(bytes, jpeg)))
                    elif not dropping:
                        log.warning("frames come too fast, and some are dropped; lower --fps")
                        dropping = True
            if not (is_camera and url.startswith(_CAMERAS)):
                return put(None)
            cause = f"{shown_url(url)} has stopped"
        except Exception as error:
            if not (is_camera and isinstance(error, SrdaError)):
                return put(error)
            cause = str(error)
        if not down:
            log.warning("%s; trying again until it answers", cause)
        down = True
        closed.wait(RECONNECT_SECONDS)
