"""Open a model for writing, or begin one."""

import math

from srda.backbone.names import matching, resolve
from srda.backbone.spec import DEFAULT_BACKBONE, BackboneSpec
from srda.store.jobs import LEARN, Jobs
from srda.store.manifest import Manifest
from srda.store.snapshot import Snapshot
from srda.store.store import Store
from srda_schemas import SrdaError, now


def open_or_create(
    store: Store, backbone: str | None, half_life: float | None, pictures: bool | None = None
) -> tuple[Manifest, BackboneSpec]:
    """The newest manifest, and the backbone where it now is. What is given must match the model."""
    if half_life is not None and not 1 <= half_life < math.inf:
        raise SrdaError("a half-life is at least one second")
    store.require_newest()
    if not store.versions():
        spec = resolve(backbone or DEFAULT_BACKBONE)
        keeps = pictures is not False
        store.commit(Manifest(time=now(), backbone=spec, half_life=half_life, pictures=keeps), {})
    manifest = store.manifest()
    Snapshot(store, manifest).require_ledger()
    require_half_life(manifest, half_life)
    spec = matching(manifest.backbone, backbone)
    return _with_pictures(store, manifest, pictures), spec


def require_pictures(store: Store, pictures: bool | None) -> None:
    """Have a model keep pictures from now on, or keep none. With None it stays as it is."""
    if pictures not in (None, store.manifest().pictures):
        with Jobs(store).alone(LEARN, brief=True):
            open_or_create(store, None, None, pictures)


def _with_pictures(store: Store, old: Manifest, pictures: bool | None) -> Manifest:
    if pictures in (None, old.pictures):
        return old
    if old.packs:
        raise SrdaError(
            "the model keeps pictures; `srda compact --drop-pictures` erases them and keeps no more"
        )
    store.commit(manifest := old.successor(pictures=pictures), {})
    return manifest


def require_half_life(manifest: Manifest, half_life: float | None) -> None:
    if half_life not in (None, manifest.half_life):
        has = f"a half-life of {manifest.half_life:g} s" if manifest.half_life else "no half-life"
        raise SrdaError(f"the model has {has}, which is set when it is made; start a new model")
