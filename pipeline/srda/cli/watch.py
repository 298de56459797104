"""Tell what a learner does as its snapshots appear, which works on any runner."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np

from srda.cli.terminal import count, holdings, progress, say
from srda.local.threads import alongside
from srda.store.manifest import Manifest
from srda.store.snapshot import Snapshot
from srda.store.store import Store
from srda.store.tables import signs_of
from srda_schemas import SrdaError

SHOWN = 10  # lines of a kind at a time
MANY_CLASSES = 1000


@contextmanager
def watching(store: Store) -> Iterator[None]:
    """Show progress, and name the images that are rejected or moved."""
    first = seen = store.manifest() if store.versions() else None
    warned = False

    def look(manifest: Manifest) -> None:
        nonlocal seen, warned
        read, counts = manifest.records - (first.records if first else 0), manifest.counts
        total = read + manifest.backlog if read else None
        bar.update(task, completed=read, total=total, description=f"Learning: {holdings(counts)}")
        snapshot = Snapshot(store, manifest)
        letters = snapshot.dead_letters(after=seen.rejected if seen else 0)
        moves = []
        if manifest.outcomes.get("moved", 0) > (seen.outcomes.get("moved", 0) if seen else 0):
            moves = _moves(snapshot, seen.ledger_rows if seen else 0)
        seen = manifest
        say_some("rejected", letters, "`srda rejected` lists them")
        say_some("moved", moves, "`srda review --all` lists every image's class")
        if not warned and len(counts) > max(MANY_CLASSES, 0.9 * manifest.images):
            say(f"{count(len(counts), 'class')}, nearly all of one image: are the labels ids?")
            warned = True

    def watch(done: threading.Event) -> None:
        last = False
        while not last:
            last = done.wait(0.5)
            with suppress(SrdaError, OSError):  # the learner reports its own errors
                store.read(look)

    with progress() as bar:
        task = bar.add_task("Starting", total=None)
        with alongside(watch):
            yield


def say_some(verb: str, things: Sequence[object], where: str) -> None:
    for thing in things[:SHOWN]:
        say(f"{verb} {thing}")
    if more := len(things[SHOWN:]):
        say(f"{verb} {more:,} more; {where}")


def _moves(snapshot: Snapshot, start: int) -> list[str]:
    """In the ledger, a move is an id's withdrawal, followed by its row in another class."""
    moves = []
    for _, table in snapshot.ledger(start):
        signs = signs_of(table)
        at = np.flatnonzero((signs[:-1] < 0) & (signs[1:] > 0))
        table = table.select(["id", "label", "source"])
        for old, new in zip(
            table.take(at).to_pylist(), table.take(at + 1).to_pylist(), strict=True
        ):
            if old["id"] == new["id"] and old["label"] != new["label"]:
                moves.append(
                    f"{new['source'] or new['id']} from {old['label']!r} to {new['label']!r}"
                )
    return moves
