"""The Flink path, as far as it goes without Beam's Flink runner, which no test here runs."""

import json
import os
import ssl
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from io import BytesIO

import grpc
import psutil
import pytest
import requests
import trustme
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability import common_urns
from apache_beam.portability.api import beam_job_api_pb2_grpc
from apache_beam.portability.api import beam_runner_api_pb2 as api
from apache_beam.runners.portability.portable_runner import JobServiceHandle
from google.protobuf.json_format import Parse

from srda import Model, Runner, answer, learn
from srda.hosts.beam import flink_jar
from srda.hosts.beam.flink import Flink
from srda.hosts.beam.workers import CONFIRM
from srda.hosts.flink_rest import FlinkRest
from srda.local.java import free_port
from srda.store.store import Store
from srda_schemas import SrdaError
from tests import services
from tests.support import EXTERNAL, SRDA, records, running, wait_for

# What FlinkRunnerTestStreaming in Beam's flink_runner_test.py runs and does not skip.
TRANSFORMS = {
    common_urns.primitives.IMPULSE.urn,
    common_urns.primitives.PAR_DO.urn,
    common_urns.composites.RESHUFFLE.urn,
}
REQUIREMENTS = {
    common_urns.requirements.REQUIRES_SPLITTABLE_DOFN.urn,
    common_urns.requirements.REQUIRES_STATEFUL_PROCESSING.urn,
}


class MockFlink(BaseHTTPRequestHandler):
    """From the documents of Flink's REST API: an idle cluster of three slots."""

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path == "/jars/upload":
            jar = zipfile.ZipFile(BytesIO(body[body.index(b"PK") : body.rindex(b"\r\n--")]))
            folder = "BEAM-PIPELINE/pipeline"
            self.server.graph = Parse(jar.read(f"{folder}/pipeline.json"), api.Pipeline())
            options = json.loads(jar.read(f"{folder}/pipeline-options.json"))
            self.server.options = {key.split(":")[2]: value for key, value in options.items()}
        elif self.path == "/jars/1_srda.jar/run":
            self.server.on_run()
        answers = {
            "/config": {"flink-version": self.server.version},
            "/overview": {"slots-total": 3},
            "/jobs/overview": {"jobs": []},
            "/taskmanagers": {"taskmanagers": [{"id": "one", "slotsNumber": 3}]},
            "/taskmanagers/one": {"allocatedSlots": []},
            "/jars/upload": {"filename": "/uploads/1_srda.jar", "status": "success"},
            "/jars/1_srda.jar/run": {"jobid": "a"},
            "/jars/1_srda.jar": {},
            "/jobs/a": {"state": self.server.state},
        }
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(answers[self.path]).encode())

    do_GET = do_POST = do_DELETE = answer

    def log_message(self, *_):
        pass


@contextmanager
def mock_flink(tls=None):
    """Unless told otherwise, its jobs are cancelled at once."""
    with HTTPServer(("127.0.0.1", 0), MockFlink) as server:
        server.socket = tls.wrap_socket(server.socket, True) if tls else server.socket
        server.master = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        server.version, server.state, server.on_run = "2.2.1", "CANCELED", lambda: None
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def jar(tmp_path):
    zipfile.ZipFile(path := tmp_path / "empty.jar", "w").close()
    return f"--flink_job_server_jar={path}"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A real JobManager with two slots, and the option that names a stand-in for Beam's jar."""
    folder = tmp_path_factory.mktemp("flink")
    with services.flink_cluster(folder, slots=2) as master:
        jar = services.stand_in_runner_jar(folder)
        with zipfile.ZipFile(jar, "a") as padded:  # past Flink's limit on a request, as Beam's is
            padded.writestr("padding", bytes(101 << 20))
        wait_for(lambda: get(master, "overview").get("slots-available"))
        yield master, f"--flink_job_server_jar={jar}"


def get(master, path):
    return requests.get(f"http://{master}/{path}").json()


@pytest.fixture(params=["learn", "answer"])
def submitted(request, topic, model, jar):
    """The graph and the options in the jar that a mock of Flink receives."""
    Model(model, backbone=EXTERNAL).submit(records(0, 9))
    given = [jar, "--max_bundle_size=7", "--max_bundle_time_mills=50", "--job_name=mine"]
    with mock_flink() as flink, pytest.raises(SrdaError, match="ended early"):
        where = Runner("flink", flink.master, retries=0, beam_options=given)
        if request.param == "learn":
            learn(topic, model, runner=where, dead_letters=f"{topic}-dead")
        else:
            answer(topic, f"{topic}-out", model, runner=where)
    return flink.graph, flink.options


def test_the_graph_and_the_options_in_the_jar(submitted):
    """On a mock of Flink."""
    assert_only_what_beam_tests_on_flink(submitted[0])
    assert_options_that_only_java_knows(*submitted)


def assert_only_what_beam_tests_on_flink(proto):
    parts, seen = proto.components, set()
    assert set(proto.requirements) == REQUIREMENTS

    def walk(name):
        transform = parts.transforms[name]
        if transform.spec.urn not in TRANSFORMS:
            assert transform.subtransforms, f"{transform.unique_name} is {transform.spec.urn}"
            for each in transform.subtransforms:
                walk(each)
            return
        seen.add(transform.spec.urn)
        for output in transform.outputs.values():
            windowing = parts.windowing_strategies[parts.pcollections[output].windowing_strategy_id]
            assert windowing.window_fn.urn == common_urns.global_windows.urn
        if transform.spec.urn == common_urns.primitives.PAR_DO.urn:
            payload = api.ParDoPayload.FromString(transform.spec.payload)
            used = {field.name for field, _ in payload.ListFields()}
            assert used <= {"do_fn", "state_specs", "restriction_coder_id"}
            for spec in payload.state_specs.values():
                assert spec.protocol.urn == common_urns.user_state.BAG.urn
                (input,) = transform.inputs.values()
                coder = parts.coders[parts.pcollections[input].coder_id]
                assert coder.spec.urn == common_urns.coders.KV.urn
                key = parts.coders[coder.component_coder_ids[0]]
                assert key.spec.urn == common_urns.coders.STRING_UTF8.urn

    for root in proto.root_transform_ids:
        walk(root)
    assert seen == TRANSFORMS
    environments = {each.urn for each in parts.environments.values()}
    assert environments == {common_urns.environments.EXTERNAL.urn}


def assert_options_that_only_java_knows(graph, found):
    assert found["streaming"] and found["flink_master"] == "[auto]" and "runner" not in found
    assert (found["parallelism"], found["max_bundle_size"]) == ("3", "7")
    assert found["max_bundle_time_mills"] == "50" and found["job_name"].startswith("srda-")
    assert found["shutdown_sources_after_idle_ms"] == str(2**63 - 1)
    for environment in graph.components.environments.values():
        assert not environment.dependencies
        assert CONFIRM in api.ExternalPayload.FromString(environment.payload).params


def test_the_uploaded_graph_learns_over_tls_without_java_or_an_open_port(
    prism, folder, model, jar, tmp_path
):
    """A mock of Flink hands the jar's graph to a real Prism."""
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.cert_pem.write_to_path(certificate := tmp_path / "authority.pem")
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    ports = []

    def run_on_prism():
        sockets = psutil.Process(command.pid).net_connections()
        ports.extend(each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN)
        service = beam_job_api_pb2_grpc.JobServiceStub(grpc.insecure_channel(prism))
        JobServiceHandle(service, PipelineOptions(["--streaming"])).submit(flink.graph)

    with mock_flink(tls) as flink:
        with pytest.raises(SrdaError, match="SSLError"):
            Flink(Runner("flink", flink.master))
        flink.state, flink.on_run = "RUNNING", run_on_prism
        where = ["--runner", "flink", "--flink-master", flink.master, jar]
        env = os.environ | {"REQUESTS_CA_BUNDLE": str(certificate), "JAVA_HOME": str(folder)}
        with running(*SRDA, "learn", folder, "--model", model, *where, env=env) as command:
            assert command.wait(180) == 0
    assert Store(model).manifest().counts == {"dots": 6, "stripes": 6}
    assert ports and all("127.0.0.1" in port for port in ports)


def test_a_real_cluster_boots_from_the_configuration(cluster, tmp_path):
    """On a real Flink, with a job of its own."""
    master, _ = cluster
    flink = Flink(Runner("flink", master))
    assert (flink.version, flink.workers) == ("2.2", 2)
    settings = get(master, "jobmanager/config")
    assert {"key": "jobmanager.execution.failover-strategy", "value": "full"} in settings
    (manager,) = get(master, "taskmanagers")["taskmanagers"]
    assert manager["memoryConfiguration"]["taskOffHeap"] == 1 << 30
    jid = services.start_endless_flink_job(master, "other", tmp_path)
    wait_for(lambda: get(master, "overview")["slots-available"] == 1)
    assert Flink(Runner("flink", master)).workers == 1
    flink.rest.cancel("srda-learn")
    assert get(master, f"jobs/{jid}")["state"] == "RUNNING"
    flink.rest.cancel("other")
    assert "--parallelism=2" in Flink(Runner("flink", master)).options()
    assert Flink(Runner("flink", master, shared_by=2)).workers == 1


def test_the_slots_of_a_killed_commands_job_go_to_the_next(cluster, folder, model):
    """On a real Flink, with a stand-in for Beam's jar."""
    master, jar = cluster

    def live():
        jobs = get(master, "jobs/overview")["jobs"]
        return {job["jid"] for job in jobs if job["tasks"]["running"] and job["state"] == "RUNNING"}

    where = ["--runner", "flink", "--flink-master", master, jar]
    with running(*SRDA, "learn", folder, "--model", model, "--backbone", EXTERNAL, *where) as first:
        left = wait_for(live)
        first.kill()
    runner = Runner("flink", master, retries=0, beam_options=[jar])
    assert not get(master, "overview")["slots-available"]
    with ThreadPoolExecutor(1) as pool:
        second = pool.submit(learn, folder, model, runner=runner)
        try:
            (jid,) = wait_for(lambda: live() - left)
        finally:
            for job in get(master, "jobs/overview")["jobs"]:
                FlinkRest(master).cancel(job["name"])
        with pytest.raises(SrdaError, match="ended early"):
            second.result()
    assert {each["parallelism"] for each in get(master, f"jobs/{jid}")["vertices"]} == {2}


@pytest.mark.parametrize(
    ("when", "reason"), [("early", "cannot translate"), ("late", "failed: it is damaged")]
)
def test_flinks_reason_is_given_in_one_line(cli, cluster, folder, model, when, reason):
    """On a real Flink, with a stand-in for Beam's jar."""
    master, jar = cluster
    before = get(master, "jars")["files"]
    where = ["--runner", "flink", "--flink-master", master, "--retries", 0, jar, f"--fail={when}"]
    cli("learn", folder, "--model", model, "--backbone", EXTERNAL, *where, fails=reason)
    assert get(master, "jars")["files"] == before


def test_each_missing_piece_gets_one_line(cli, folder, model, jar, monkeypatch, tmp_path):
    """On a mock of Flink."""
    command, nowhere = ["learn", folder, "--model", model, "--runner"], f"127.0.0.1:{free_port()}"
    cli(*command, "flink", fails="use --runner pyflink")
    cli(*command, "flink", "--flink-master", nowhere, fails="cannot reach Flink")
    cli(*command, "portable", "--job-endpoint", nowhere, fails="no job server answers")
    monkeypatch.setenv("SRDA_CACHE", str(tmp_path))
    monkeypatch.setattr(flink_jar, "jar_url", lambda *_: f"http://{nowhere}/runner.jar")
    with mock_flink() as flink:
        command += ["flink", "--flink-master", flink.master]
        cli(*command, f"{jar}.gone", fails="does not exist")
        cli(*command, fails="cannot download beam-runners-flink-2.2-job-server")
        flink.version = "1.12.7"
        cli(*command, fails="no runner for Flink 1.12")
    assert not model.exists()
