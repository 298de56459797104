"""Verify every file of a model, and rebuild what the rest of the store allows."""

from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from srda.operations.rebuilding import rebuilt
from srda.store.document import Checksummed
from srda.store.file_names import numbered, path_of
from srda.store.jobs import LEARN, Job, Jobs
from srda.store.manifest import Checkpoint, Manifest, Settings, new_id
from srda.store.packs import read_pack
from srda.store.store import LATEST, Damaged, Location, Missing, Store
from srda_schemas import SrdaError, now


class Fault(NamedTuple):
    name: str  # the file's path in the store
    state: str  # damaged or missing

    def __str__(self) -> str:
        return f"{self.name} is {self.state}"


class Repair(NamedTuple):
    faults: list[Fault]
    losses: list[str]  # each a sentence


def check(model: Location) -> list[Fault]:
    """It changes nothing, and can run beside a learner."""
    store = Store(model)
    if not store.versions() and not store.latest_copy():
        store.manifest()
    copy, versions = store.latest_copy(), store.versions()
    faults = list(_document_faults(store))
    if copy and versions[-1:] < [copy.version]:
        faults.append(Fault(numbered("snapshots", copy.version), "missing"))
    manifests = _readable(store)
    found = _file_faults(store, manifests)
    # A learner may have collected a snapshot meanwhile, with its files.
    kept = set(store.versions())
    names = (name for each in manifests if each.version in kept for name in each.files_and_packs())
    needed = set(map(path_of, names))
    return faults + [fault for fault in found if fault.name in needed]


def _file_faults(store: Store, manifests: list[Manifest]) -> list[Fault]:
    names = set[str]().union(*(each.files_and_packs() for each in manifests))
    packs = {pack.file: pack for each in manifests for pack in each.packs}

    def read(name: str) -> object:
        return list(read_pack(store, packs[name])) if name in packs else store.file(name)

    def verify(name: str) -> Fault | None:
        return _fault(path_of(name), partial(read, name))

    with ThreadPoolExecutor(4) as pool:
        return [fault for fault in pool.map(verify, sorted(names)) if fault]


def repair(model: Location) -> Repair:
    """Publish a sound snapshot, and drop the kept ones that are not."""
    store = Store(model)
    if not (faults := check(model)):
        return Repair([], [])
    names = [fault.name for fault in faults]
    for name in names:
        if name.startswith("jobs/"):  # or the model could not be taken
            store.file_system.delete(name)
    with Jobs(store).alone(LEARN):
        store.file_system.reserve(0)
        bad = _file_names(faults)
        losses = _drop_documents(store, names) + _mend_newest(store, bad)
        losses += _drop_unsound(store, bad)
        store.file_system.put(LATEST, store.manifest().to_bytes(), replace=True)
        store.restore_reserve()
    return Repair(faults, losses)


def _drop_documents(store: Store, names: list[str]) -> list[str]:
    """Delete damaged settings and checkpoints, so that the ones before them hold."""
    newest_settings = numbered("settings", max(store.versions("settings"), default=0))
    losses = ["The last change of settings or pins is lost"] if newest_settings in names else []
    for name in names:
        if name.startswith("marks/"):
            losses.append("A prediction job's offsets are lost: it will answer its topic again")
        if name.startswith(("settings/", "marks/")):
            store.file_system.delete(name)
    return losses


def _mend_newest(store: Store, bad: set[str]) -> list[str]:
    """Publish the newest snapshot that can be read again, without the bad files, if need be."""
    copy, kept = store.latest_copy(), _readable(store)
    base, newest = (
        _base(store, copy, kept, bad),
        max([*store.versions(), copy.version if copy else 0]),
    )
    if base.version == newest and base in kept and not bad & base.files_and_packs():
        return []
    if lost := bad & set(base.backbone_files().values()):
        raise SrdaError(
            f"files/{min(lost)} is part of the backbone, and no other file holds it; copy it from "
            "a backup or from an export of this model"
        )
    manifest, change = rebuilt(store, base, bad, kept, version := newest + 1)
    update: dict[str, object] = {"version": version, "undo": version, "time": now()}
    update |= {"run": new_id(), "history": new_id()}
    store.commit(manifest.model_copy(update=update), {}, frees=True, after_gap=True)
    later = (
        f"All that came after snapshot {base.version} is lost. A learner will read it from its "
        "topic again; learn any folders again"
    )
    losses = [later] * (base.version < newest) + _described(change)
    if unpictured := base.pictured - manifest.pictured:
        losses.append(f"Kept pictures lost: {unpictured:,}. Learning their images again mends that")
    return losses


def _base(store: Store, copy: Manifest | None, kept: list[Manifest], bad: set[str]) -> Manifest:
    """The newest of the kept manifests and the copy, whose own bad files are added to `bad`."""
    found = list(kept)
    if copy and copy not in found:
        faults = _file_names(_file_faults(store, [copy]))
        # A backup of a model that was learning may have the copy of a snapshot, and not its files.
        if not faults or not found:
            found.append(copy)
            bad |= faults
    if not found:
        raise SrdaError(f"no manifest in {store.location} can be read; restore it from a backup")
    return max(found, key=lambda manifest: manifest.version)


def _drop_unsound(store: Store, bad: set[str]) -> list[str]:
    *older, newest = store.versions()
    sound = {each.version for each in _readable(store) if not bad & each.files_and_packs()} | {
        newest
    }
    pins = store.settings().pins
    if lost := [version for version in pins if version not in sound]:
        store.change_settings(
            lambda old: {
                "pins": [version for version in old.pins if version in sound],
                "serve": old.serve if old.serve in sound else None,
            }
        )
    for version in set(older) - sound:
        store.file_system.delete(numbered("snapshots", version))
    store.collect(newest, sound)
    return [f"Pinned snapshot {version} is lost" for version in lost]


def _described(change: Counter[str]) -> list[str]:
    lines = [
        f"{label!r} has lost {-n:,} of its images"
        if n < 0
        else f"{label!r} has {n:,} more, whose corrections are lost"
        for label, n in sorted(change.items())
        if n
    ]
    return lines + ["Learn or send the images again: those that remain count once"] * bool(lines)


def _readable(store: Store) -> list[Manifest]:
    found = []
    for version in store.versions():
        with suppress(Missing, Damaged):
            found.append(store.document(Manifest, numbered("snapshots", version)))
    return found


def _document_faults(store: Store) -> Iterator[Fault]:
    kinds: dict[str, type[Checksummed]]
    kinds = {"snapshots": Manifest, "settings": Settings, "marks": Checkpoint, "jobs": Job}
    names = [(LATEST, Manifest)] + [
        (f"{folder}/{name}", kind)
        for folder, kind in kinds.items()
        for name in sorted(store.file_system.list(folder))
        if name.endswith(".jsonl") and not name.startswith(".")
    ]
    for name, kind in names:
        fault = _fault(name, partial(store.document, kind, name))
        if fault and fault.state == "damaged":  # one that is gone by now was not needed
            yield fault


def _file_names(faults: list[Fault]) -> set[str]:
    """As a manifest has them."""
    return {fault.name.partition("/")[2] for fault in faults}


def _fault(name: str, read: Callable[[], object]) -> Fault | None:
    try:
        read()
    except (Missing, Damaged) as error:
        return Fault(name, "missing" if isinstance(error, Missing) else "damaged")
    return None
