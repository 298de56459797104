"""Whole commands on files, from start to exit."""

import subprocess
import sys
from pathlib import Path

from tests.support import SRDA

from benchmarks.speed.stream import large_model
from benchmarks.speed.timing import seconds
from benchmarks.table import heading, line

BARE = """
import sys, torch, torchvision
from PIL import Image
network = torchvision.models.resnet18().eval()
image = Image.open(sys.argv[1]).convert("RGB").resize((224, 224))
with torch.inference_mode():
    network(torchvision.transforms.functional.to_tensor(image)[None])
"""
STOCK = """
import sys, pathlib
from benchmarks.speed import stock
stock.loop_rate([path.read_bytes() for path in pathlib.Path(sys.argv[1]).glob("*/*")])
"""


def commands(photos: list[bytes], scratch: Path) -> None:
    def took(*command: object, repeats: int = 3) -> float:
        arguments = list(map(str, command))
        return seconds(lambda: subprocess.run(arguments, check=True, capture_output=True), repeats)

    for at, data in enumerate(photos * 5):
        (file := scratch / f"images/{at % 10}/{at}.jpg").parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data + str(at).encode())  # a decoder ignores the tail; an id does not
    folder, model = scratch / "images", ["--model", scratch / "model"]
    heading("Command", "Seconds", "Script")
    line("`--help`", took(*SRDA, "--help"), None)
    stock = took(sys.executable, "-c", STOCK, folder, repeats=1)
    line(
        f"`learn`, {5 * len(photos):,} photographs",
        took(*SRDA, "learn", folder, *model, repeats=1),
        stock,
    )
    line("`learn`, the same again", took(*SRDA, "learn", folder, *model, repeats=1), None)
    line("`predict`, the same", took(*SRDA, "predict", folder, *model, repeats=1), None)
    line("`inspect`", took(*SRDA, "inspect", *model), None)
    bare = took(sys.executable, "-c", BARE, file)
    line("`predict`, one image, 10 classes", took(*SRDA, "predict", file, *model), bare)
    for classes in (100, 1000, 10_000):
        one = took(*SRDA, "predict", file, "--model", large_model(scratch, classes))
        line(f"`predict`, one image, {classes:,} classes", one, bare)
