"""Python as notebooks use it, and heat maps."""

import io
import json
import signal
import subprocess

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from srda import Classifier, Model
from srda_schemas import BadRecord, Box, DeadLetter, SrdaError
from tests.support import EXTERNAL, SRDA, class_folders, drawing, png, records, running

KINDS = ["stripes", "dots", "rings"]
PICTURES = [drawing(kind, 50) for kind in KINDS]
BATCH = np.stack([np.asarray(each) for each in PICTURES])


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    """Tests only read it."""
    root = tmp_path_factory.mktemp("taught")
    model = Model(root / "model")
    model.learn_many(class_folders(root / "images", KINDS))
    return model


@pytest.fixture
def fresh(taught, model):
    opened = Model(model)
    opened.embedder.engine = taught.embedder.engine
    return opened


def test_every_form_of_a_batch_gives_the_same_embeddings_in_order(taught, tmp_path):
    paths = [tmp_path / f"{at}.png" for at in (2, 1, 0)]
    for picture, path in zip(PICTURES, paths, strict=True):
        picture.save(path)
    wanted = taught.embed(paths)
    assert wanted.shape == (3, taught.embedder.spec.width)
    for form in (
        PICTURES,
        iter(PICTURES),
        BATCH,
        torch.from_numpy(BATCH).permute(0, 3, 1, 2) / 255,
        [io.BytesIO(path.read_bytes()) for path in paths],
        np.array(list(map(str, paths))),
        pd.Series(map(str, paths), index=[7, 3, 5]),
        pd.DataFrame({"path": map(str, paths), "label": KINDS}),
    ):
        assert taught.embed(form) == pytest.approx(wanted, abs=5e-3)
    for one in (
        paths[1],
        paths[1].read_bytes(),
        PICTURES[1],
        BATCH[1],
        BATCH[1][..., ::-1][..., ::-1],
    ):
        assert taught.embed(one) == pytest.approx(wanted[1:2], abs=5e-3)
        assert taught.predict(one).label == "dots"
    assert [each.label for each in taught.predict_many(BATCH)] == KINDS
    assert len(taught.embed(BATCH[[0, 1, 2, 0, 1], :, :, 0])) == 5
    assert taught.predict_many([]) == taught.predict_many(iter([])) == []


def test_answers_keep_the_callers_boxes_ids_and_notes(taught):
    both, boxes = np.hstack(BATCH[:2]), np.array([[0, 0, 96, 96], [96, 0, 192, 96]])
    answers = taught.predict_many(both, boxes=boxes, ids=[1, 2], metadata={"line": 4})
    assert [(each.id, each.label, each.box, each.metadata) for each in answers] == [
        ("1", "stripes", Box(0, 0, 96, 96), {"line": "4"}),
        ("2", "dots", Box(96, 0, 192, 96), {"line": "4"}),
    ]
    assert taught.predict(both, box=boxes[1]).label == "dots"
    found = torch.tensor(boxes / 1.0, requires_grad=True)  # as a detector gives them
    notes = pd.DataFrame({"line": [4, None]})
    again = taught.predict_many(both, boxes=found, metadata=notes)
    assert [(each.box, each.metadata) for each in again] == [
        (answers[0].box, {"line": "4"}),
        (answers[1].box, {}),
    ]
    assert taught.predict(both, metadata=notes.iloc[0]).metadata == {"line": "4"}
    assert [each.label for each in taught.predict_many([both] * 3, boxes=boxes[1])] == ["dots"] * 3
    assert list(pd.DataFrame(answers).label) == KINDS[:2]
    with pytest.raises(BadRecord, match="3 images and 1 ids"):
        taught.predict_many(BATCH, ids="same")


def test_a_bad_image_is_named_or_keeps_its_place(taught, fresh):
    images = [png("dots"), b"not an image", png("rings")]
    for call in (taught.predict_many, taught.embed, lambda each: fresh.learn_many(each, "x")):
        with pytest.raises(BadRecord, match=r"list\[1\]"):
            call(images)
    for form in (images, pd.Series([images[0], np.nan, images[2]])):
        first, second, third = taught.predict_many(form, errors="return")
        assert (first.label, type(second), third.label) == ("dots", DeadLetter, "rings")
    assert not fresh.classes
    with pytest.raises(SrdaError, match="not 'ignore'"):
        taught.predict_many(images, errors="ignore")


def test_labels_are_the_same_from_a_table_a_column_or_a_tensor(fresh):
    table = pd.DataFrame({"image": [png(kind) for kind in KINDS], "label": [2.0, 1.0, 2.0]})
    ids = fresh.learn_many(table)
    assert [id.outcome.label for id in ids] == ["2", "1", "2"]
    for labels in (table.label, torch.tensor([2, 1, 2]), [b"2", np.int64(1), "2"]):
        again = fresh.learn_many(table.image, labels)
        assert again == ids and {id.outcome.status for id in again} == {"known"}
    with pytest.raises(BadRecord, match="no label"):
        fresh.learn_many(BATCH, [1, np.nan, 3])
    id = fresh.learn(BATCH[0], np.int64(3), box=(0, 0, 50, 50), group="shoot", metadata={"a": 1})
    held = fresh.gallery.find([id])[id]
    assert (held.box, held.metadata) == ((0, 0, 50, 50), {"a": "1", "group": "shoot"})
    assert "images=4 classes=3" in repr(fresh)


def test_a_number_is_an_id_wherever_one_is_taken(fresh):
    fresh.learn_many(BATCH[:2], [0, 1], ids=np.array([7, 8]))
    assert [each.id for each in fresh.similar_to(7, label=1)] == ["8"]
    fresh.inbox.add(BATCH[2], everything=True, ids=9)
    fresh.inbox.label(9, np.int64(2))
    fresh.relabel(np.int64(7), 2)
    fresh.retract(8)
    assert fresh.classes == {"2": 2}


def test_evaluate_tune_and_review_leave_the_model_following(taught, cli, model, tmp_path):
    opened = Model(model, inbox=True)
    opened.embedder.engine = taught.embedder.engine
    images = [drawing(kind, seed) for kind in KINDS for seed in range(12)]
    opened.learn_many(images, np.repeat(KINDS, 12), groups=range(36))
    scores = opened.evaluate([*PICTURES, drawing("checks")], [*KINDS, "checks"])
    assert (scores["top1"], scores["unseen"]) == (0.75, 1) and not len(opened.inbox)

    before = opened.predict(PICTURES[0])
    assert (before.accepted, before.alarm) == (None, None)
    assert before.novelty < opened.predict(drawing("checks")).novelty <= 1
    opened.tune(precision=0.8, normal="dots", false_alarms=0.2)
    answers = opened.predict_many([images[0], images[12]])
    assert [(each.accepted, each.alarm) for each in answers] == [(True, True), (True, False)]
    drawing("checks").save(odd := tmp_path / "odd.png")
    printed = json.loads(cli("predict", odd, "--model", model, "--json").out)
    assert printed["unknown"] and printed["alarm"] and printed["accepted"] is False
    row = cli("predict", odd, "--model", model, "--novelty").out.rstrip().split("\t")
    assert row[3:] == ["unknown", "doubtful", "alarm", f"novelty {printed['novelty']:.3f}"]
    with pytest.raises(BadRecord, match="no image to tune on"):
        opened.tune([])

    slip = opened.learn(drawing("dots", 77), "rings")
    first = opened.review("rings").suspects[0]
    assert (first.id, first.likelier) == (slip, "dots")
    opened.close()


def test_progress_is_counted_and_shown_only_on_request(taught, fresh, capsys):
    for call in (taught.predict_many, taught.embed, lambda x, **k: fresh.learn_many(x, "x", **k)):
        seen = []
        call(BATCH, progress=lambda done, total, seen=seen: seen.append((done, total)))
        call(BATCH)
        assert seen[-1] == (3, 3) and not capsys.readouterr().err
        call(BATCH, progress=True)
        assert "3/3" in capsys.readouterr().err


def test_a_heat_map_points_at_the_class_that_is_asked_for(taught):
    both = np.vstack([np.hstack(BATCH[:2])] * 2)
    for side, label in enumerate(KINDS[:2]):
        values = taught.heat_map(both, label).values
        assert values.shape == (7, 7) and (values.min(), values.max()) == (
            pytest.approx(0, abs=0.2),
            1,
        )
        halves = values[:, :3].sum(), values[:, 4:].sum()
        assert halves[side] > 2 * halves[1 - side]
    own = taught.heat_map(both, box=(96, 0, 192, 64))
    picture = Image.open(io.BytesIO(own._repr_png_()))
    assert (own.label, picture.size) == ("dots", (96, 64))


def test_a_heat_map_needs_pixels_and_two_classes(fresh, tmp_path):
    fresh.learn(png("dots"), "dots")
    with pytest.raises(SrdaError, match="second class"):
        fresh.heat_map(png("dots"))
    Model(tmp_path / "given", backbone=EXTERNAL).submit(records(0, 9))
    with pytest.raises(SrdaError, match="no heat map"):
        Classifier(tmp_path / "given").heat_map(png("dots"))


def test_a_watched_folder_is_answered_with_heat_maps(taught, tmp_path):
    (camera := tmp_path / "camera").mkdir()
    flags = "--model", taught.store.location, "--watch", "--json", "--heat-maps", tmp_path / "maps"
    with running(*SRDA, "predict", camera, *flags, stdout=subprocess.PIPE) as watcher:
        for kind in KINDS[:2]:
            (camera / f"{kind}.png").write_bytes(png(kind, 50))
            answer = json.loads(watcher.stdout.readline())
            assert answer["label"] == kind and Image.open(answer["heat_map"]).size == (96, 96)
        watcher.send_signal(signal.SIGINT)
        assert watcher.wait(30) == 0
