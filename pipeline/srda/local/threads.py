"""Keep watch in a thread for as long as a block runs."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def alongside(watch: Callable[[threading.Event], None]) -> Iterator[None]:
    """`watch` gets an event that is set when the block ends, and must then return."""
    over = threading.Event()
    thread = threading.Thread(target=watch, args=(over,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
