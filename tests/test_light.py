"""The light install: its own wheel, and none of this environment but what that depends on."""

import json
import os
import subprocess
import sys
from importlib.metadata import distribution, distributions
from pathlib import Path

import numpy as np
import pytest
import requests
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from tritonclient.http import InferenceServerClient, InferInput

from srda import Model, learn
from srda.operations.maintenance import export
from tests.support import ROOT, class_folders, png, running, small_backbone

MAX_MEGABYTES = 660  # of 700, with room for pip itself and the modules that get compiled


def needed_by(package, extras=()):
    """Each distribution that installing it brings in."""
    for each in map(Requirement, package.requires or ()):
        if not each.marker or any(each.marker.evaluate({"extra": x}) for x in ("", *extras)):
            yield (other := distribution(each.name))
            yield from needed_by(other, each.extras)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("light")
    options = ["--quiet", "--no-deps", "--python", sys.executable, "--target", folder]
    install = [sys.executable, "-m", "uv", "pip", "install", *options, ROOT / "infra/light"]
    subprocess.run(install, check=True)
    (light,) = distributions(name="srda", path=[str(folder)])
    for package in {each.name: each for each in needed_by(light)}.values():
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (folder / top).exists():
                (folder / top).symlink_to(package.locate_file(top))
    return folder


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A model whose backbone's weights are nowhere to be found."""
    folder = tmp_path_factory.mktemp("export")
    learn(class_folders(folder / "photos"), folder / "model", backbone=small_backbone(folder))
    export(folder / "model", folder / "export")
    (folder / "new.png").write_bytes(png("dots", 9))
    wanted = Model(folder / "model").predict(folder / "new.png")
    (folder / "weights.safetensors").unlink()
    return folder, wanted


@pytest.fixture
def light(site, exported, tmp_path):
    """The command, and the options under which it has no other packages, programs or hub."""
    environment = {"PYTHONPATH": str(site), "HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    environment["PATH"] = str(tmp_path)
    options = {"env": environment, "cwd": exported[0], "text": True, "stdout": subprocess.PIPE}
    return [sys.executable, "-S", "-m", "srda"], options


def test_it_is_small_and_has_no_torch_or_beam(site):
    names = {canonicalize_name(each.name) for each in distributions(path=[str(site)])}
    assert "onnxruntime" in names and not names & {"torch", "apache-beam", "openvino"}
    files = (Path(at, name) for at, _, names in os.walk(site, followlinks=True) for name in names)
    assert sum(each.stat().st_size for each in files if each.suffix != ".pyc") < MAX_MEGABYTES * 1e6


def test_predict_answers_as_the_full_install_does(light, exported):
    (srda, options), wanted = light, exported[1]
    command = [*srda, "predict", "new.png", "--model", "export", "--json"]
    found = json.loads(subprocess.run(command, check=True, **options).stdout)
    assert found["label"] == wanted.label == "dots"
    assert found["probability"] == pytest.approx(wanted.probability, abs=0.02)


def test_the_server_answers(light):
    srda, options = light
    command = [*srda, "serve", "--read-only", "--model", "export", "--port", 0]
    with running(*command, **options) as server:
        url = server.stdout.readline().split()[-1]
        assert requests.get(url).ok
        assert requests.post(f"{url}/predict", png("dots", 9)).json()["label"] == "dots"
        image = InferInput("image", [1], "BYTES")
        image.set_data_from_numpy(np.array([png("dots", 9)], object))
        with InferenceServerClient(url.removeprefix("http://").rstrip("/")) as client:
            assert client.infer("srda", [image]).as_numpy("label").tolist() == [b"dots"]


@pytest.mark.parametrize(
    "command",
    [
        "learn photos --model new",
        "predict new.png --model model",
        "serve --model model --port 0",
        "flink install",
    ],
)
def test_a_command_that_needs_the_full_install_says_so(light, exported, command):
    srda, options = light
    result = subprocess.run(
        [*srda, *command.split()], stderr=subprocess.PIPE, timeout=60, **options
    )
    (line,) = (each for each in result.stderr.splitlines() if not each.startswith("Downloading"))
    assert result.returncode == 1 and "full install" in line and "srda export" in line
    assert not (exported[0] / "new").exists()
