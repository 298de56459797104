"""Run a network on a CPU through OpenVINO. It is converted once, and kept in the cache."""

import sys
import tempfile
import threading
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from srda.backbone.engine import Engine, Rechecked, agrees, keeps_answers, pinned_module
from srda.backbone.spec import BackboneSpec
from srda.backbone.weights import BackboneFiles
from srda.local.cache import cache_folder, write_whole
from srda.stats.rows import Array

_first_call = threading.Lock()


class OpenVinoEngine:
    """One lane a core, each taking whole batches: cores never wait for one another."""

    def __init__(self, graph: Any, threads: int, *, exact: bool) -> None:
        self._graph = graph
        self._options = {"PERFORMANCE_HINT": "THROUGHPUT", "ENABLE_CPU_PINNING": False}
        self._options |= {"INFERENCE_NUM_THREADS": threads, "NUM_STREAMS": threads}
        if exact:
            self._options["INFERENCE_PRECISION_HINT"] = "f32"
        # Without the feature map, which is seldom wanted.
        self._model = self._compiled(_openvino().Model(graph.results[:1], graph.parameters))
        self.precision = self._model.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        self.name = f"OpenVINO {self.precision}"
        self.batch = 4
        self.lanes = threads
        self._local = threading.local()
        # OpenVINO binds to NumPy in its first call, under a C++ lock and the GIL. Two threads that
        # make that call together take them in opposite orders, and the process hangs for ever.
        with _first_call:
            size = self._model.input().get_partial_shape()[1].get_length()
            self(np.zeros((1, size, size, 3), np.uint8))

    def __call__(self, pixels: Array) -> Array:
        if not hasattr(self._local, "request"):
            self._local.request = self._model.create_infer_request()
        return self._local.request.infer(pixels, share_inputs=True)[0]

    def maps(self, pixels: Array) -> tuple[Array, Array]:
        return self._whole_model.create_infer_request().infer(pixels).to_tuple()

    @cached_property
    def _whole_model(self) -> Any:
        return self._compiled(self._graph)

    def _compiled(self, graph: Any) -> Any:
        return _openvino().Core().compile_model(graph, "CPU", self._options)


def openvino_engine(spec: BackboneSpec, threads: int, files: BackboneFiles) -> Engine:
    assert spec.network
    release = _openvino().__version__.split("-")[0]
    stem = cache_folder("backbones") / f"{spec.id}-with-map-openvino-{release}"
    graph, int8 = _graph(spec, files, stem), bool(spec.network.quantisation)
    exact = partial(OpenVinoEngine, graph, threads, exact=True)
    if int8:
        engine = exact()
        engine.name = "OpenVINO int8" if stem.exists() else engine.name  # ONNX only simulates it
        return engine
    # OpenVINO takes bf16 or fp16 where the CPU has them; not every network bears that.
    try:
        fast = OpenVinoEngine(graph, threads, exact=False)
    except RuntimeError:  # it has no kernel for some step in that precision
        return exact()
    if fast.precision == "f32":
        return fast
    return _gated(fast, exact, spec, Path(f"{stem}.{fast.precision}"))


def _gated(fast: Engine, exact: Callable[[], Engine], spec: BackboneSpec, verdict: Path) -> Engine:
    if not verdict.exists():
        write_whole(verdict, b"safe" if keeps_answers(fast, exact(), spec) else b"unsafe")
    return Rechecked(fast, exact) if verdict.read_bytes() == b"safe" else exact()


def _graph(spec: BackboneSpec, files: BackboneFiles, folder: Path) -> Any:
    """The network with both its outputs: from the cache, else from ONNX, else from torch."""
    if files.onnx and not folder.exists():
        return _openvino().Core().read_model(files.onnx())
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            _convert(spec, files, folder)
    return _openvino().Core().read_model(folder / "model.xml")


def _convert(spec: BackboneSpec, files: BackboneFiles, folder: Path) -> None:
    from srda.backbone.int8 import conversion
    from srda.backbone.on_torch import TorchEngine, traced

    assert spec.network
    module, size = pinned_module(spec, files), spec.network.size
    graph = _openvino().convert_model(traced(module, size), extension=conversion(_openvino()))
    graph.reshape([-1, size, size, 3])
    if not agrees(OpenVinoEngine(graph, 1, exact=True), TorchEngine(module, "cpu"), spec):
        raise RuntimeError("OpenVINO changes its output")
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        file = Path(scratch, "out", "model.xml")
        _openvino().save_model(graph, file, compress_to_fp16=False)
        file.parent.rename(folder)


def _openvino() -> Any:
    # OpenVINO reports each import to its makers, unless its telemetry package cannot be imported.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino
