"""What a released srda stored must open whole. The files in tests/stored are never made again."""

import io
import json
import shutil
import subprocess
import sys
from dataclasses import asdict

import fastavro
import pytest

from srda import Classifier, Model
from srda.store.snapshot import Snapshot
from srda.store.store import Store
from srda_producers.publisher import Publisher
from srda_schemas import (
    Candidate,
    Codec,
    DeadLetter,
    Embedding,
    ImageRequest,
    LabelledImage,
    Origin,
    Prediction,
)
from srda_schemas.codec import single_object_header
from tests.support import ROOT, assert_holds, catch_up, read_vectors, record, records
from tests.test_kept_pictures import with_pictures

STORED = ROOT / "tests/stored/format-1"
SHARED = {"timestamp": 1_700_000_000_000_000, "id": "é-1", "source": "a/b.png"}
RECORDS = [
    LabelledImage(**SHARED, label="ant", image=b"pixels", correction=True, metadata={"k": "v"}),
    ImageRequest(**SHARED, embedding=Embedding("test", b"\x00<", "float16")),
    Prediction(
        **SHARED, label="ant", probability=0.5, top=[Candidate("ant", 0.5)], unknown=True, version=3
    ),
    DeadLetter(**SHARED, reason="it is empty", origin=Origin("images", "topic-id", 2, 7)),
]


def test_its_records_are_read():
    for each in RECORDS:
        data = (STORED / f"{type(each).__name__}.avro").read_bytes()
        assert Codec(type(each)).decode(data) == each


def test_its_model_opens_answers_and_learns_on(model):
    shutil.copytree(STORED / "model", model)
    store = Store(model)
    manifest, held = store.manifest(), read_vectors(model)
    assert manifest.counts == {"ant": 50, "c1": 48, "few": 3}
    assert [letter.reason for letter in Snapshot(store, manifest).dead_letters()] == ["it is empty"]
    assert store.settings().rule.reject == 0.1
    assert_holds(model, held)
    answers = Classifier(model).answer([ImageRequest(embedding=each.embedding) for each in held])
    assert [each.label for each in answers] == [each.label for each in held]

    opened, new = Model(model), record([1] * 8, "c0", "new")  # c0 was renamed
    opened.submit([new])
    opened.retract(held[0].id)
    new.label = "ant"
    assert_holds(model, [*held[1:], new])


def test_predictions_and_dead_letters_are_still_written_as_it_wrote_them():
    for each in RECORDS[1:]:
        assert (
            Codec(type(each)).encode(each) == (STORED / f"{type(each).__name__}.avro").read_bytes()
        )


def test_its_model_is_read_unchanged_and_can_be_edited(cli, model):
    shutil.copytree(STORED / "model", model)
    before = {path: path.read_bytes() for path in model.rglob("*.*")}
    for command in ("inspect", "check", "review"):
        cli(command, "--model", model)
    assert {path: path.read_bytes() for path in model.rglob("*.*")} == before
    opened, held = Model(model), read_vectors(model)
    assert opened.aliases == {"c0": "ant"}
    opened.submit([record([1] * 8, "c2", "old", timestamp=1)])  # its tombstone still covers this
    for label, to in (("ant", "tmp"), ("c1", "ant"), ("tmp", "c1")):
        opened.rename(label, to)
    opened.forget("few")
    for each in held:
        each.label = {"ant": "c1", "c1": "ant"}.get(each.label)
    assert_holds(model, [each for each in held if each.label])
    assert opened.aliases == {"c0": "c1"}


def test_compacting_gives_its_large_classes_all_their_examples(cli, model, monkeypatch):
    def examples():
        snapshot = Snapshot(Store(model), Store(model).manifest())
        return {label: len(snapshot.moments(label).sample()) for label in snapshot.manifest.counts}

    shutil.copytree(STORED / "model", model)
    monkeypatch.setattr("srda.stages.partitioner.MAX_FLUSH_BYTES", 1)  # a class at a time
    held, opened = read_vectors(model), Classifier(model)
    asked = [ImageRequest(embedding=each.embedding) for each in records(5, 30)]
    opened.answer(asked)
    assert max(examples().values()) <= 40
    cli("compact", "--model", model)
    assert examples() == {"ant": 50, "c1": 48, "few": 3}
    assert_holds(model, held)
    tops = ([each.top for each in reader.answer(asked)] for reader in (opened, Classifier(model)))
    assert next(tops) == next(tops)
    versions = Store(model).versions()
    cli("compact", "--model", model)
    assert Store(model).versions() == versions and len(versions) == 1


def test_its_model_keeps_pictures_only_once_they_are_turned_on(model):
    shutil.copytree(STORED / "model", model)
    (pictured,) = with_pictures(records(5, 1))
    for pictures in (None, True):
        (opened := Model(model, pictures=pictures)).submit([pictured])
        assert opened.gallery.picture(pictured.id) == (pictures and pictured.picture)


@pytest.mark.parametrize("header", [None, b"\x00\x00\x00\x00\x01", b""])
def test_its_renames_and_tombstones_in_a_topic_mean_what_they_meant(topic, model, header):
    schema = json.loads((ROOT / "schemas/srda_schemas/format_1/labelled_image.avsc").read_text())
    stream = [
        LabelledImage(label="b", forget=True, timestamp=5),
        LabelledImage(label="a", rename_to="ant", timestamp=3),
        LabelledImage(id="saved", label="ant", correction=True, timestamp=4),
        *(
            record([time] * 8, label, timestamp=time)
            for label in "ab"
            for time in [ord(label) - 96]
        ),
        record([3] * 8, "b", "saved", timestamp=2),
        record([4] * 8, "a", timestamp=9),
        record([5] * 8, "b", timestamp=6),
    ]
    with Publisher(topic) as out:
        for each in stream:
            fastavro.schemaless_writer(body := io.BytesIO(), schema, asdict(each))
            out.forward(
                (single_object_header(schema) if header is None else header) + body.getvalue(), None
            )
    assert catch_up(topic, model).manifest.counts == {"ant": 3, "b": 1}


_KILLED = """
import itertools, os, signal, sys
from srda import Model
from srda.store.folder import Folder

calls = itertools.count()
def mortal(operation):
    def run(*arguments):
        if next(calls) == int(sys.argv[2]):
            os.kill(os.getpid(), signal.SIGKILL)
        return operation(*arguments)
    return run
Folder._place, Folder.delete = mortal(Folder._place), mortal(Folder.delete)
Model(sys.argv[1]).forget("few")
"""


def test_a_kill_at_any_step_of_its_first_change_leaves_it_whole(cli, tmp_path):
    held, formats = read_vectors(STORED / "model"), set()
    for step in range(99):
        shutil.copytree(STORED / "model", model := tmp_path / str(step))
        if not subprocess.run([sys.executable, "-c", _KILLED, model, str(step)]).returncode:
            break
        formats.add(
            written := json.loads(max(model.glob("snapshots/*")).read_text().split("\n")[0])[
                "format"
            ]
        )
        assert_holds(model, [each for each in held if written == 1 or each.label != "few"])
        cli("check", "--model", model)
        Model(model).rename("c1", "bee")
        assert Model(model).classes["bee"] == 48
    assert formats == {1, 2}
