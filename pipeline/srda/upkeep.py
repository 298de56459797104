"""Whole-model operations: merge, export, pin, roll back, compact and stop."""

import time
from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa

from srda.backbone.names import require_same
from srda.learning.claims import NO_CLAIMS, claims_table
from srda.learning.ledger import Ledger
from srda.learning.messages import EmbeddedChunk, Stamp
from srda.learning.standing import NOTHING
from srda.learning.writer import Writer
from srda.store.jobs import LEARN, Job, Jobs
from srda.store.manifest import ClassLine, Event, Manifest, Mark, new_id
from srda.store.snapshot import Snapshot
from srda.store.store import Location, Store, file_name
from srda.store.tables import Row, moments_bytes, scatter_bytes
from srda_schemas import SrdaError, now

STOP_SECONDS = 120


def merge(sources: Sequence[Location], model: Location) -> Manifest:
    """Join models into one, made if need be, as if it had been sent all their records."""
    store = Store(model)
    others = [other for other in map(Store, sources) if other.location != store.location]
    snapshots = [Snapshot(other, other.manifest()) for other in others]
    first = store.manifest() if store.versions() else Store(sources[0]).manifest()
    for snapshot in snapshots:
        snapshot.require_ledger()
        require_same(first.backbone, snapshot.manifest.backbone)
        if snapshot.manifest.half_life != first.half_life:
            raise SrdaError(f"{snapshot.store.location} has another half-life, so it cannot join")
    if not store.versions():
        store.commit(Manifest(time=now(), backbone=first.backbone, half_life=first.half_life), {})
    writer = Writer(store)
    with writer.turn():
        for snapshot in snapshots:
            for claims in _claims(Ledger(snapshot.store, snapshot.manifest)):
                writer.write(partial(_chunk, claims, []), len(claims), more=1)
        events = [event for snapshot in snapshots for event in snapshot.manifest.events]
        writer.write(partial(_chunk, NO_CLAIMS, events), len(events))
    return store.manifest()


def _chunk(claims: pa.Table, events: list[Event], stamp: Stamp) -> EmbeddedChunk:
    return EmbeddedChunk(stamp, claims, events, [])


def _claims(ledger: Ledger) -> Iterator[pa.Table]:
    """Every id's standing, a page at a time."""
    for start, table in ledger.pages:
        rows = [Row(**fields) for fields in table.to_pylist()]
        standings = ledger.index.get(list({row.key for row in rows if row.key}))
        claims = []
        for number, row in enumerate(rows, start):
            standing = standings.get(row.key or b"", NOTHING)
            if standing != NOTHING and standing.vector_row in (None, number):
                image = row.key, row.id, row.vector, row.source, row.metadata
                claims.append((*image, *standing[:-1]))
        yield claims_table(claims)


def export(model: Location, target: Location, snapshot: int | None = None) -> Manifest:
    """Write what answering needs, without the ledger: no ids, sources or metadata."""
    store, out = Store(model), Store(target)
    if out.versions():
        raise SrdaError(f"{out.location} already holds a model; export to a new place")
    settings = store.settings()

    def write(manifest: Manifest) -> Manifest:
        source = Snapshot(store, manifest).with_tails()

        def staged(kind: str, data: bytes) -> str:
            out.stage({(name := file_name(manifest.version, kind, "safetensors", data)): data})
            return name

        pooled = staged("pooled", scatter_bytes(source.pooled_scatter()))
        classes = {
            label: ClassLine(images, file=staged("class", moments_bytes(source.moments(label))))
            for label, images in manifest.counts.items()
        }
        kept = manifest.model_dump(include={"version", "time", "backbone", "half_life"})
        return Manifest(**kept, pooled=pooled, classes=classes)

    exported = store.read(write, settings.serve if snapshot is None else snapshot)
    out.change_settings(lambda _: {"rule": settings.rule})
    out.commit(exported, {})
    return exported


def pin(model: Location, version: int | None = None, *, serve: bool = True) -> int:
    """Keep a snapshot from collection and, if `serve`, have readers answer from it."""
    store = Store(model)
    number = store.manifest(version).version
    store.change_settings(lambda old: {"pins": sorted({*old.pins, number})})
    try:  # a learner may have been collecting it just then
        if store.manifest(number).files() - set(store.volume.list("files")):
            raise SrdaError(f"snapshot {number} has just been collected; pin a newer one")
    except SrdaError:
        unpin(model, number)
        raise
    if serve:
        store.change_settings(lambda _: {"serve": number})
    return number


def unpin(model: Location, version: int | None = None) -> None:
    """Release that snapshot, or all."""
    store = Store(model)
    store.manifest()
    store.change_settings(
        lambda old: {
            "pins": [each for each in old.pins if version not in (None, each)],
            "serve": None if version in (None, old.serve) else old.serve,
        }
    )


def rollback(model: Location, version: int, *, rewind: bool = False) -> Manifest:
    """Publish a kept snapshot again as the newest. Unless `rewind`, later records stay passed."""
    store = Store(model)
    store.manifest(version)
    with Jobs(store).alone(LEARN):
        old, newest = store.manifest(version), store.versions()[-1]
        for name in old.files():
            store.file(name)  # all else is about to be collected
        mark = old if rewind else store.manifest()
        update = {name: getattr(mark, name) for name in Mark.model_fields}
        update |= {"version": newest + 1, "undo": newest + 1, "time": now()}
        manifest = old.model_copy(update=update | {"history": new_id(), "run": new_id()})
        store.commit(manifest, {})
        store.collect(manifest.version)
    return manifest


def compact(model: Location) -> None:
    """Delete all but the newest snapshot and the pinned ones."""
    store = Store(model)
    store.manifest()
    with Jobs(store).alone(LEARN):
        store.collect(store.versions()[-1])


def stop(model: Location) -> list[Job]:
    """Have every job on the model publish what it has read, and end."""
    store = Store(model)
    store.manifest()
    jobs = Jobs(store)
    found = jobs.list()
    for job in found:
        jobs.signal(job, "stop")
    deadline = time.monotonic() + STOP_SECONDS
    for job in found:
        while jobs.state(job) != "over" and jobs.alive(job) and time.monotonic() < deadline:
            time.sleep(0.1)
        jobs.end(job)
        if job.flink_master:
            from srda.flink_rest import FlinkRest

            FlinkRest(job.flink_master).cancel(job.title)
    return found
