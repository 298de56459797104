"""The files of a backbone that a model keeps in its own store."""

from functools import partial

from srda.backbone.weights import BackboneFiles
from srda.store.manifest import Manifest
from srda.store.store import Store


def backbone_files(store: Store, manifest: Manifest) -> BackboneFiles:
    """Each is read when it is needed, in whichever process that is."""
    weights, onnx = (
        partial(_read, store.location, name) if name else None
        for name in (manifest.weights, manifest.onnx)
    )
    return BackboneFiles(weights=weights, onnx=onnx)


def copy_backbone_files(source: Store, manifest: Manifest, target: Store) -> dict[str, str]:
    """Stage them for the first snapshot of another model. Gives that manifest's fields."""
    return {
        field: target.staged(0, field, source.file(name), name.rpartition(".")[2])
        for field, name in manifest.backbone_files().items()
    }


def _read(location: str, name: str) -> bytes:
    return Store(location).file(name)
