"""The deployment files, through the tools that need no container engine."""

import hashlib
import json
import re
import subprocess
import sys

import pytest
import typer
import yaml
from prometheus_client import generate_latest

from srda import Model
from srda.cli import app
from srda.hosts.beam import flink_jar
from srda.local.java import free_port
from srda.serving.monitor import Monitor
from tests.services import listening, tool
from tests.support import EXTERNAL, ROOT, running, wait_for

INFRA = ROOT / "infra"


def output(name, *arguments, **options):
    return subprocess.check_output([tool(name), *arguments], text=True, **options)


def assert_srda_takes(arguments):
    command = typer.main.get_command(app).commands[arguments[0]]
    assert not command.make_context(arguments[0], arguments[1:]).args


def test_the_compose_file():
    secrets = {"SRDA_TOKEN": "t" * 16, "SRDA_STORE_SECRET": "s" * 16}
    command = ["docker-compose", "-f", INFRA / "compose.yaml", "config"]
    services = yaml.safe_load(output(*command, env=secrets))["services"]
    for name in ("worker", "learner", "server"):
        assert_srda_takes(services[name]["command"])
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    # A container that restarts gets a new network, so theirs must belong to neither.
    (shared,) = {services[name]["network_mode"] for name in ("taskmanager", "worker")}
    holder = shared.removeprefix("service:")
    assert services[holder]["entrypoint"] == ["sleep", "infinity"]
    flink = yaml.safe_load(services["taskmanager"]["environment"]["FLINK_PROPERTIES"])
    assert flink["taskmanager.host"] == holder
    with pytest.raises(subprocess.CalledProcessError):
        output(*command, env={})


def test_the_image_copies_all_that_the_wheel_needs():
    copies = re.findall(r"^COPY (.+) \S+$", (INFRA / "Dockerfile").read_text(), re.M)
    allowed = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.M)
    needed = ["README.md", "pipeline", "producers", "pyproject.toml", "schemas"]
    assert sorted(" ".join(copies).split()) == needed
    assert set(allowed) == {*needed, "infra/light"}


def test_the_light_image_serves_read_only():
    (command,) = re.findall(r"^CMD (.+)", (INFRA / "light/Dockerfile").read_text(), re.M)
    assert_srda_takes(arguments := json.loads(command))
    assert "--read-only" in arguments


def test_the_image_fetches_the_runner_for_its_clusters(tmp_path, monkeypatch):
    """Runs the Dockerfile's line against a mock of the jars' repository."""
    text = (INFRA / "Dockerfile").read_text()
    (version,) = re.findall(r"^ARG FLINK=(.+)", text, re.M)
    for cluster in ("compose.yaml", "kubernetes/flink.yaml"):
        assert f"image: flink:{version}-" in (INFRA / cluster).read_text()
    (code,) = re.findall(r'^RUN python -c "(.+FLINK.+)"', text, re.M)
    (tmp_path / "runner").write_bytes(b"jar")
    (tmp_path / "runner.sha1").write_text(hashlib.sha1(b"jar").hexdigest())
    monkeypatch.setenv("SRDA_CACHE", str(tmp_path))
    port = free_port()
    monkeypatch.setattr(flink_jar, "jar_url", lambda *_: f"http://127.0.0.1:{port}/runner")
    with running(sys.executable, "-m", "http.server", "-b", "127.0.0.1", "-d", tmp_path, port):
        wait_for(lambda: listening(port))
        exec(code.replace("${FLINK}", version))
    assert flink_jar.runner_jar(version).read_bytes() == b"jar"


def test_the_kubernetes_manifests():
    found = list(yaml.safe_load_all(output("kubectl", "kustomize", INFRA / "kubernetes")))
    (flink,) = (each["spec"] for each in found if each["kind"] == "FlinkDeployment")
    pods = [each["spec"]["template"] for each in found if each["kind"] == "Deployment"]
    for pod in [*pods, flink["taskManager"]["podTemplate"]]:
        (container,) = pod["spec"]["containers"]
        assert_srda_takes(container["args"])
        assert container["image"].endswith("/srda:0.1.0")
    booted = yaml.safe_load((INFRA / "flink/config.yaml").read_text())
    assert flink["flinkConfiguration"].items() <= {k: str(v) for k, v in booted.items()}.items()
    assert "taskmanager.memory.task.off-heap.size" in flink["flinkConfiguration"]
    shipped = 19  # options in the config.yaml of Flink 2.2.1
    assert len(set(flink["flinkConfiguration"]["env.java.opts.all"].split())) == shipped


def test_the_workflow():
    assert not output("actionlint", ROOT / ".github/workflows/ci.yaml")


def test_the_dashboard_asks_only_for_metrics_that_exist(model):
    monitor = Monitor(Model(model, backbone=EXTERNAL).store)
    monitor.observe("/predict", 200, 0.01)
    monitor.answers.labels(False).inc()
    monitor._right.append(True)
    served = set(re.findall(r"^srda_\w+", generate_latest(monitor.registry).decode(), re.M))
    panels = json.loads((INFRA / "monitoring/dashboard.json").read_text())["panels"]
    asked = set(re.findall(r"srda_\w+", json.dumps([panel["targets"] for panel in panels])))
    assert asked and asked <= served


def test_a_port_is_not_given_twice_before_its_server_has_started():
    ports = {free_port() for _ in range(400)}
    assert len(ports) == 400
    assert free_port(port := ports.pop()) == port
