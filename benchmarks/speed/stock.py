"""The ways in which this job is usually done."""

import io
from collections.abc import Iterable
from functools import partial
from statistics import median
from typing import Any

import timm
import torch
from PIL import Image
from torchvision import transforms

from benchmarks.speed.timing import seconds
from srda.backbone.network import download
from srda.backbone.spec import PAPER_BACKBONE

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PREPARE = transforms.Compose(
    [
        transforms.Resize((224, 224)),
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
)


class PerSample:
    """Eq. 7 to 12 of the paper, one sample at a time, rewriting both d × d matrices.

    Its authors keep the class's in float64, and index by a tensor. Float32 and an int are leaner.
    """

    def __init__(self, classes: int, width: int, dtype: torch.dtype = torch.float32) -> None:
        self.counts, self.means = torch.zeros(classes), torch.zeros(classes, width)
        self.own = torch.zeros(classes, width, width, dtype=dtype)
        self.pooled = torch.zeros(width, width)
        self.seen = 0

    def learn(self, z: torch.Tensor, k: Any) -> None:
        count, seen, offset = self.counts[k], self.seen, (z - self.means[k]).view(1, -1)
        outer = offset.T @ offset
        self.own[k] = (count * self.own[k] + count / (count + 1) * outer) / (count + 1)
        self.pooled = (seen * self.pooled + seen / (seen + 1) * outer) / (seen + 1)
        self.means[k] += offset[0] / (count + 1)
        self.counts[k] += 1
        self.seen += 1


def prepare(data: bytes) -> torch.Tensor:
    return PREPARE(Image.open(io.BytesIO(data)).convert("RGB"))


def network(name: str = PAPER_BACKBONE) -> Any:
    options = {"img_size": 224} if "dinov2" in name else {}
    options |= {"pretrained_cfg_overlay": {"file": str(download(f"timm/{name}"))}}
    return timm.create_model(name, pretrained=True, num_classes=0, **options).eval().to(DEVICE)


def eager_rate(name: str = PAPER_BACKBONE) -> float:
    """Images a second through the eager fp32 network alone."""
    net, batch = network(name), torch.randn(16, 3, 224, 224, device=DEVICE)
    with torch.inference_mode():
        return len(batch) / seconds(lambda: net(batch).cpu(), 7)


def one_seconds(files: list[bytes]) -> float:
    """The median for decoding one image and running the eager fp32 network on it."""
    net = network()

    def run(data: bytes) -> None:
        net(prepare(data)[None].to(DEVICE)).cpu()

    with torch.inference_mode():
        return median(seconds(partial(run, data)) for data in files)


def loop_rate(files: list[bytes], name: str = PAPER_BACKBONE) -> float:
    """A DataLoader, torchvision's transforms, the eager fp32 network, and one update an image."""
    net = network(name)
    head = PerSample(10, net.num_features)

    def collate(batch: Iterable[bytes]) -> torch.Tensor:
        return torch.stack([prepare(data) for data in batch])

    def run(files: list[bytes]) -> None:
        workers = 8 if DEVICE == "cuda" else 0  # on a CPU they would take the network's cores
        for batch in torch.utils.data.DataLoader(
            files, 16, collate_fn=collate, num_workers=workers
        ):
            for at, z in enumerate(net(batch.to(DEVICE)).cpu()):
                head.learn(z, at % 10)

    with torch.inference_mode():
        run(files[:16])
        return len(files) / seconds(lambda: run(files))


def run_inference_rate(files: list[bytes]) -> float:
    """Beam's RunInference with its PyTorch handler, on the same local runner, less its start."""
    import tempfile

    import apache_beam as beam
    from apache_beam.ml.inference.base import RunInference
    from apache_beam.ml.inference.pytorch_inference import PytorchModelHandlerTensor
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner

    with tempfile.NamedTemporaryFile() as weights:
        torch.save(network().state_dict(), weights.name)  # the only form that the handler reads
        parameters = {"model_name": PAPER_BACKBONE, "num_classes": 0}
        handler = PytorchModelHandlerTensor(weights.name, timm.create_model, parameters)

        def run(files: list[bytes]) -> None:
            with beam.Pipeline(FnApiRunner(), PipelineOptions([])) as pipeline:
                pipeline | beam.Create(files) | beam.Map(prepare) | RunInference(handler)

        few = min(seconds(lambda: run(files[:8])) for _ in range(2))
        return len(files) / (seconds(lambda: run(files + files[:8])) - few)
