import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torchvision import transforms

from srda.backbone.embedder import Embedder
from srda.backbone.names import matching, resolve
from srda.backbone.probes import MIN_COSINE, probe_pixels, worst_cosine
from srda.backbone.spec import PAPER_BACKBONE
from srda_schemas import Embedding, ImageRequest, SrdaError
from tests.support import EXTERNAL, drawing, embedding, encoded, png, small_backbone

KINDS = ["stripes", "dots", "checks", "rings"]


def test_the_fast_path_agrees_with_the_stock_loop():
    stock = timm.create_model(PAPER_BACKBONE, pretrained=True, num_classes=0).eval()
    prepare = transforms.Compose(
        [
            transforms.Resize((224, 224)),
            transforms.ToTensor(),
            transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )
    with torch.no_grad():
        wanted = stock(torch.stack([prepare(drawing(kind, size=320)) for kind in KINDS])).numpy()
    found, failures = Embedder(resolve(PAPER_BACKBONE))(
        [ImageRequest(image=encoded(drawing(kind, size=320))) for kind in KINDS]
    )
    assert not failures
    assert worst_cosine(found**2, wanted) >= MIN_COSINE
    assert np.allclose(np.linalg.norm(found, axis=1), 1)


def test_a_bad_image_spoils_no_other():
    embedder = Embedder(resolve(PAPER_BACKBONE))
    odd = [encoded(drawing("dots").resize(size)) for size in [(1, 1), (10_000, 3)]]
    found, failures = embedder([ImageRequest(image=data) for data in [b"no", png("dots"), *odd]])
    assert list(failures) == [0] and np.isfinite(found).all() and found[1:].any(axis=1).all()
    assert worst_cosine(found[1:2], embedder([ImageRequest(image=png("dots"))])[0]) > MIN_COSINE


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"embedding": embedding([np.nan] * 8)}, "NaN"),
        ({"embedding": embedding([1e6] * 8)}, "past"),
        ({"embedding": embedding([1] * 7)}, "7 values, not 8"),
        ({"embedding": Embedding("other", bytes(32))}, "from 'other'"),
        ({"image": png("dots")}, "takes test embeddings"),
    ],
)
def test_unusable_embeddings_say_why(fields, reason):
    assert reason in Embedder(resolve(EXTERNAL))([ImageRequest(**fields)])[1][0]


def test_local_weights_are_pinned_by_content(tmp_path):
    spec = resolve(small_backbone(tmp_path / "first"))
    assert Embedder(spec)([ImageRequest(image=png("dots"))])[0].any()
    assert matching(spec, small_backbone(tmp_path / "moved")).id == spec.id
    with pytest.raises(SrdaError, match="is another"):
        matching(spec, small_backbone(tmp_path / "other", seed=1))


@pytest.mark.parametrize(
    ("name", "reason"),
    [("weights.pth", "pickle"), ("no_such_net", "not a pretrained"), ("external:a", "WIDTH")],
)
def test_unusable_names_say_why(name, reason):
    with pytest.raises(SrdaError, match=reason):
        resolve(name)


def test_openvinos_telemetry_is_never_loaded():
    script = """
import sys
from srda.backbone.embedder import Embedder
from srda.backbone.names import resolve
Embedder(resolve("resnet18.tv_in1k")).engine
print([name for name, module in sys.modules.items() if module and "openvino_telemetry" in name])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_int8_is_pinned_as_a_backbone_of_its_own_and_stays_close():
    plain, int8 = resolve(PAPER_BACKBONE), resolve(f"{PAPER_BACKBONE}+int8")
    requests = [ImageRequest(image=encoded(Image.fromarray(each))) for each in probe_pixels(224)]
    embedder = Embedder(int8)
    assert embedder.engine.name == "OpenVINO int8" or torch.cuda.is_available()
    assert worst_cosine(embedder(requests)[0], Embedder(plain)(requests)[0]) > 0.95
    with pytest.raises(SrdaError, match="is another"):
        matching(plain, int8.name)


# Stalls OpenVINO's binding to NumPy outside the main thread, as a busy scheduler may.
_COLD_START = """
import builtins, sys, threading, time
from concurrent.futures import ThreadPoolExecutor
from srda.backbone.embedder import Embedder
from srda.backbone.names import resolve
from srda_schemas import ImageRequest

def stalled(name, *arguments, _import=builtins.__import__, **options):
    if name == "numpy.lib" and threading.current_thread() is not threading.main_thread():
        time.sleep(0.5)
    return _import(name, *arguments, **options)

builtins.__import__ = stalled
images = [ImageRequest(image=sys.stdin.buffer.read())] * 4
embedders = [Embedder(resolve(sys.argv[1]), 2) for _ in range(2)]
print([failures for _, failures in ThreadPoolExecutor(2).map(lambda each: each(images), embedders)])
"""


def test_threads_that_make_their_first_call_together_do_not_hang(tmp_path):
    Embedder(resolve(name := small_backbone(tmp_path))).images_per_second()  # fills the cache
    command = [sys.executable, "-c", _COLD_START, name]
    assert subprocess.check_output(command, input=png("dots"), timeout=60).strip() == b"[{}, {}]"
