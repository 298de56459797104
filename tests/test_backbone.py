import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from huggingface_hub import constants
from PIL import Image
from torchvision import transforms

from srda.backbone.embedder import Embedder
from srda.backbone.engine import pinned_module
from srda.backbone.names import matching, resolve
from srda.backbone.network import download
from srda.backbone.probes import MIN_COSINE, probe_pixels, worst_cosine
from srda.backbone.spec import DEFAULT_BACKBONE, PAPER_BACKBONE, BackboneSpec
from srda.backbone.weights import BackboneFiles, split_name
from srda_producers.imaging import rendering
from srda_schemas import Box, Embedding, ImageRequest, SrdaError
from tests.support import EXTERNAL, drawing, embedding, encoded, png, small_backbone

KINDS = ["stripes", "dots", "checks", "rings"]


@pytest.mark.parametrize("name", [PAPER_BACKBONE, DEFAULT_BACKBONE])
def test_the_fast_path_agrees_with_the_stock_loop(name):
    timm_name = split_name(name).preset.timm_name
    stock = timm.create_model(timm_name, checkpoint_path=download(f"timm/{timm_name}")).eval()
    network = resolve(name).network
    prepare = transforms.Compose(
        [
            transforms.Resize((224, 224), transforms.InterpolationMode(network.interpolation)),
            transforms.ToTensor(),
            transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )
    images = [Image.fromarray(pixels) for pixels in probe_pixels(256)[:4]]
    with torch.no_grad():
        pooled = stock.forward_features(torch.stack(list(map(prepare, images)))).mean((2, 3))
    wanted = (pooled + (0.375 if name == DEFAULT_BACKBONE else 0)).clamp(0).sqrt().numpy()
    found, failures = Embedder(resolve(name))([ImageRequest(image=encoded(i)) for i in images])
    assert not failures and worst_cosine(found, wanted) >= 0.997  # allows for bf16
    assert np.allclose(np.linalg.norm(found, axis=1), 1)


def test_names_keep_their_ids_in_every_release(tmp_path):
    """A changed id would make every embedding that is on its way to a model a dead letter."""
    old, fast = resolve(PAPER_BACKBONE), resolve(DEFAULT_BACKBONE)
    assert (old.id, old.width) == ("resnet18-25d6e5892c2e", 512)
    assert (fast.id, fast.width) == ("mobilenetv3_large_100-6c3a6ccddd64", 960)
    assert "rendering" not in old.model_dump_json()  # which the first release could not read
    assert BackboneSpec.model_validate_json(fast.model_dump_json()).id == fast.id
    assert split_name("a.safetensors").network == PAPER_BACKBONE
    assert split_name("fast@a.safetensors").preset == split_name("fast").preset
    plain, stretched = (resolve(small_backbone(tmp_path) + end) for end in ("", "+stretch"))
    assert (plain.network.rendering, stretched.network.rendering) == (1, 2)


def test_boxes_share_a_decode_and_each_is_an_image_of_its_own(monkeypatch):
    embedder, sheet = Embedder(resolve(DEFAULT_BACKBONE)), Image.new("RGB", (96 * 4, 96))
    for at, kind in enumerate(KINDS):
        sheet.paste(drawing(kind), (96 * at, 0))
    boxes = [Box(96 * at, 0, 96 * at + 96, 96) for at in range(5)]
    wanted, _, kept = embedder.with_pictures([ImageRequest(image=png(kind)) for kind in KINDS])
    decodes, decoded = [], rendering.decoded
    monkeypatch.setattr(rendering, "decoded", lambda *a, **k: decodes.append(1) or decoded(*a, **k))
    requests = [ImageRequest(image=encoded(sheet), box=box) for box in boxes]
    found, failures, pictures = embedder.with_pictures(requests)
    assert len(decodes) == 1 and list(failures) == [4] and "outside" in failures[4]
    assert worst_cosine(found[:4], wanted) > MIN_COSINE and pictures == kept


def test_adapted_weights_come_from_the_model_and_are_pinned(tmp_path):
    spec, requests = resolve(small_backbone(tmp_path)), [ImageRequest(image=png("dots"))]
    state = pinned_module(spec).body.state_dict()
    weights = safetensors.torch.save(state | {"conv1.0.weight": -state["conv1.0.weight"]})
    adapted, before = spec.adapted(weights), Embedder(spec)(requests)[0]
    (tmp_path / "weights.safetensors").unlink()
    after = Embedder(adapted, files=BackboneFiles(lambda: weights))(requests)[0]
    assert adapted.id != spec.id and not np.allclose(after, before, atol=1e-3)
    assert matching(adapted, adapted.name) is adapted
    with pytest.raises(SrdaError, match="is another"):
        pinned_module(adapted, BackboneFiles(lambda: safetensors.torch.save(state)))
    with pytest.raises(SrdaError, match="--model"):
        pinned_module(adapted)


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


def test_weights_download_from_a_mirror_that_asks_for_endless_timeouts(tmp_path, monkeypatch):
    class Mirror(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            for header in {"ETag": "a", "X-Repo-Commit": "b" * 40, "Content-Length": "7"}.items():
                self.send_header(*header)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(b"weights")

    with HTTPServer(("127.0.0.1", 0), Mirror) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        files = (
            f"http://127.0.0.1:{server.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        )
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", files)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
        monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 1_500_000_000)
        try:
            assert download("timm/some-network").read_bytes() == b"weights"
        finally:
            server.shutdown()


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
