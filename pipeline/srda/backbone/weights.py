"""Which network and which weights a backbone's name points at."""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from srda.backbone.presets import PRESETS, Preset
from srda.backbone.spec import ADAPTED, INT8, PAPER_BACKBONE, STRETCH
from srda_schemas import SrdaError

_WEIGHTS = (".safetensors", ".pth", ".pt", ".bin", ".ckpt")


class BackboneFiles(NamedTuple):
    """Reads the files that a model keeps of its backbone, if and when they are needed."""

    weights: Callable[[], bytes] | None = None  # safetensors, in place of the published ones
    onnx: Callable[[], bytes] | None = None  # the whole network, which runs without torch


NO_FILES = BackboneFiles()


class Name(NamedTuple):
    """The parts of NAME, FILE or NAME@FILE, and of the suffixes that may follow."""

    network: str  # a preset or a timm name
    file: Path | None
    suffixes: str

    def __str__(self) -> str:
        return (f"{self.network}@{self.file}" if self.file else self.network) + self.suffixes

    @property
    def preset(self) -> Preset:
        plain = Preset(self.network, rendering=2 if STRETCH in self.suffixes else 1)
        return PRESETS.get(self.network, plain)


def split_name(name: str) -> Name:
    rest = name.removesuffix(ADAPTED).removesuffix(INT8).removesuffix(STRETCH)
    suffixes, rest = name.removeprefix(rest), rest.removeprefix("timm/")
    if not rest.endswith(_WEIGHTS):
        return Name(rest, None, suffixes)
    match = re.fullmatch(r"([\w.]+)@(.+)", rest)
    network, file = match.groups() if match else (PAPER_BACKBONE, rest)
    path = Path(file).expanduser().absolute()
    if path.suffix != ".safetensors":
        raise SrdaError(
            f"{path} is a pickle, which could run code; save the weights with "
            "safetensors.torch.save_file(model.state_dict(), 'weights.safetensors')"
        )
    return Name(network, path, suffixes)


def read_weights(path: Path) -> bytes:
    if not path.is_file():
        raise SrdaError(f"the weights {path} do not exist; give their new place with --backbone")
    return path.read_bytes()


def sha256_of(weights: bytes) -> str:
    return hashlib.sha256(weights).hexdigest()
