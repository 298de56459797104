"""Build a timm network from its name. The only code that reads weights."""

import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import huggingface_hub
import safetensors.torch
import timm
import torch
from huggingface_hub import constants

from srda.backbone.features import Features
from srda.backbone.int8 import measure_ranges, quantised
from srda.backbone.presets import PRESETS, Preset
from srda.backbone.probes import probe_pixels
from srda.backbone.spec import INT8, BackboneSpec, Network
from srda.backbone.weights import read_weights, sha256_of, split_name
from srda_schemas import SrdaError

_SIZE = 224
_LONGEST_WAIT = 1_000_000  # seconds; a socket's timeout overflows at 2**31 ms


def load_network(
    name: str, ranges: dict[str, float] | None = None, weights: bytes | None = None
) -> tuple[Features, BackboneSpec]:
    """`weights` replace those that the name points at.

    An int8 network is quantised to `ranges`, which are measured if not given.
    """
    parts = split_name(name)
    timm_name = parts.preset.timm_name
    try:
        config = timm.models.get_pretrained_cfg(timm_name) if timm.is_model(timm_name) else None
    except RuntimeError:  # a known architecture with an unknown tag
        config = None
    if config is None or not (weights or parts.file or config.hf_hub_id):
        raise SrdaError(
            f"{timm_name} is not a pretrained timm model; give a preset ({', '.join(PRESETS)}), "
            "a timm name such as resnet50.tv_in1k, or NAME@WEIGHTS.safetensors"
        )
    weights = weights or read_weights(parts.file or download(config.hf_hub_id))
    module, width, network = _build(parts.preset, weights, str(parts.file or name))
    spec = BackboneSpec(name=name, width=width, network=network)
    if INT8 not in parts.suffixes:
        return module, spec
    ranges = ranges or measure_ranges(module, network.size)
    return quantised(module, ranges), spec.with_ranges(ranges)


@lru_cache(maxsize=1)
def _build(preset: Preset, weights: bytes, source: str) -> tuple[Features, int, Network]:
    timm_name = preset.timm_name
    config = timm.models.get_pretrained_cfg(timm_name)
    size, options = preset.size or config.input_size[-1], {}
    if "dinov2" in timm_name:  # trained at 224; its published 518 costs five times as much
        size = preset.size or _SIZE
        options = {"img_size": size}
    try:
        overlay = {"state_dict": safetensors.torch.load(weights), "custom_load": False}
        body = timm.create_model(
            timm_name, pretrained=True, num_classes=0, pretrained_cfg_overlay=overlay, **options
        )
    except Exception as error:  # safetensors, timm and torch each have their own
        reason = " ".join(str(error).split())[:200]
        raise SrdaError(
            f"{source} does not hold {timm_name} weights ({reason}); "
            "name its architecture as NAME@FILE"
        ) from error
    module = Features(body, config.mean, config.std, preset.layer).eval().requires_grad_(False)
    output = module(torch.from_numpy(probe_pixels(size)[:2]))
    network = Network(
        architecture=timm_name.split(".")[0],
        weights_sha256=sha256_of(weights),
        size=size,
        interpolation="bilinear" if config.interpolation == "bilinear" else "bicubic",
        mean=config.mean,
        std=config.std,
        # A square root makes the skewed outputs of a ReLU nearer to Gaussian.
        features=preset.features or ("sqrt-l2" if output.min() >= 0 else "l2"),
        layer=preset.layer,
        shift=preset.shift,
        rendering=preset.rendering,
    )
    return module, output.shape[1], network


def download(repository: str) -> Path:
    """The weights' file. It is fetched here, since timm would fall back to a pickle.

    The cached copy comes first, so that a change on the hub cannot disturb a model.
    """
    file = "model.safetensors"
    with suppress(OSError):
        return Path(huggingface_hub.hf_hub_download(repository, file, local_files_only=True))
    # Mirrors of the hub tell their users to set these far higher than its HTTP client can take.
    for timeout in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        setattr(constants, timeout, min(getattr(constants, timeout), _LONGEST_WAIT))
    try:
        return Path(huggingface_hub.hf_hub_download(repository, file))
    except Exception as error:  # the hub's and its HTTP client's errors share no base
        raise SrdaError(
            f"cannot download {file} of {repository} from Hugging Face ({type(error).__name__}); "
            "check the network, or give a local copy with --backbone NAME@FILE"
        ) from error
