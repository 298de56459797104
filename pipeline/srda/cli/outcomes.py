"""What became of many images, in words."""

from collections.abc import Mapping

from srda.cli.terminal import say

_WORDS = {
    "learned": "learned",
    "known": "already known",
    "moved": "moved",
    "replaced": "replaced",
    "removed": "removed",
    "overruled": "overruled by a correction, another label or a forget",
    "queued": "waiting for an image",
    "rejected": "rejected",
}


def tally(counts: Mapping[str, int]) -> str:
    """
    >>> tally({"known": 2, "learned": 1200, "rejected": 0})
    '1,200 learned, 2 already known, 0 rejected'
    """
    return ", ".join(f"{counts[key]:,} {words}" for key, words in _WORDS.items() if key in counts)


def say_if_pinned(model: str, holding: str) -> None:
    """After an erasure, which does not reach pinned snapshots."""
    from srda.store.store import Store

    if pins := Store(model).settings().pins:
        say(f"Pinned snapshots {pins} {holding}; `srda unpin` and `srda compact` remove them")
