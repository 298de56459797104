"""Export, pin, roll back, compact, clear dead letters and stop."""

import logging
import time
from dataclasses import replace
from functools import partial

import numpy as np

from srda.hosts.inline import Writer
from srda.inference.head_cache import with_present_names
from srda.inference.inbox_queue import InboxQueue
from srda.scoring.rule import Rule
from srda.stages.edit_queue import erasure_waits
from srda.stages.messages import EmbeddedChunk
from srda.stages.partitioner import flush_groups
from srda.stats.moments import KEPT_ROWS
from srda.store.backbone_files import backbone_files, copy_backbone_files
from srda.store.file_names import path_of
from srda.store.jobs import LEARN, Job, Jobs
from srda.store.manifest import Checkpoint, ClassLine, Manifest, new_id
from srda.store.packs import read_indexes
from srda.store.snapshot import Snapshot, segment_of
from srda.store.statistics import HEADER_BYTES, moments_bytes, rows_kept, scatter_bytes
from srda.store.store import Location, Store
from srda.store.tables import blanked, table_from
from srda_schemas import Codec, DeadLetter, SrdaError, now

STOP_SECONDS = 120

log = logging.getLogger(__name__)


def export(model: Location, target: Location, snapshot: int | None = None) -> Manifest:
    """Write what answering needs, with the backbone: no ids, sources, metadata or pictures."""
    store, out = Store(model), Store(target)
    if out.versions():
        raise SrdaError(f"{out.location} already holds a model; export to a new place")
    version = store.settings().serve if snapshot is None else snapshot
    onnx = _new_onnx(store, store.manifest(version))  # first, so that its failure leaves no file

    def write(manifest: Manifest) -> tuple[Manifest, Rule]:
        (source := Snapshot(store, manifest)).require_whole()
        source.with_tails()
        staged = partial(out.staged, manifest.version)
        pooled = staged("pooled", scatter_bytes(source.pooled_scatter()))
        classes = {
            label: ClassLine(images, file=staged("class", moments_bytes(source.moments(label))))
            for label, images in manifest.counts.items()
        }
        kept = manifest.model_dump(include={"version", "time", "backbone", "half_life"})
        kept |= copy_backbone_files(store, manifest, out)
        if onnx:
            kept["onnx"] = out.staged(0, "onnx", onnx, "onnx")
        return Manifest(**kept, pooled=pooled, classes=classes), copied_rule(store, manifest)

    exported, rule = store.read(write, version)
    out.change_settings(lambda _: {"rule": rule})
    out.commit(exported, {})
    return exported


def copied_rule(store: Store, manifest: Manifest) -> Rule:
    """The model's rule, for a new model that has this snapshot's names and none of its edits."""
    rule = with_present_names(store.settings().rule, manifest)
    return rule if rule.edits is None else replace(rule, edits=0)


def _new_onnx(store: Store, manifest: Manifest) -> bytes | None:
    """None if the model has no network to convert, or holds it as ONNX already."""
    if manifest.onnx or not manifest.backbone.network:
        return None
    from srda.backbone.to_onnx import NotConvertible, onnx_bytes  # it imports torch

    try:
        return onnx_bytes(manifest.backbone, backbone_files(store, manifest))
    except NotConvertible as error:
        log.warning("%s; the export holds no backbone, and needs the full install", error)
        return None


def pin(model: Location, version: int | None = None, *, serve: bool = True) -> int:
    """Keep a snapshot from collection and, if `serve`, have readers answer from it."""
    store = Store(model)
    number = store.manifest(version).version
    if number not in store.settings().pins:
        store.change_settings(lambda old: {"pins": sorted({*old.pins, number})})
        if store.is_being_collected(number) or number not in store.versions():
            unpin(model, number)
            raise SrdaError(f"snapshot {number} has just been collected; pin a newer one")
    if serve:
        store.change_settings(lambda _: {"serve": number})
    return number


def unpin(model: Location, version: int | None = None) -> None:
    """Release that snapshot, or all."""
    store = Store(model)
    store.manifest()
    store.file_system.reserve(0)  # the disk may be full
    store.change_settings(
        lambda old: {
            "pins": [each for each in old.pins if version not in (None, each)],
            "serve": None if version in (None, old.serve) else old.serve,
        }
    )
    store.restore_reserve()


def rollback(model: Location, version: int, *, rewind: bool = False) -> Manifest:
    """Publish a kept snapshot again as the newest. Unless `rewind`, later records stay passed."""
    store = Store(model)
    store.manifest(version)
    with Jobs(store).alone(LEARN):
        old, copy = store.manifest(version), store.latest_copy()
        newest = max(store.versions()[-1], copy.version if copy else 0)
        for name in old.files():
            store.file(name)  # all else is about to be collected
        list(read_indexes(store, old.packs))
        checkpoint = old if rewind else store.manifest()
        update = {name: getattr(checkpoint, name) for name in Checkpoint.model_fields}
        update |= {"version": newest + 1, "undo": newest + 1, "time": now()}
        manifest = old.model_copy(update=update | {"history": new_id(), "run": new_id()})
        store.commit(manifest, {}, frees=True, after_gap=True)
        rule = store.settings().rule
        if copy and (earlier := _rolled_back(rule, copy, old)) != rule:
            store.change_settings(lambda _: {"rule": earlier})
        store.collect(manifest.version)
        store.delete_unpublished()  # after a rewind, the packs of the chunks to be read again
    return manifest


def _rolled_back(rule: Rule, newest: Manifest, old: Manifest) -> Rule:
    """A rule that was set after renames which are now undone, with the names from before them."""
    if rule.edits is None or rule.edits <= len(old.edits):
        return rule
    names, renames = set(old.counts), []
    for edit in newest.edits[len(old.edits) : rule.edits]:
        if edit.to and edit.action in ("rename", "alias"):
            if edit.to not in names:  # the class that another was folded into keeps its settings
                renames.append((edit.to, edit.label))
            names = names - {edit.label} | {edit.to}
    for label, to in reversed(renames):
        rule = rule.renamed(label, to)
    return replace(rule, edits=len(old.edits))


def compact(model: Location, *, drop_pictures: bool = False) -> None:
    """Delete all but the newest snapshot and the pinned ones, and finish any erasure.

    Classes that keep fewer examples than they could, as format 1's do, get them from the ledger.
    With `drop_pictures`, the kept pictures are erased, and the model keeps no more.
    """
    store = Store(model)

    def collect() -> None:
        with Jobs(store).alone(LEARN, brief=True):
            store.require_newest()
            store.delete_unpublished()
            if drop_pictures and (old := store.manifest()).pictures:
                new = old.successor(pictures=False, packs=[], sweeping=False, undo=old.version + 1)
                store.commit(new, {}, frees=True)
            store.collect(store.versions()[-1])
            store.restore_reserve()

    manifest = store.manifest()
    collect()  # first, since the disk may be full
    if erasure_waits(manifest.model_copy(update={"backlog": 0})):
        with (writer := Writer(store)).turn():
            writer.write(EmbeddedChunk(writer.next_stamp()))
        collect()
    InboxQueue(store).tidy()
    if _short_of_examples(store):
        try:
            _refill(store)
        except SrdaError as error:  # a full disk, say, which compacting is there to relieve
            log.warning("some classes keep fewer examples than they could: %s", error)
        collect()


def _short_of_examples(store: Store) -> dict[str, int]:
    """Images by label. An export has no ledger to take more from."""
    manifest = store.manifest()
    return {
        label: line.images
        for label, line in manifest.classes.items()
        if manifest.segments
        and line.file
        and _rows_in(store, line.file) + line.tail < min(line.images, KEPT_ROWS)
    }


def _rows_in(store: Store, file: str) -> int:
    try:
        return rows_kept(store.part(file, 0, HEADER_BYTES))
    except (ValueError, KeyError):
        raise store.damaged(path_of(file)) from None


def _refill(store: Store) -> None:
    with (writer := Writer(store)).turn():
        for labels in flush_groups(_short_of_examples(store), store.manifest().backbone.width):
            writer.write(EmbeddedChunk(writer.next_stamp(), rebuilt=labels))


def clear_dead_letters(model: Location, reason: str = "") -> int:
    """Erase those whose reason holds this text. Gives how many there were."""
    store, codec = Store(model), Codec(DeadLetter)
    store.manifest()
    with Jobs(store).alone(LEARN, brief=True):
        store.require_newest()
        old = store.manifest()
        segments, version = list(old.segments), old.version + 1
        for at, segment in enumerate(old.segments):
            if segment.rejected:
                table = table_from(store.file(segment.file))
                letters = table["dead_letter"].to_pylist()
                chosen = np.array([bool(x) and reason in codec.decode(x).reason for x in letters])
                if chosen.any():
                    segments[at], data = segment_of(blanked(table, chosen), segment.start, version)
                    store.stage({segments[at].file: data})
        new = old.successor(segments=segments)
        if new.rejected < old.rejected:
            store.commit(new, {})
    return old.rejected - new.rejected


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
            from srda.hosts.flink_rest import FlinkRest

            FlinkRest(job.flink_master).cancel(job.title)
    return found
