"""Copy a model under another backbone, by embedding its kept pictures again.

The copy is of one snapshot, which stays pinned meanwhile, so the old model can go on learning.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from srda.backbone.embedder import Embedder
from srda.backbone.names import matching, resolve
from srda.backbone.spec import BackboneSpec
from srda.hosts.launch import Launch
from srda.hosts.resource import Resource
from srda.hosts.runners import Runner
from srda.inference.head_cache import with_present_names
from srda.local.threads import alongside
from srda.operations.maintenance import pin, unpin
from srda.scoring.rule import Rule
from srda.stages.accumulate import Accumulate
from srda.stages.commit import Commit
from srda.stages.protocols import Step
from srda.stages.reembed import CopyRows, Reembed
from srda.stats.rows import Array
from srda.store.backbone_files import backbone_files
from srda.store.jobs import LEARN, Jobs
from srda.store.manifest import Manifest, Rebuilding
from srda.store.packs import copy_packs
from srda.store.snapshot import Snapshot
from srda.store.store import Location, Store
from srda.store.tables import numbers_bytes, numbers_from, rows_of
from srda.stream.picture_source import PictureSource
from srda_schemas import SrdaError, now

# Told what is being done, and the share of that which is done.
Progress = Callable[[str, float], None]

DIRECT = Runner()
# What the ledger's rows and the topics' records are read by, whatever the backbone.
_CARRIED = ("chunk", "topics", "upstream", "half_life", "edits", "waiting", "conflicts", "outcomes")


class Rebuilt(NamedTuple):
    manifest: Manifest  # the new model's
    whole: bool  # False if it was stopped; the same call then goes on from there
    behind: bool  # the old model has changed since the snapshot that was copied
    tuned: bool  # the old model was, so the new one should be too


def unseen(doing: str, done: float) -> None:
    """Progress that is shown nowhere."""


def rebuild(
    model: Location,
    new: Location,
    *,
    backbone: str,
    threads: int | None = None,
    runner: Runner = DIRECT,
    stop: threading.Event | None = None,
    progress: Progress = unseen,
) -> Rebuilt:
    """Make `new` with the images, labels, edits and offsets of `model`, under another backbone.

    If `new` is a copy that was interrupted, this finishes it.
    """
    old, target = Store(model), Store(new)
    if is_unfinished(old, target, runner):
        matching(target.manifest().backbone, backbone)
    else:
        if (spec := resolve(backbone)).network is None:
            raise SrdaError(f"{backbone} has no network with which to embed the pictures")
        with pinned_source(old, target) as (source, origin):
            begin(source.snapshot, origin, target, spec)
    return finish(old, target, threads, runner, stop, progress)


def is_unfinished(old: Store, target: Store, runner: Runner) -> bool:
    """Whether the target is a copy of this model that is not yet whole. Else it must be new."""
    if runner.detach:
        raise SrdaError("a rebuild ends by itself, so it takes no --detach")
    history = old.manifest().history
    if not target.versions():
        return False
    if (origin := target.manifest().rebuilding) is None:
        raise SrdaError(f"{target.location} already holds a model; give a new place")
    if origin.history != history or origin.version not in old.versions():
        raise SrdaError(
            f"{target.location} is an unfinished copy of snapshot {origin.version} of "
            f"{origin.model}, which {old.location} does not have; delete it and start again"
        )
    return True


@contextmanager
def pinned_source(old: Store, target: Store) -> Iterator[tuple[PictureSource, Rebuilding]]:
    """The newest snapshot. It stays pinned only if the block has begun a copy of it."""
    pins = old.settings().pins
    version = pin(old.location, serve=False)
    try:
        source = PictureSource(old.location, version)
        manifest = source.snapshot.manifest
        source.snapshot.require_ledger()
        if not manifest.images:
            raise old.untaught()
        if manifest.erasing or manifest.blanking or manifest.sweeping:
            raise SrdaError(
                f"{old.location} is still erasing forgotten images, which must not be copied; let "
                "its learner catch up, or run `srda compact`"
            )
        source.require_pictures()
        yield (
            source,
            Rebuilding(
                model=old.location,
                version=version,
                history=manifest.history,
                pinned=version not in pins,
            ),
        )
    finally:
        if version not in pins and not target.versions():
            unpin(old.location, version)


def begin(
    snapshot: Snapshot,
    origin: Rebuilding,
    target: Store,
    spec: BackboneSpec,
    weights: bytes | None = None,
    trained: Array | None = None,
) -> None:
    """Publish the copy's first snapshot, which has all but the ledger and the statistics.

    `trained` are the ledger rows of the images on which these `weights` were trained.
    """
    with Jobs(target).alone(LEARN):
        if target.versions():
            raise target.overtaken()
        manifest = Manifest(
            **{name: getattr(snapshot.manifest, name) for name in _CARRIED},
            time=now(),
            backbone=spec,
            rebuilding=origin,
            pictures=True,
            packs=copy_packs(snapshot.store, snapshot.manifest, target),
            weights=target.staged(0, "weights", weights) if weights else None,
            trained=None
            if trained is None
            else target.staged(0, "trained", numbers_bytes(trained)),
        )
        rule = with_present_names(snapshot.store.settings().rule, manifest)
        rule = replace(rule.untuned(rule.alpha), edits=len(manifest.edits))
        target.change_settings(lambda _: {"rule": rule})
        target.commit(manifest, {})


def finish(
    old: Store,
    target: Store,
    threads: int | None,
    runner: Runner,
    stop: threading.Event | None,
    progress: Progress,
) -> Rebuilt:
    """Embed the rows that the copy still lacks, and then open it to learners and readers."""
    with Jobs(target).alone(LEARN, flink_master=runner.flink_master) as job:
        manifest = target.manifest()
        if (origin := manifest.rebuilding) is None:
            raise target.overtaken()
        copied = old.manifest(origin.version)
        files = backbone_files(target, manifest)
        embedder = Resource(partial(Embedder, manifest.backbone, threads, files))
        stages = [
            Step(kind.__name__, partial(kind, target.location))
            for kind in (CopyRows, Accumulate, Commit)
        ]
        source = partial(PictureSource, old.location, origin.version)
        with (
            _reporting(target, copied.images, progress),
            closing(Launch(source, runner, stop)) as launch,
        ):
            launch.run(target, job, embedder, partial(Reembed, embedder), stages)
        manifest = target.manifest()
        if whole := manifest.ledger_rows == copied.ledger_rows:
            manifest = _open(Snapshot(target, manifest), copied)
    behind = _contents(old.manifest()) != _contents(copied)
    if whole and origin.pinned and old.settings().serve != origin.version:
        unpin(old.location, origin.version)
    return Rebuilt(manifest, whole, behind, _is_tuned(old.settings().rule))


def _open(snapshot: Snapshot, copied: Manifest) -> Manifest:
    store, last = snapshot.store, snapshot.manifest
    if last.counts != copied.counts:
        raise SrdaError("the old model's ledger disagrees with its classes; run `srda check` on it")
    version, trained = last.version + 1, None
    if last.trained:  # only now do these rows have the vectors by which calibration knows them
        tables = snapshot.numbered(numbers_from(snapshot.file(last.trained)))
        keys = [rows_of(table, snapshot.width, None).keys() for table in tables]
        trained = store.staged(version, "trained", numbers_bytes(np.concatenate(keys), "keys"))
    manifest = last.successor(
        rebuilding=None,
        trained=trained,
        records=copied.records,
        backlog=copied.backlog,
        undo=version,
    )
    store.commit(manifest, {})
    store.collect(version)  # no earlier snapshot is a model to go back to
    return manifest


def _is_tuned(rule: Rule) -> bool:
    return replace(rule, edits=None) != Rule(priors=rule.priors, reject=rule.reject)


def _contents(manifest: Manifest) -> tuple[object, ...]:
    return manifest.history, manifest.ledger_rows, manifest.edits


@contextmanager
def _reporting(target: Store, images: int, progress: Progress) -> Iterator[None]:
    """By the copy's snapshots, which works on any runner."""

    def watch(over: threading.Event) -> None:
        while not over.wait(0.5):
            with suppress(SrdaError, OSError):  # the job reports its own errors
                progress("Rebuilding", target.manifest().images / images)

    progress("Rebuilding", 0)
    with alongside(watch):
        yield
