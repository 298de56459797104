"""Choose the fastest engine that works: torch on a GPU, else OpenVINO, else one that is left."""

import ctypes
import logging
import os
import threading
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import TypeVar

import numpy as np

from srda.backbone.engine import Engine, pinned_module
from srda.backbone.on_onnxruntime import OnnxEngine
from srda.backbone.on_openvino import openvino_engine
from srda.backbone.spec import BackboneSpec
from srda.backbone.weights import BackboneFiles
from srda.stats.rows import Array
from srda_schemas import SrdaError

log = logging.getLogger(__name__)
Result = TypeVar("Result")


def best_engine(spec: BackboneSpec, threads: int, files: BackboneFiles) -> Engine:
    on_cpu = partial(_cpu_engine, spec, threads, files)
    if not has_cuda():
        return on_cpu()
    from srda.backbone.on_torch import gpu_engine

    try:
        module = pinned_module(spec, files)
    except SrdaError as error:
        if not files.onnx:
            raise
        log.warning("the model's ONNX file runs on the CPU, since for the GPU: %s", error)
        return on_cpu()
    return _GpuThenCpu(partial(gpu_engine, module, spec), on_cpu)


class _GpuThenCpu:
    """The GPU until it first fails, whether at the start or in mid-run, and then the CPU."""

    def __init__(self, on_gpu: Callable[[], Engine], on_cpu: Callable[[], Engine]) -> None:
        from srda.backbone.on_torch import GPU_ERRORS

        self._errors, self._on_cpu, self._lock = GPU_ERRORS, on_cpu, threading.Lock()
        self._cpu: Engine | None = None
        self._gpu: Engine | None = None
        try:
            self._gpu = self._adopted(on_gpu())
        except self._errors as error:
            self._leave_gpu(error)

    def __call__(self, pixels: Array) -> Array:
        def in_batches(engine: Engine) -> Array:
            # A batch that was cut for the GPU would take much memory on the CPU.
            cuts = range(engine.batch, len(pixels), engine.batch)
            return np.concatenate([engine(part) for part in np.split(pixels, cuts)])

        return self._on_either(in_batches)

    def maps(self, pixels: Array) -> tuple[Array, Array]:
        return self._on_either(lambda engine: engine.maps(pixels))

    def _on_either(self, work: Callable[[Engine], Result]) -> Result:
        if gpu := self._gpu:
            try:
                return work(gpu)
            except self._errors as error:
                self._leave_gpu(error)
        assert self._cpu
        return work(self._cpu)

    def _leave_gpu(self, error: Exception) -> None:
        with self._lock:  # both lanes may fail together
            if self._cpu is None:
                log.warning("the GPU failed, so the CPU embeds the images: %s", first_line(error))
                self._cpu, self._gpu = self._adopted(self._on_cpu()), None

    def _adopted(self, engine: Engine) -> Engine:
        self.name, self.batch, self.lanes = engine.name, engine.batch, engine.lanes
        return engine


def _cpu_engine(spec: BackboneSpec, threads: int, files: BackboneFiles) -> Engine:
    if not find_spec("openvino"):  # the light install
        if not files.onnx:
            raise SrdaError(
                "this install has no torch, so it embeds images only for a model that carries its "
                "backbone; make one with `srda export` in a full install"
            )
        return OnnxEngine(files.onnx(), threads)
    try:
        return openvino_engine(spec, threads, files)
    except (SrdaError, OSError):
        raise
    except Exception as error:  # any step of converting can fail on an unusual architecture
        if files.onnx:
            return OnnxEngine(files.onnx(), threads)
        from srda.backbone.on_torch import TorchEngine

        log.warning("%s runs on torch, which is slower: %s", spec.name, first_line(error))
        return TorchEngine(pinned_module(spec, files), "cpu", "float32", threads)


def first_line(error: Exception) -> str:
    """torch and OpenVINO follow the cause with many lines of advice."""
    return str(error).strip().partition("\n")[0]


def has_cuda() -> bool:
    try:  # torch takes seconds to import, so look for the driver first
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
        import torch
    except (OSError, ModuleNotFoundError):
        return False
    return torch.cuda.is_available()


def usable_cores() -> int:
    """Affinity and container quotas count, which os.cpu_count ignores."""
    import joblib

    return joblib.cpu_count()
