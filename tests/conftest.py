import logging
import os
import sys
import uuid
from collections import namedtuple
from contextlib import closing

import hypothesis
import pytest
from kafka import KafkaAdminClient

from srda.cli import main
from srda.local.broker import Broker
from tests import services
from tests.flink_session import FlinkSession
from tests.support import class_folders, wait_for

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("seeded")

Result = namedtuple("Result", "code out err")
SLOWEST = ["test_faults", "test_outages", "test_install", "test_pyflink", "test_runners"]

# The tests' JVMs are short-lived, and would spend much of their time on optimising themselves.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")


def pytest_make_parametrize_id(val, argname):
    """Bytes may hold the time, and all workers must give a test the same name."""
    return argname if isinstance(val, bytes) else None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A worker takes a whole file, or all that needs the Flink session, so a fixture is made once.

    The slowest go first, so that the workers end together.
    """
    items.sort(key=lambda item: item.path.stem not in SLOWEST)
    for item in items:
        runner = item.callspec.params.get("runner") if hasattr(item, "callspec") else None
        on_flink = "flink_session" in item.fixturenames or runner in ("pyflink", "flink")
        item.add_marker(pytest.mark.xdist_group("flink" if on_flink else item.path.stem))


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("kafka"), 0, {"log.cleaner.backoff.ms": 200}) as running:
        yield running


@pytest.fixture
def topic(broker):
    return broker.url(f"t-{uuid.uuid4().hex[:12]}")


@pytest.fixture
def admin(broker):
    with closing(KafkaAdminClient(bootstrap_servers=broker.address)) as client:
        yield client


@pytest.fixture
def create(admin):
    def make(url, partitions=1, **settings):
        name = url.rpartition("/")[2]
        configs = {key.replace("_", "."): str(value) for key, value in settings.items()}
        admin.create_topics({name: {"num_partitions": partitions, "configs": configs}})
        admin.wait_for_topics([name])
        return name

    return make


@pytest.fixture(scope="session")
def prism():
    with services.prism_server() as endpoint:
        yield endpoint


@pytest.fixture(scope="session")
def flink_session(tmp_path_factory):
    """A JobManager and two TaskManagers."""
    with FlinkSession(tmp_path_factory.mktemp("flink")) as session:
        session.start_jobmanager()
        session.grow_to(2)
        yield session


@pytest.fixture(scope="session")
def s3_endpoint(tmp_path_factory):
    with services.s3_server(tmp_path_factory.mktemp("s3")) as endpoint:
        yield endpoint


@pytest.fixture
def bucket(s3_endpoint, monkeypatch):
    import boto3

    for name, value in (services.S3_KEYS | {"AWS_ENDPOINT_URL": s3_endpoint}).items():
        monkeypatch.setenv(name, value)
    client = boto3.Session().client("s3")
    wait_for(lambda: services.has_bucket(client))
    return f"s3://models/{uuid.uuid4().hex}"


@pytest.fixture
def model(tmp_path):
    return tmp_path / "model"


@pytest.fixture
def folder(tmp_path):
    """Six stripes and six dots."""
    return class_folders(tmp_path / "images")


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run `srda` in this process. It must succeed, unless `fails` is part of its one-line error."""

    def run(*arguments, fails=None):
        monkeypatch.setattr(sys, "argv", ["srda", *map(str, arguments)])
        monkeypatch.setattr(logging.getLogger("srda"), "handlers", [])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main()
        result = Result(stopped.value.code, *capsys.readouterr())
        if fails is None:
            assert not result.code, result.err
        else:
            last = result.err.splitlines()[-1]
            assert result.code == 1 and last.startswith("error: ") and fails in last, result
        return result

    return run
