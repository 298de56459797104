"""From a backbone's name to its spec. Once a name has been seen, this needs no torch."""

import re

from srda.backbone.spec import ADAPTED, EXTERNAL, INT8, MAX_WIDTH, BackboneSpec
from srda.backbone.weights import read_weights, sha256_of, split_name
from srda.local.cache import cache_folder, write_whole
from srda_schemas import SrdaError, content_id


def resolve(name: str) -> BackboneSpec:
    if name.startswith(f"{EXTERNAL}:"):
        match = re.fullmatch(rf"{EXTERNAL}:[^:]+:([1-9]\d*)", name)
        if not match or int(match[1]) > MAX_WIDTH:
            raise SrdaError(f"write {EXTERNAL}:NAME:WIDTH, with a width from 1 to {MAX_WIDTH}")
        return BackboneSpec(name=name, width=int(match[1]), network=None)
    if name.endswith(ADAPTED):
        raise SrdaError(f"{name} exists only inside the model that `srda adapt` made; use --model")
    name = str(parts := split_name(name))
    weights = parts.file and sha256_of(read_weights(parts.file))
    key = content_id(f"{name} {weights} {parts.preset}".encode())
    cached = cache_folder("backbones") / f"{key}.json"
    if not cached.exists():
        from srda.backbone.network import load_network

        write_whole(cached, load_network(name)[1].model_dump_json().encode())
    return BackboneSpec.model_validate_json(cached.read_bytes())


def matching(pinned: BackboneSpec, name: str | None) -> BackboneSpec:
    """The model's own backbone, found under `name` if one is given."""
    if name is None or (name == pinned.name and name.endswith(ADAPTED)):
        return pinned
    found = resolve(name)
    if pinned.network and found.network and pinned.network.quantisation and name.endswith(INT8):
        # The model's own ranges hold, even if this machine would measure slightly different ones.
        found = found.with_ranges(pinned.network.quantisation)
    return require_same(pinned, found)


def require_same(pinned: BackboneSpec, found: BackboneSpec) -> BackboneSpec:
    if (found.id, found.width) != (pinned.id, pinned.width):
        raise SrdaError(
            f"the model was learned with the backbone {pinned.name} ({pinned.id}), and "
            f"{found.name} ({found.id}) is another; give the same weights or start a new model"
        )
    return found
