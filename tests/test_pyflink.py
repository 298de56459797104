"""What only the PyFlink host has. test_runners.py has the cases that every runner shares."""

import ipaddress
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import psutil
import pytest

from srda import Model, Runner
from srda.hosts.pyflink import daemons, install
from srda.local.java import free_port
from srda.store.store import Store
from srda_schemas import SrdaError
from tests.support import (
    EXTERNAL,
    SRDA,
    assert_holds,
    catch_up,
    images_in,
    records,
    running,
    send,
    wait_for,
)


@pytest.fixture
def learn_there(flink_session, topic, model):
    """The arguments of a command that learns the topic on the session cluster."""
    where = ["--runner", "pyflink", "--flink-master", flink_session.master]
    return ["learn", topic, "--model", model, "--backbone", EXTERNAL, *where]


def counted(session, job, name):
    """The sum of one of srda's counters, over the whole job."""
    total = 0
    for vertex in session.get(f"jobs/{job}")["vertices"]:
        path = f"jobs/{job}/vertices/{vertex['id']}/subtasks/metrics"
        for metric in session.get(path):
            if metric["id"].endswith(f".srda.{name}"):
                total += session.get(f"{path}?get={metric['id']}")[0]["sum"]
    return total


def test_a_model_moves_through_every_engine(flink_session, prism, topic, model):
    stream = records(0, 1000, classes=5)
    pyflink = Runner("pyflink", flink_session.master, retries=0)
    for at, where in enumerate([Runner(), pyflink, Runner("portable", None, prism), Runner()]):
        send(topic, stream[200 * at : 200 * at + 400])
        catch_up(topic, model, runner=where)
        assert_holds(model, stream[: 200 * at + 400])


def test_an_embedded_cluster_is_on_loopback_and_ends_with_a_killed_command(topic, model):
    send(topic, stream := records(0, 100))
    command = ["learn", topic, "--model", model, "--backbone", EXTERNAL, "--runner", "pyflink"]
    started, first_seen, listening = set(), {}, set()
    with running(*SRDA, *command) as learner:

        def has_learned():
            assert learner.poll() is None
            for child in psutil.Process(learner.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    started.add(child)
                    # To find a free port, Flink binds one on every interface and closes it at once.
                    for each in child.net_connections():
                        key = child.pid, each.fd, each.laddr
                        since = first_seen.setdefault(key, time.monotonic())
                        if each.status == "LISTEN" and time.monotonic() > since + 1:
                            listening.add(each.laddr)
            return images_in(model) == 100

        wait_for(has_learned, 240)
        learner.kill()
        assert not psutil.wait_procs(started, timeout=30)[1]
    addresses = {ipaddress.ip_address(each.ip.removeprefix("::ffff:")) for each in listening}
    assert len(listening) > 4 and all(each.is_loopback for each in addresses), listening
    assert_holds(model, stream)


def test_a_detached_job_reports_restarts_and_stops(cli, flink_session, learn_there, topic, model):
    stream = records(1, 200)
    cli(*learn_there, "--detach", "--workers", 2)
    send(topic, stream[:100])
    wait_for(lambda: images_in(model) == 100)
    (job,) = flink_session.jobs()
    wait_for(lambda: counted(flink_session, job, "records_read") == 100)
    cli(*learn_there, fails="a detached job from")

    flink_session.taskmanagers[0].kill()
    flink_session.taskmanagers[0].wait()
    send(topic, stream[50:])
    flink_session.grow_to(2)
    wait_for(lambda: images_in(model) == 200)
    assert flink_session.jobs() == [job]
    assert "Stopped 1 job" in cli("stop", "--model", model).out
    assert flink_session.get(f"jobs/{job}")["state"] in ("FINISHED", "CANCELED")
    assert_holds(model, stream)


def test_a_job_outlasts_a_taskmanager_and_the_jobmanager(
    capfd, flink_session, learn_there, topic, model
):
    stream = records(2, 300)
    with running(*SRDA, *learn_there) as learner:
        send(topic, stream[:100])
        wait_for(lambda: images_in(model) == 100)
        try:
            flink_session.taskmanagers[0].kill()
            send(topic, stream[100:200])
            wait_for(lambda: images_in(model) == 200)  # on the one that is left
            flink_session.jobmanager.kill()
            flink_session.jobmanager.wait()
            flink_session.start_jobmanager()
        finally:
            flink_session.grow_to(2)
        send(topic, stream[200:])
        wait_for(lambda: images_in(model) == 300)
        learner.terminate()
        learner.wait(90)
    assert capfd.readouterr().err.count("submitting it again") >= 2
    assert learner.returncode == 0 and not Store(model).file_system.list("jobs")
    assert_holds(model, stream)


def test_a_killed_commands_job_gives_up_its_slots(cli, flink_session, learn_there, topic, model):
    send(topic, stream := records(3, 100))
    with running(*SRDA, *learn_there) as learner:
        wait_for(lambda: images_in(model) == 100)
        (left,) = flink_session.jobs()
        learner.kill()
    send(topic, more := records(4, 100))
    cli(*learn_there, "--until-caught-up", "--retries", 0)
    newest = max(flink_session.get("jobs/overview")["jobs"], key=lambda job: job["start-time"])
    vertices = flink_session.get(f"jobs/{newest['jid']}")["vertices"]
    assert newest["jid"] != left and not flink_session.jobs()
    assert max(vertex["parallelism"] for vertex in vertices) == 2
    assert_holds(model, stream + more)


def test_a_failing_job_gives_srdas_own_error(cli, flink_session, learn_there, topic, model):
    Model(model, backbone=EXTERNAL).submit(records(0, 10))
    next(model.glob("files/*-ledger-*")).write_bytes(b"damaged")
    send(topic, records(1, 10))
    result = cli(*learn_there, "--retries", 1, fails="is damaged")
    assert result.err.count("submitting it again") == 1 and "Exception" not in result.err
    # Its reader was idle, and Flink could end the job only once that had stopped.
    assert not flink_session.jobs("FAILING") and flink_session.get("overview")["taskmanagers"] == 2


def test_each_mistake_gets_one_line(cli, folder, model, monkeypatch, tmp_path):
    class OldFlink(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"flink-version": "1.20.1"}).encode())

    command = ["learn", folder, "--model", model, "--runner", "pyflink"]
    cli(*command, "--detach", fails="--detach needs a cluster")
    cli(*command, "--worker-pool", "localhost:1", fails="need --runner flink or portable")
    cli(*command, "--max_bundle_size=1", fails="is not an option of srda")
    cli(*command, "--flink-master", f"127.0.0.1:{free_port()}", fails="cannot reach Flink")
    with HTTPServer(("127.0.0.1", 0), OldFlink) as server:
        threading.Thread(target=server.handle_request).start()
        master = f"127.0.0.1:{server.server_port}"
        cli(*command, "--flink-master", master, fails="runs Flink 1.20")
    cli("flink", "jobmanager", "-D", "rest.port", fails="KEY=VALUE")

    monkeypatch.setenv("SRDA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))
    (killed := Path(tmp_path, "cache/pyflink/partial-1")).mkdir(parents=True)
    cli(*command, fails="cannot install Flink")
    assert not any(each.is_dir() for each in killed.parent.iterdir())
    monkeypatch.setenv("JAVA_HOME", str(folder))
    cli(*command, fails="needs Java 17")
    assert not model.exists()


def test_first_uses_at_once_fetch_once(monkeypatch, tmp_path):
    fetches = []

    def fetch(target):
        fetches.append(target)
        for name in ("opt", "lib"):
            (target / "pyflink" / name).mkdir(parents=True)
        time.sleep(1)
        (target / "pyflink/opt/flink-python-0.jar").touch()

    monkeypatch.setenv("SRDA_CACHE", str(tmp_path))
    monkeypatch.setattr(install, "_fetch", fetch)
    with ThreadPoolExecutor(3) as pool:
        (folder,) = set(pool.map(lambda _: install.install(), range(3)))
    assert len(fetches) == 1 and (folder / "pyflink/lib/flink-python-0.jar").exists()

    (folder / "find_libpython.py").write_text("def find_libpython(): return None")
    with pytest.raises(SrdaError, match="needs Python's shared library"):
        daemons.command("taskmanager", {})
