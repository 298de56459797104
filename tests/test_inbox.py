"""Unknown images wait in the store, in groups, until a person names or dismisses them."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import srda
from srda import Classifier, Model
from srda.inference import inbox_queue
from srda.inference.grouping import grouped
from srda.ledger.names import Unknown
from srda.operations import maintenance
from srda.store import inbox as inbox_files
from srda_producers import Sender
from srda_schemas import Box, ImageRequest, LabelledImage, SrdaError
from tests.support import (
    EXTERNAL,
    assert_holds,
    blobs,
    catch_up,
    class_folders,
    embedding,
    png,
    record,
    send,
    small_backbone,
)

X, Y = blobs(0, 200, classes=5, spread=8.0)
for k in (3, 4):  # each new class is one shoot, of frames that differ little
    X[k == Y] = 0.9 * X[k == Y].mean(axis=0) + 0.1 * X[k == Y]
KNOWN = [record(X[at], f"c{Y[at]}", f"known-{at}") for at in np.flatnonzero(Y < 3)]


def requests(k, count=40, **fields):
    """Of a class that is not among the known ones, if k is 3 or 4. Each has its own picture."""
    return [
        ImageRequest(
            id=f"{k}-{at}", embedding=embedding(x), picture=png("dots", 99 * k + at), **fields
        )
        for at, x in enumerate(X[k == Y][:count])
    ]


def ids(sent):
    return {each.id for each in sent}


def stored(model):
    return b"".join(file.read_bytes() for file in Path(model).rglob("*") if file.is_file())


def taught(place, **options):
    Model(place, backbone=EXTERNAL).submit(KNOWN)
    return Model(place, **options)


def statuses(added):
    return [each.status for each in added]


def test_new_classes_come_as_groups_and_one_name_teaches_each(model):
    opened, new = taught(model), requests(3, metadata={"line": "4"}, box=Box(0, 0, 9, 9))
    usual = ImageRequest(embedding=embedding(X[Y == 0].mean(axis=0)))
    bad = ImageRequest(embedding=embedding([1.0]), source="short")
    added = opened.inbox.add([*new, *requests(4, 10), usual, bad])
    assert statuses(added) == ["added"] * 50 + ["recognised", "rejected"]
    assert added[0].answer.unknown and "1 values" in added[-1].reason
    assert statuses(opened.inbox.add([usual, new[0]], everything=True)) == ["added", "waiting"]

    first, second, last = Model(model).inbox.groups()
    assert (set(first.ids), set(second.ids)) == (ids(new), ids(requests(4, 10)))
    assert (first.guess, last.guess, last.ids) == (None, "c0", [usual.identity])
    assert first.value > second.value > 1 > last.value
    assert opened.inbox.picture("3-0") == new[0].picture

    assert opened.inbox.label(first, "new").status == "applied"
    assert_holds(model, KNOWN + [record(x, "new") for x in X[Y == 3]])
    assert opened.gallery.picture("3-0") == new[0].picture and len(opened.inbox) == 11
    assert opened.gallery.find(["3-0"])["3-0"].metadata["line"] == "4"
    assert statuses(opened.inbox.add(new[:1], everything=True)) == ["learned"]
    with pytest.raises(Unknown, match="3-0"):
        opened.inbox.label(["4-0", "3-0"], "other")
    assert "other" not in opened.classes

    opened.retract("3-0")
    assert opened.inbox.restore(["3-0", "3-1", "nobody"]) == 1
    assert opened.inbox.picture("3-0") == new[0].picture


def test_a_model_with_no_class_yet_keeps_and_groups_everything(model):
    inbox = Model(model, backbone=EXTERNAL).inbox
    assert inbox.groups() == [] and not (model / "inbox").exists()
    assert statuses(inbox.add(requests(3) + requests(4))) == ["added"] * 80
    assert {frozenset(group.ids) for group in inbox.groups()} == {
        frozenset(ids(requests(k))) for k in (3, 4)
    }


@pytest.mark.parametrize("count", [0, 1, 2, 300])
def test_identical_images_are_one_group(count):
    same = np.ones((count, 4), np.float32)
    assert [len(rows) for rows in grouped(same, same)] == [count] * (count > 0)


def test_a_stream_pushes_out_only_its_own_and_cannot_bring_back_what_was_dismissed(
    model, monkeypatch
):
    monkeypatch.setattr(inbox_queue, "CAP", 10)
    with taught(model, inbox=True) as opened:
        opened.inbox.add(mine := requests(4, 4))
        for each in (streamed := requests(3, 20)):
            opened.answer([each])
        assert set(opened.inbox) == ids(mine + streamed[-6:])
        assert opened.inbox.dismiss(["3-19", "gone"]) == 1
        opened.answer(streamed[-1:])
        assert "3-19" not in opened.inbox and streamed[-1].picture not in stored(model)
        assert statuses(opened.inbox.add(streamed[:12:-1])) == [
            "added",
            *["waiting"] * 5,
            "full",
        ]
    Classifier(model).answer(requests(3))
    assert len(Model(model).inbox) == 10


@pytest.mark.parametrize("place", ["model", "bucket"])
def test_writers_at_once_lose_nothing_and_make_few_files(place, request, monkeypatch):
    monkeypatch.setattr(inbox_files, "PACK_BYTES", 10_000)
    store = taught(place := request.getfixturevalue(place)).store
    sent = requests(3, 12)

    def write(own):
        inbox = Model(place).inbox
        for at in range(0, len(own), 2):
            inbox.add(own[at : at + 2])
        inbox.dismiss(own[0].id)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, [sent[at::3] for at in range(3)]))
    inbox = Model(place).inbox
    assert {id: inbox.picture(id) for id in inbox} == {each.id: each.picture for each in sent[3:]}
    packs = [name for name in store.file_system.list("inbox") if name.endswith(".arrow")]
    assert len(packs) <= 1 + sum(len(each.picture) + 50 for each in sent[3:]) // 10_000
    assert len(store.file_system.list("inbox")) <= len(packs) + 8


@pytest.mark.parametrize("through_topic", [False, True])
def test_forgetting_a_class_erases_its_waiting_pictures(model, through_topic, request):
    opened = taught(model)
    learned_since, taken_for_it, other = requests(3, 3), requests(0, 3), requests(1, 3)
    opened.inbox.add(learned_since + taken_for_it + other, everything=True)
    opened.rename("c0", "private")
    opened.submit(
        [LabelledImage(id=e.id, embedding=e.embedding, label="private") for e in learned_since]
    )
    assert set(opened.inbox) == ids(taken_for_it + other)
    if through_topic:
        with Sender(topic := request.getfixturevalue("topic")) as sender:
            sender.forget("private")
        catch_up(topic, model)
        maintenance.compact(model)
    else:
        opened.forget("private")
    left = stored(model)
    assert not any(each.picture in left for each in learned_since + taken_for_it)
    assert all(each.picture in left for each in other) and set(opened.inbox) == ids(other)
    opened.inbox.add(taken_for_it, everything=True)  # a forget reaches only what came before it
    assert len(Model(model).inbox) == 6


def test_a_forget_also_reaches_images_that_came_before_their_class(model):
    opened = taught(model)
    opened.inbox.add((new := requests(3, 10)) + (other := requests(1, 3)), everything=True)
    opened.inbox.label(ids(new[:6]), "private")
    opened.forget("private")
    left = stored(model)
    assert set(opened.inbox) == ids(other) and not any(each.picture in left for each in new)


def test_neither_an_export_nor_a_model_without_pictures_holds_any(model, tmp_path):
    taught(model).inbox.add(sent := requests(3, 2))
    maintenance.export(model, export := tmp_path / "export")
    for refused in (lambda: Model(export).inbox.add(sent), lambda: Classifier(export, inbox=True)):
        with pytest.raises(SrdaError, match="has no ledger"):
            refused()
    bare = Model(tmp_path / "bare", backbone=EXTERNAL, pictures=False).inbox
    bare.add(sent)
    with pytest.raises(Unknown, match="keeps no picture"):
        bare.picture("3-0")
    assert len(bare) == 2 and sent[0].picture not in stored(export) + stored(tmp_path / "bare")


def test_damage_costs_only_the_images_that_it_touches(model, monkeypatch, caplog):
    monkeypatch.setattr(inbox_files, "PACK_BYTES", 1)
    taught(model).inbox.add(requests(3, 4))
    for pattern in ("*.arrow", "*.jsonl"):
        (file := max(model.glob(f"inbox/{pattern}"))).write_bytes(file.read_bytes()[:-9])
    inbox = Model(model).inbox
    assert len(inbox) == 3 and "is damaged" in caplog.text
    assert sorted(statuses(inbox.add(requests(3, 4)))) == ["added", *["waiting"] * 3]
    assert len(Model(model).inbox) == 4


def test_from_a_topic_of_requests_and_back_through_the_learners_topic(model, topic):
    taught(model)
    send(asked := f"{topic}-asked", sent := requests(3, 10))
    srda.answer(asked, f"{topic}-answers", model, inbox=True, until_caught_up=True)
    opened = Model(model, topic=topic)
    receipt = opened.inbox.label(list(opened.inbox), "new")
    assert receipt.status == "queued" and not len(opened.inbox)
    catch_up(topic, model)
    assert opened.follow(receipt).status == "applied" and opened.classes["new"] == 10
    assert opened.gallery.picture("3-0") == sent[0].picture


def test_the_commands(cli, folder, model, tmp_path):
    Model(model, backbone=small_backbone(tmp_path)).learn_many(folder)
    new = class_folders(tmp_path / "new", ["rings"], range(8)) / "rings"

    def inbox(*arguments, **options):
        return cli("inbox", *arguments, "--model", model, **options)

    assert inbox("add", new, "--all").out == "Added 8 images; 8 now waiting\n"
    assert inbox("add", new, "--all").out == "Added 0 images, 8 there already; 8 now waiting\n"
    groups = [json.loads(line) for line in inbox("list", "--json").out.splitlines()]
    assert [line.split("\t")[:2] for line in inbox("list").out.splitlines()] == [
        [group["id"], str(len(group["images"]))] for group in groups
    ]
    every = [group["id"] for group in groups]
    shown = inbox("show", *every, "--pictures", tmp_path / "seen").out.splitlines()
    assert len(shown) == 8 and {Path(row.split("\t")[-1]) for row in shown} == set(
        (tmp_path / "seen").iterdir()
    )
    odd = shown[-1].split("\t")[0]
    inbox("add", class_folders(tmp_path / "later", ["rings"], range(8, 14)), "--all")
    inbox("label", *every, "--label", "rings", "--except", "typo", fails="not among those")
    assert "learned as 'rings'" in inbox("label", *every, "--label", "rings", "--except", odd).out
    assert Model(model).classes["rings"] == 7 and odd in Model(model).inbox
    assert inbox("dismiss", *every[-1:]).out == "Dismissed 1 image\n"
    inbox("label", every[0], "--label", "rings", fails="run `srda inbox list` again")
    inbox("dismiss", fails="or give --all")
    assert inbox("dismiss", "--all").out == "Dismissed 6 images\n"
    assert "empty" in inbox("list").err
