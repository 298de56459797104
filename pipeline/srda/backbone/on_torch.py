"""Run a network on torch: on a GPU, or on a CPU where OpenVINO cannot."""

import copy
from typing import Any

import torch

from srda.backbone.engine import Engine, Rechecked, keeps_answers
from srda.backbone.features import WithMap
from srda.backbone.spec import BackboneSpec
from srda.stats.rows import Array

# A GPU that is full, busy or has no kernels in this torch. cuBLAS and cuDNN raise a bare
# RuntimeError, which is also the base of torch's OutOfMemoryError and AcceleratorError.
GPU_ERRORS = (RuntimeError, torch.cuda.DeferredCudaCallError)


class TorchEngine:
    def __init__(
        self, module: Any, device: str, dtype: str = "float32", threads: int | None = None
    ) -> None:
        self.name = f"torch {device} {dtype}"
        # A second lane decodes its batch while the GPU runs the first's.
        self.batch, self.lanes = (64, 2) if device == "cuda" else (8, 1)
        self._module = copy.deepcopy(module).to(device, memory_format=torch.channels_last)
        self._device, self._dtype, self._threads = device, getattr(torch, dtype), threads
        self._with_map: WithMap | None = None

    def __call__(self, pixels: Array) -> Array:
        return self._run(self._module, pixels).float().cpu().numpy()

    def maps(self, pixels: Array) -> tuple[Array, Array]:
        self._with_map = self._with_map or WithMap(self._module, pixels.shape[1])
        features, cells = (each.float().cpu().numpy() for each in self._run(self._with_map, pixels))
        return features, cells

    def _run(self, module: Any, pixels: Array) -> Any:
        # Set here, because each thread that calls torch has a count of its own.
        if self._threads and torch.get_num_threads() != self._threads:
            torch.set_num_threads(self._threads)
        half = self._dtype != torch.float32
        with torch.inference_mode(), torch.autocast(self._device, self._dtype, enabled=half):
            return module(torch.tensor(pixels, device=self._device))


def traced(module: Any, size: int) -> Any:
    """The network with its feature map, as a graph that converters read, for any batch size."""
    example, any_batch = torch.zeros((2, size, size, 3), dtype=torch.uint8), torch.export.Dim.AUTO
    return torch.export.export(WithMap(module, size), (example,), dynamic_shapes=({0: any_batch},))


def gpu_engine(module: Any, spec: BackboneSpec, device: str = "cuda") -> Engine:
    """It runs the probe pictures, so a GPU that cannot be used raises one of GPU_ERRORS here."""
    exact, half = (TorchEngine(module, device, dtype) for dtype in ("float32", "float16"))
    return Rechecked(half, lambda: exact) if keeps_answers(half, exact, spec) else exact
