"""A backbone as one ONNX file, which an export carries so that it can answer without torch."""

import logging
import warnings
from contextlib import ExitStack

from srda.backbone.engine import agrees, pinned_module
from srda.backbone.engines import first_line
from srda.backbone.on_onnxruntime import INPUT, OUTPUTS, OnnxEngine
from srda.backbone.spec import BackboneSpec
from srda.backbone.weights import NO_FILES, BackboneFiles
from srda.local.cache import cache_folder, write_whole
from srda_schemas import SrdaError


class NotConvertible(SrdaError):
    """The network has some step that ONNX lacks, or is past ONNX's limit of 2 GB."""


def onnx_bytes(spec: BackboneSpec, files: BackboneFiles = NO_FILES) -> bytes:
    """Its input is `pixels`, and its outputs are `features` and `map`: see features.WithMap.

    Converting takes many seconds, so the result is kept in the cache.
    """
    if files.onnx:
        return files.onnx()
    cached = cache_folder("backbones") / f"{spec.id}.onnx"
    if not cached.exists():
        write_whole(cached, _converted(spec, files))
    return cached.read_bytes()


def _converted(spec: BackboneSpec, files: BackboneFiles) -> bytes:
    import torch
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    from srda.backbone.int8 import IN_PLAIN_OPERATORS
    from srda.backbone.on_torch import TorchEngine, traced

    assert spec.network
    module = pinned_module(spec, files)
    try:
        with ExitStack() as stack:
            # The exporter's remarks are about its own internals.
            stack.enter_context(warnings.catch_warnings(action="ignore"))
            stack.callback((log := logging.getLogger("torch.onnx")).setLevel, log.level)
            log.setLevel(logging.ERROR)
            program = traced(module, spec.network.size).run_decompositions(IN_PLAIN_OPERATORS)
            exported = torch.onnx.export(
                program, input_names=[INPUT], output_names=OUTPUTS, verbose=False
            )
        ClearMetadataAndDocStringPass()(exported.model)  # stack traces, with this machine's paths
        onnx: bytes = exported.model_proto.SerializeToString()
        if not agrees(OnnxEngine(onnx, 1), TorchEngine(module, "cpu"), spec):
            raise RuntimeError("its output changes")
    except Exception as error:  # any step of exporting can fail on an unusual architecture
        raise NotConvertible(f"{spec.name} has no ONNX form: {first_line(error)}") from error
    return onnx
