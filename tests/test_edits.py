"""Edits as users make them: directly, through a real broker, and over HTTP."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import requests

from srda import Model, Refused
from srda.ledger.names import Unknown
from srda.operations import review
from srda.store.jobs import LEARN, Jobs
from srda.store.snapshot import Snapshot
from srda.store.store import Store
from srda_producers import Sender
from srda_schemas import BadRecord, Change, LabelledImage, SrdaError, content_id, now
from srda_schemas import records as clock
from tests.support import (
    EXTERNAL,
    SRDA,
    assert_holds,
    blobs,
    catch_up,
    images_in,
    learning,
    messages,
    png,
    record,
    running,
    send,
    serving,
    small_backbone,
    wait_for,
)


def some(label, count, seed=0, **fields):
    X = blobs(seed + sum(label.encode()), count)[0]
    return [record(x, label, f"{label}-{seed}-{at}", **fields) for at, x in enumerate(X)]


def made(model, *parts, **options):
    (opened := Model(model, backbone=EXTERNAL, **options)).submit([r for p in parts for r in p])
    return opened


def named(label, records):
    return [replace(each, label=label) for each in records]


def stored(model):
    return b"".join(path.read_bytes() for path in model.glob("files/*"))


def letters(model):
    return Snapshot(store := Store(model), store.manifest()).dead_letters()


@contextmanager
def skewed(seconds):
    fake = SimpleNamespace(time_ns=lambda: time.time_ns() + seconds * 10**9)
    with patch.object(clock, "time", fake), patch.object(clock, "_last_time", 0):
        yield


@pytest.mark.parametrize("route", ["direct", "learner", "stopped"])
def test_two_names_are_swapped(cli, topic, model, route):
    send(topic, (cats := some("cat", 20)) + (dogs := some("dog", 40)))
    catch_up(topic, model)
    with learning(topic, model) if route == "learner" else skewed(0):
        if route == "learner":
            wait_for(lambda: Jobs(Store(model)).list(LEARN))
        for names in (("cat", "tmp"), ("dog", "cat"), ("tmp", "dog")):
            said = cli(
                "rename", *names, "--model", model, *["--topic", topic] * (route == "stopped")
            )
            assert ("Queued" in said.out) == (route == "stopped")
    catch_up(topic, model)
    assert_holds(model, named("dog", cats) + named("cat", dogs))
    assert not letters(model)


def test_a_freed_name_makes_a_new_class_and_an_alias_does_not(cli, model):
    opened = made(model, some("chair", 3), some("new", 2))
    opened.rename("chair", "seat")
    cli("rename", "new", "bolt", "--alias", "--model", model)
    outcomes = opened.submit(some("chair", 1, 1) + some("new", 1, 1)).outcomes
    assert [str(each) for each in outcomes] == ["learned as 'chair'", "learned as 'bolt'"]
    assert json.loads(cli("inspect", "--model", model, "--json").out)["aliases"] == {"new": "bolt"}
    cli("forget", "new", "--model", model, fails="only an alias of the class 'bolt'")
    cli("rename", "seat", "new", "--model", model, fails="srda unalias")
    cli("unalias", "new", "--model", model)
    cli("forget", "new", "--model", model, fails="no class 'new'")
    opened.submit(some("new", 1, 2))
    assert opened.classes == {"bolt": 3, "chair": 1, "new": 1, "seat": 3}


@pytest.mark.parametrize("doomed", ["crayfish", "lobster"])
def test_an_edit_of_a_class_that_was_folded_meanwhile_is_refused(cli, topic, model, doomed):
    send(topic, some("crayfish", 24) + some("lobster", 9))
    catch_up(topic, model)
    seen = Model(model).revisions[doomed]
    with Sender(topic) as other:
        other.rename("crayfish", "lobster")
    queued = Model(model, topic=topic).forget(doomed)
    cli("follow", queued.change, "--model", model, "--timeout", 0, fails="still queued")
    catch_up(topic, model)
    cli("follow", queued.change, "--model", model, fails="renamed, folded or forgotten since")
    with pytest.raises(Refused):
        Model(model).forget(doomed, revision=seen)
    assert Model(model).classes == {"lobster": 33}
    assert f"forget '{doomed}'" in cli("rejected", "--model", model).out


def test_a_rename_does_not_fold_into_a_class_that_its_author_never_saw(topic, model):
    send(topic, some("cat", 3))
    catch_up(topic, model)
    send(topic, some("dog", 4))
    queued = (opened := Model(model, topic=topic)).rename("cat", "dog")
    catch_up(topic, model)
    assert opened.follow(queued).status == "refused" and opened.classes == {"cat": 3, "dog": 4}


def test_a_merge_keeps_each_models_edits_to_itself(cli, tmp_path, model):
    made(model, cats := some("cat", 100), nuts := some("new", 5)).rename("new", "nut")
    other = made(tmp_path / "a", some("cat", 2, 1), bolts := some("new", 7, 1))
    other.forget("cat")
    other.rename("new", "bolt")
    before = Store(model).versions()[-1]
    assert "7 learned" in cli("merge", tmp_path / "a", "--model", model).out
    assert_holds(model, cats + named("nut", nuts) + named("bolt", bolts))
    assert before in Store(model).versions()
    other.rename("bolt", "axle")  # merging again follows the source's later edits
    assert "7 moved" in cli("merge", tmp_path / "a", "--model", model).out
    assert "7 already known" in cli("merge", tmp_path / "a", "--model", model).out
    assert_holds(model, cats + named("nut", nuts) + named("axle", bolts))


@pytest.mark.parametrize("who", ["sender", "model", "direct"])
def test_a_forget_covers_what_was_sent_before_it_whatever_the_clocks_say(topic, model, who):
    with skewed(30):
        send(topic, some("cat", 30))
    catch_up(topic, model)
    if who == "sender":
        with Sender(topic) as sender:
            sender.forget("cat")
    else:
        Model(model, topic=topic if who == "model" else None).forget("cat")
    with skewed(-30):
        send(topic, after := some("cat", 10) + some("cat", 10, 1))
    catch_up(topic, model)
    assert_holds(model, after)


def test_edits_keep_their_place_through_srda_embed(topic, model, tmp_path):
    backbone, out = small_backbone(tmp_path), f"{topic}-embedded"
    with Sender(topic) as sender:
        with skewed(30):
            ids = [sender.send(png("dots", seed), "old") for seed in range(12)]
        sender.correct(ids[0], "kept")
        sender.forget("old")
        with skewed(-30):
            for seed in range(12, 17):
                sender.send(png("dots", seed), "old")
        sender.rename("old", "new")
        sender.send(png("rings"), "old")
    with (
        running(*SRDA, "embed", topic, out, "--backbone", backbone, "--threads", 1),
        learning(out, model, backbone),
    ):
        wait_for(
            lambda: Store(model).manifest().records == 21 and not Store(model).manifest().erasing
        )
    assert Store(model).manifest().counts == {"kept": 1, "new": 5, "old": 1}
    assert ids[1].encode() not in stored(model)


@pytest.mark.parametrize("together", [True, False])
def test_records_with_only_a_time_give_one_result_in_any_batches(model, together):
    time, x = now() - 100, np.ones(8)
    stream = [
        record(x, "b", "x", timestamp=time + 1),
        LabelledImage(label="b", forget=True, timestamp=time + 2),
        record(x, "a", "x", timestamp=time),
    ]
    opened = Model(model, backbone=EXTERNAL)
    for batch in [stream] if together else [[each] for each in stream]:
        opened.submit(batch)
    assert opened.classes == {}


def test_waiting_corrections_are_applied_or_reported_after_a_direct_forget(topic, model):
    send(topic, (cats := some("cat", 5)) + (dogs := some("dog", 5)))
    catch_up(topic, model)
    with Sender(topic) as sender:
        changes = sender.correct(cats[0].id, "dog"), sender.correct(dogs[0].id, "cat")
    (opened := Model(model)).forget("cat")
    catch_up(topic, model)
    assert_holds(model, named("cat", dogs[:1]) + dogs[1:])
    assert [opened.follow(change).outcomes[0].status for change in changes] == ["refused", "moved"]
    assert [(each.id, each.reason) for each in letters(model)] == [
        (cats[0].id, "its image was forgotten with its class")
    ]


@pytest.mark.parametrize("others", [0, 3])
def test_a_retracted_image_is_erased_with_its_class(cli, model, others):
    hidden = record(np.full(8, 7.25), "secret", "x", source="hidden.jpg", metadata={"k": "hush"})
    opened = made(model, [hidden], some("secret", others), some("cat", 3))
    opened.retract("x")
    opened.forget("secret")
    cli("compact", "--model", model)
    for trace in (b"hidden.jpg", b"hush", np.full(8, 7.25, "<f2").tobytes()):
        assert trace not in stored(model)
    with pytest.raises(Unknown):
        opened.relabel("x", "cat")


def test_teaching_beats_a_correction_and_a_folder_does_not(cli, folder, model):
    cli("learn", folder, "--model", model)
    opened, files = Model(model), [folder / f"dots/{seed}.png" for seed in range(3)]
    first, second, third = (content_id(file.read_bytes()) for file in files)
    assert str(opened.retract(first).outcomes[0]) == "removed from 'dots'"
    assert (
        f"{second}: moved from 'dots' to 'x'"
        in cli("relabel", second, "--label", "x", "--model", model).out
    )
    cli("learn", folder, "--model", model)
    assert opened.classes == {"dots": 4, "stripes": 6, "x": 1}
    taught = opened.learn_many(files, ["y", "y", "dots"])
    assert taught == [first, second, third]
    assert [str(id.outcome) for id in taught] == [
        "learned as 'y'",
        "moved from 'x' to 'y'",
        "already known as 'dots'",
    ]
    cli("learn", folder, "--model", model)
    assert opened.classes == {"dots": 4, "stripes": 6, "y": 2}


def test_learning_a_folder_again_changes_nothing_not_even_an_age(cli, folder, model):
    (folder / "dots/twin.png").write_bytes(png("stripes", 0))
    assert (
        "12 learned, 1 overruled" in cli("learn", folder, "--model", model, "--half-life", "1m").out
    )
    cli("rename", "stripes", "lines", "--model", model)
    before = Store(model).manifest()
    assert "12 already known, 1 overruled" in cli("learn", folder, "--model", model).out
    after = Store(model).manifest()
    assert (after.segments, after.classes) == (before.segments, before.classes)


def test_sending_again_does_not_make_an_image_younger(topic, model):
    old = some("cat", 9, timestamp=now() - 600 * 10**6)
    for sent in (old, *(some("cat", 9) for _ in range(4))):
        send(topic, sent)
        manifest = catch_up(topic, model, half_life=60).manifest
    centre = Snapshot(Store(model), manifest).centre("cat")
    assert (centre.size, centre.time) == (9, old[0].timestamp / 60e6)
    assert manifest.outcomes == {"learned": 9, "known": 36}


def test_edited_and_deleted_files_are_mentioned_and_mirrored(cli, folder, model, monkeypatch):
    monkeypatch.chdir(folder.parent)
    cli("learn", folder.name, "--model", model)
    Model(model).learn(png("rings"), "rings")
    (folder / "dots/0.png").unlink()
    (folder / "dots/1.png").write_bytes(png("dots", 20))
    (folder / "dots/2.png").rename(folder / "stripes/moved.png")
    monkeypatch.chdir(folder)
    said = cli("learn", ".", "--model", model).err
    assert "dots/0.png" in said and "dots/1.png" in said and "2 images" in said
    assert "moved.png from 'dots' to 'stripes'" in said
    assert Model(model).classes == {"dots": 6, "rings": 1, "stripes": 7}
    assert "2 removed" in cli("learn", folder, "--model", model, "--mirror").out
    assert Model(model).classes == {"dots": 4, "rings": 1, "stripes": 7}
    (folder / "dots/0.png").write_bytes(png("dots", 0))
    assert "1 learned" in cli("learn", folder, "--model", model, "--mirror").out


@pytest.mark.parametrize("label", [["a"], 1.5, None, {"a", "b"}, [["a"], ["b"]]])
def test_a_label_is_text_or_an_integer(model, label):
    with pytest.raises(SrdaError, match="label"):
        Model(model, backbone=EXTERNAL).learn_many([png("dots"), png("rings")], label)


def test_another_half_life_is_refused_while_a_learner_runs(model):
    store = Model(model, backbone=EXTERNAL, half_life=60).store
    with Jobs(store).alone(LEARN), pytest.raises(SrdaError, match="half-life of 60 s"):
        Model(model, half_life=5)


@pytest.mark.parametrize("refuser", ["srda", "learner", "broker"])
def test_records_go_through_a_topic_all_or_none(topic, model, create, refuser):
    create(topic, max_message_bytes=50_000)
    bad = {
        "srda": record(np.ones(8), "a", metadata={"k": "v" * 999_990}),
        "learner": record(np.ones(7), "a"),
        "broker": record(np.ones(8), "a", metadata={"k": "v" * 60_000}),
    }[refuser]
    with pytest.raises(SrdaError):
        Model(model, backbone=EXTERNAL, topic=topic).submit([*some("a", 1), bad])
    assert not messages(topic)


def test_an_edit_past_the_topics_end_holds_up_no_other(topic, model):
    with Sender(topic, partitions=1) as sender:
        sender.send_together(some("cat", 3))
        change = Change(topic_id=sender.end_offsets()[0], offsets=[99])
        sender.publish(LabelledImage(label="cat", forget=True, change=change))
        sender.rename("cat", "dog")
    assert catch_up(topic, model).manifest.counts == {"dog": 3}
    assert "past the end" in letters(model)[0].reason


def test_http_says_what_happened_and_a_queued_change_can_be_followed(topic, model):
    def post(path, **options):
        return requests.post(f"{url}/{path}", **options)

    def followed(answer):
        assert (answer["status"], answer["topic"]) == ("queued", topic)
        address = f"{url}/changes/{answer['change']}"
        wait_for(lambda: requests.get(address).json()["status"] != "queued")
        return [
            (each["status"], each["previous"]) for each in requests.get(address).json()["outcomes"]
        ]

    files = [("images", (f"{seed}.png", png("dots", seed))) for seed in range(2)]
    with serving(model) as url:
        direct = post("learn?label=cat", data=png("dots", 0)).json()
        assert (direct["status"], direct["outcomes"][0]["status"]) == ("applied", "learned")
        with learning(topic, model, None):
            wait_for(lambda: Store(model).manifest().topics)
            taught = post("learn?label=dog", files=files).json()
            assert followed(taught) == [("moved", "cat"), ("learned", None)]
            assert (
                followed(post("correct", json={"id": "no", "label": "a"}).json())[0][0] == "refused"
            )
            seen = requests.get(f"{url}/revisions").json()["dog"]
            assert post("rename", json={"label": "dog", "to": "x"}).json()["status"] == "applied"
            assert post("rename", json={"label": "x", "to": "dog", "alias": True}).ok
            assert post("forget", json={"label": "dog", "revision": seen}).status_code == 409
            assert post("forget", json={"label": "y"}).status_code == 404
            assert requests.get(f"{url}/aliases").json() == {"x": "dog"}
            assert post("unalias", json={"alias": "x"}).ok
        assert requests.get(f"{url}/classes").json() == {"dog": 2}


def test_an_id_that_is_replaced_again_and_again_keeps_few_claims(topic, model):
    send(topic, stream := [record(x, "cat", "camera") for x in blobs(0, 500)[0]])
    manifest = catch_up(topic, model).manifest
    assert_holds(model, stream[-1:])
    rows = [
        row for _, t in Snapshot(Store(model), manifest).ledger() for row in t["claims"].to_pylist()
    ]
    assert max(len(row or ()) for row in rows) <= 64


def test_labels_past_the_limit_are_dead_letters_that_can_be_cleared(cli, topic, model, monkeypatch):
    monkeypatch.setattr("srda.stages.ledger.MAX_CLASSES", 25)
    monkeypatch.setattr("srda.cli.watch.MANY_CLASSES", 20)
    send(topic, [record(np.full(8, n), n) for n in range(30)] + [record([1], "short")])
    said = cli("learn", topic, "--model", model, "--backbone", EXTERNAL, "--until-caught-up")
    assert "25 learned, 6 rejected" in said.out and "are the labels ids?" in said.err
    with pytest.raises(BadRecord, match="limit"):
        Model(model).submit(some("more", 1))
    assert "Cleared 5" in cli("rejected", "--model", model, "--clear", "--reason", "limit").out
    assert [each.reason for each in letters(model)] == ["its embedding has 1 values, not 8"]
    assert images_in(model) == 25


_PEAK = """
import resource, sys, srda
srda.learn(sys.argv[1], sys.argv[2], backbone=sys.argv[3], until_caught_up=True)
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def test_large_metadata_is_learned_in_bounded_memory_and_larger_is_refused(topic, model):
    with pytest.raises(BadRecord, match="1,000,000 characters"):
        record(np.ones(8), "a", source="s" * 500_001, metadata={"k": "v" * 500_000}).check()
    send(topic, some("cat", 300, metadata={"notes": "n" * 900_000}))
    peak = subprocess.check_output([sys.executable, "-c", _PEAK, topic, model, EXTERNAL])
    assert int(peak) < 600 * 1024  # in KiB
    manifest = Store(model).manifest()
    assert max(segment.size for segment in manifest.segments) < 2**25
    assert len(next(review.images(Snapshot(Store(model), manifest))).metadata["notes"]) == 900_000
