"""One suite for every runner. Only Beam's Flink cases skip, where its jar cannot be had."""

import os
import subprocess
import sys
import threading
from functools import cache
from itertools import count

import pytest

from srda import Model, Runner, answer, learn
from srda.hosts.beam.flink import Flink, NoJar
from srda.hosts.beam.portable import Portable
from srda.inference.inbox_queue import needs_a_label
from srda.operations import maintenance
from srda.store.gallery import Gallery
from srda.store.store import Store
from srda.stream.file_source import FileSource
from srda.stream.source import Read
from srda_producers import Sender
from srda_producers.publisher import Publisher
from srda_schemas import DeadLetter, ImageRequest, LabelledImage, Prediction
from tests.support import (
    EXTERNAL,
    SRDA,
    assert_holds,
    images_in,
    png,
    read_topic,
    records,
    running,
    send,
    wait_for,
)
from tests.test_kept_pictures import assert_keeps, split, with_pictures


@cache
def no_flink_jar(master):
    try:
        Flink(Runner("flink", master)).jar()
    except NoJar as error:
        return str(error)


@pytest.fixture(params=["direct", "prism", "pyflink", "flink"])
def runner(request):
    if request.param == "prism":
        return Runner("portable", job_endpoint=request.getfixturevalue("prism"), retries=0)
    if request.param == "direct":
        return Runner(retries=0)
    master = request.getfixturevalue("flink_session").master
    required = request.param == "pyflink" or os.environ.get("SRDA_REQUIRE_FLINK")
    if not required and no_flink_jar(master):
        pytest.skip(no_flink_jar(master))
    return Runner(request.param, master, retries=0)


def flags(runner):
    return [
        "--runner",
        runner.name,
        *["--job-endpoint", runner.job_endpoint] * bool(runner.job_endpoint),
        *["--flink-master", runner.flink_master] * bool(runner.flink_master),
    ]


def test_a_model_moves_between_runners_with_its_corrections(runner, topic, model):
    stream = with_pictures(records(0, 900, classes=5))
    edits = [
        LabelledImage(id=stream[0].id, correction=True),
        LabelledImage(id=stream[1].id, label="other", correction=True),
        LabelledImage(label="c3", rename_to="c2"),
        LabelledImage(label="c4", forget=True),
    ]
    parts = [stream[:300], stream[200:700] + edits, stream[600:]]
    for where, part in zip([Runner(), runner, Runner()], parts, strict=True):
        send(topic, part)
        learn(topic, model, backbone=EXTERNAL, until_caught_up=True, runner=where)
    stream[1].label = "other"
    for each in stream:
        each.label = each.label.replace("c3", "c2")
    others, forgotten = split("c4", stream[1:])
    assert_holds(model, others)
    maintenance.compact(model)
    assert_keeps(model, others, forgotten)


def test_prism_is_told_not_to_split_bundles_since_that_loses_state(prism):
    portable = Portable(Runner("portable", job_endpoint=prism, beam_options=["--experiments=own"]))
    experiments = portable._options("job", None).get_all_options()["experiments"]
    assert {"prism_disable_sdf_split", "own"} <= set(experiments)


def test_requests_are_answered_once_with_their_id_and_metadata(runner, topic, model):
    Model(model, backbone=EXTERNAL).submit(records(0, 90))
    asked = records(1, 200)
    send(
        topic,
        [ImageRequest(id=r.id, embedding=r.embedding, metadata={"is": r.label}) for r in asked],
    )
    with Publisher(topic) as out:
        out.forward(b"abc", None)
    options = {"until_caught_up": True, "inbox": True, "runner": runner}
    assert answer(topic, f"{topic}-out", model, **options) == 201
    assert answer(topic, f"{topic}-out", model, until_caught_up=True) == 0
    found = read_topic(f"{topic}-out", Prediction)
    assert sorted((p.id, p.label, p.metadata["is"], p.version) for p in found) == sorted(
        (each.id, each.label, each.label, 1) for each in asked
    )
    (letter,) = read_topic(f"{topic}-out-rejected", DeadLetter)
    assert "3 bytes" in letter.reason
    assert set(Model(model).inbox) == {each.id for each in found if needs_a_label(each)} != set()


def test_learning_and_answering_live_until_stopped(cli, runner, topic, folder, model):
    asks, answers = f"{topic}-asks", f"{topic}-answers"
    command = ["learn", topic, "--model", model, "--requests", asks, "--predictions", answers]
    with running(*SRDA, *command, *flags(runner), stdout=subprocess.PIPE, text=True) as job:
        cli("produce", folder, topic)
        wait_for(lambda: images_in(model) == 12)
        with Sender(topic) as teacher, Sender(asks) as asker:
            for seed in range(3):
                teacher.send(png("rings", seed), "rings")

            def is_known():
                asker.ask(png("rings", 9))
                return any(each.label == "rings" for each in read_topic(answers, Prediction))

            wait_for(is_known)
        job.terminate()
        assert "holds 15 images in 3 classes" in job.communicate(timeout=90)[0]
    assert job.returncode == 0 and not Store(model).file_system.list("jobs")


def test_a_folder_goes_through_the_same_pipeline(cli, runner, folder, model):
    cli("learn", folder, "--model", model, *flags(runner))
    assert Store(model).manifest().counts == {"dots": 6, "stripes": 6}
    assert len(list(Gallery(Store(model)).pictures())) == 12


def test_a_detached_job_outlives_its_command_until_srda_stop(cli, prism, topic, model):
    stream = records(2, 100)
    with running(*SRDA, "worker", "--port", 0, stdout=subprocess.PIPE, text=True) as pool:
        address = pool.stdout.readline().split()[-1]
        command = ["learn", topic, "--model", model, "--backbone", EXTERNAL]
        where = ["--runner", "portable", "--job-endpoint", prism, "--worker-pool", address]
        subprocess.run([*SRDA, *map(str, command), *where, "--detach"], check=True)
        send(topic, stream)
        wait_for(lambda: images_in(model) == 100)
        cli(*command, fails="a detached job from")
        assert "Stopped 1 job" in cli("stop", "--model", model).out
    cli(*command, "--until-caught-up")
    assert_holds(model, stream)


def test_a_failing_job_is_resubmitted_a_bounded_number_of_times(cli, prism, topic, model):
    Model(model, backbone=EXTERNAL).submit(records(0, 10))
    next(model.glob("files/*-ledger-*")).write_bytes(b"damaged")
    send(topic, records(1, 10))
    where = ["--runner", "portable", "--job-endpoint", prism, "--retries", 1]
    result = cli("learn", topic, "--model", model, *where, fails="is damaged")
    assert result.err.count("submitting it again") == 1


def test_the_local_runner_outlasts_more_bundles_than_python_has_stack(folder, model, monkeypatch):
    stop, reads = threading.Event(), count()

    def idle(self, position, images):
        if next(reads) > sys.getrecursionlimit():
            stop.set()
        return Read([], position)

    monkeypatch.setattr(FileSource, "read", idle)
    assert not learn(folder, model, backbone=EXTERNAL, stop=stop).manifest.records
