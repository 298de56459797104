"""The engines and their fallbacks. torch's CPU stands in for the GPU, whose faults are mocks."""

import json
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import timm
import torch

from srda.backbone import engines, on_openvino, on_torch
from srda.backbone.embedder import Embedder
from srda.backbone.engine import Rechecked, pinned_module
from srda.backbone.features import Features, WithMap
from srda.backbone.names import resolve
from srda.backbone.probes import MIN_COSINE, probe_pixels, worst_cosine
from srda.backbone.to_onnx import onnx_bytes
from srda.backbone.weights import BackboneFiles
from srda_schemas import ImageRequest
from tests.support import png, small_backbone

GPU_FAILURES = [
    torch.OutOfMemoryError("CUDA out of memory"),
    torch.AcceleratorError("CUDA error: no kernel image is available\nAdvice follows"),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"),
    torch.cuda.DeferredCudaCallError("CUDA call failed lazily at initialization"),
]
IMAGES = [ImageRequest(image=png("dots", seed)) for seed in range(10)]


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    return resolve(small_backbone(tmp_path_factory.mktemp("weights")))


@pytest.mark.parametrize(
    ("when", "error"),
    list(zip(["mid-run", "first call", "first call", "loading"], GPU_FAILURES, strict=True)),
)
def test_the_cpu_takes_over_from_a_failing_gpu(spec, when, error, monkeypatch, caplog):
    wanted = Embedder(spec, 2)(IMAGES)[0]
    monkeypatch.setattr(engines, "has_cuda", lambda: True)
    monkeypatch.setattr(on_torch, "gpu_engine", partial(on_torch.gpu_engine, device="cpu"))
    embedder = Embedder(spec, 2)
    if when == "mid-run":
        assert not embedder(IMAGES)[1] and embedder.engine.name.startswith("torch")

    def fail(*_):
        raise error

    monkeypatch.setattr(on_torch.TorchEngine, "__init__" if when == "loading" else "__call__", fail)
    for _ in range(2):
        found, failures = embedder(IMAGES)
        assert not failures and worst_cosine(found, wanted) >= MIN_COSINE
    assert embedder.engine.name.startswith("OpenVINO") and embedder._lanes._max_workers == 2
    assert caplog.text.count("the GPU failed") == 1 and "Advice" not in caplog.text


def test_a_picture_that_overflows_half_precision_is_done_again(spec):
    class Bright(torch.nn.Module):
        """Only a nearly white picture takes it past float16's 65,504."""

        def forward(self, pixels):
            brightness = pixels.float().mean((1, 2))
            return torch.nn.functional.linear(brightness, 258.0 * torch.eye(3))

    pixels = probe_pixels(spec.network.size)[:3].copy()
    pixels[1] = 255
    assert np.isinf(on_torch.TorchEngine(Bright(), "cpu", "float16")(pixels)[1]).all()
    engine = on_torch.gpu_engine(Bright(), spec, "cpu")
    assert engine.name == "torch cpu float16"
    np.testing.assert_allclose(engine(pixels), Bright()(torch.from_numpy(pixels)), rtol=2e-3)


_WITHOUT_OPENVINO = """
import sys, torch
from srda.backbone import engines
from srda.backbone.embedder import Embedder
from srda.backbone.names import resolve

def fail(*_):
    raise RuntimeError("no such operator")

engines.openvino_engine, engines.has_cuda = fail, lambda: False
for threads in (1, 3):
    embedder, seen = Embedder(resolve(sys.argv[1]), threads), set()
    embedder.engine._module.register_forward_hook(lambda *_: seen.add(torch.get_num_threads()))
    embedder.images_per_second()
    print(seen)
"""


def test_the_torch_fallback_keeps_to_its_threads(spec):
    printed = subprocess.check_output([sys.executable, "-c", _WITHOUT_OPENVINO, spec.name])
    assert printed.split() == [b"{1}", b"{3}"]


@pytest.mark.parametrize(("noise", "trusted"), [(0.002, True), (0.5, False), (np.nan, False)])
def test_a_lower_precision_is_used_only_if_it_keeps_the_answers(spec, noise, trusted, tmp_path):
    """Noise stands in for bf16, which not every CPU has."""

    class Colours:
        name, batch, lanes = "colours", 8, 1

        def __init__(self, noise=0.0):
            self.noise, self.random = noise, np.random.default_rng(0)

        def __call__(self, pixels):
            features = pixels[:, ::40, ::40].reshape(len(pixels), -1) / 255
            return features + self.noise * self.random.normal(size=features.shape)

    for fast in (Colours(noise), Colours()):  # the verdict is remembered
        chosen = on_openvino._gated(fast, Colours, spec, tmp_path / "verdict")
        assert isinstance(chosen, Rechecked) == trusted


@pytest.mark.parametrize(
    ("name", "side"), [("test_resnet", 5), ("test_convnext", 5), ("test_vit", 10)]
)
def test_feature_maps_of_each_layout(name, side):
    body = timm.create_model(name, num_classes=0)
    module = Features(body, (0.5,) * 3, (0.5,) * 3, "output").eval().requires_grad_(False)
    pixels = torch.from_numpy(probe_pixels(160)[:2])
    features, cells = WithMap(module, 160)(pixels)
    assert torch.allclose(features, module(pixels))
    assert cells.shape == (2, side, side, features.shape[1])


_LIGHT = """
import json, os, pathlib, sys
for name in ("torch", "timm", "openvino", "sklearn", "onnx"):
    sys.modules[name] = None
from srda.backbone.embedder import Embedder
from srda.backbone.spec import BackboneSpec
from srda.backbone.weights import BackboneFiles
from srda_schemas import ImageRequest, SrdaError

spec, image = BackboneSpec.model_validate_json(sys.argv[1]), sys.stdin.buffer.read()
light = Embedder(spec, 2, BackboneFiles(onnx=pathlib.Path(sys.argv[2]).read_bytes))
vectors, cells = light([request := ImageRequest(image=image)])[0], light.feature_map(request)
try:
    Embedder(spec).engine
except SrdaError as error:
    said = [light.engine.name, os.environ["ORT_DISABLE_TELEMETRY"], str(error)]
print(json.dumps([vectors.tolist(), cells.tolist(), said]))
"""


def test_onnx_gives_the_same_embeddings_and_maps_with_no_other_file(spec, tmp_path, monkeypatch):
    full = Embedder(spec)
    wanted, cells = full(IMAGES[:1])[0], full.feature_map(IMAGES[0])
    assert worst_cosine(spec.network.embeddings(cells.mean((0, 1))[None]), wanted) > MIN_COSINE
    by_torch = on_torch.TorchEngine(pinned_module(spec), "cpu").maps(full.pixels(IMAGES[0])[None])
    np.testing.assert_allclose(cells, by_torch[1][0], atol=0.05 * cells.max())

    (file := tmp_path / "a.onnx").write_bytes(onnx := onnx_bytes(spec))
    assert sys.prefix.encode() not in onnx
    monkeypatch.setenv("SRDA_CACHE", str(tmp_path / "empty"))
    moved = spec.model_copy(update={"name": "test_resnet@/gone/weights.safetensors"})
    through_openvino = Embedder(moved, files=BackboneFiles(onnx=file.read_bytes))
    assert worst_cosine(through_openvino(IMAGES[:1])[0], wanted) > MIN_COSINE
    assert through_openvino.feature_map(IMAGES[0]).shape == cells.shape

    command = [sys.executable, "-c", _LIGHT, moved.model_dump_json(), file]
    vectors, found, said = json.loads(subprocess.check_output(command, input=IMAGES[0].image))
    assert worst_cosine(np.array(vectors), wanted) > MIN_COSINE
    np.testing.assert_allclose(found, cells, atol=0.05 * cells.max())
    assert said[:2] == ["ONNX Runtime f32", "1"] and "srda export" in said[2]
