"""Probabilities, "unknown" and operating points keep their word."""

import json
from dataclasses import replace

import numpy as np
import pytest

from srda import SRDA, Classifier, Model
from srda.operations import review
from srda.operations.evaluation import evaluate
from srda.operations.tuning import tune_model
from srda.scoring.operating_points import Share
from srda.store.snapshot import Snapshot
from srda_producers.sources import Entry
from srda_schemas import ImageRequest, SrdaError
from tests.support import class_folders, drawing, embedding, record

WIDTH = 64


def shots(seed, sizes, burst=1, apart=0.35, spread=1.0):
    """Rows, labels and objects. Each object of a class is photographed `burst` times."""
    random = np.random.default_rng(seed)
    centres = apart * np.random.default_rng(0).normal(size=(len(sizes), WIDTH))
    y = np.repeat(np.arange(len(sizes)), sizes)
    objects = np.arange(len(y)) // burst
    X = centres[y] + spread * random.normal(size=(len(y), WIDTH))[objects]
    return (X + 0.3 * random.normal(size=X.shape)).astype("f4"), y, objects


def learned(path, X, y, **fields):
    model = Model(path, backbone=f"external:test:{WIDTH}")
    model.submit([record(x, f"c{label}", **fields) for x, label in zip(X, y, strict=True)])
    return model


class Row(Entry):
    def request(self):
        return ImageRequest(embedding=embedding(self.read()), source=self.source)


def source(X, y):
    return [Row(f"row {at}", X[at].copy, f"c{label}") for at, label in enumerate(y)]


def answers(model, X):
    return model.answer([ImageRequest(embedding=embedding(x)) for x in X])


@pytest.mark.parametrize(("size", "burst"), [(48, 1), (48, 6), (5, 1), (2, 1)])
def test_probabilities_and_unknown_hold_with_and_without_bursts(size, burst):
    X, y, _ = shots(1, [size] * 40, burst, apart=0.55)
    queries, truth, _ = shots(2, [25] * 40, apart=0.55)
    model = SRDA().fit(X, y)
    assert abs(model.predict_proba(queries).max(axis=1).mean() - model.score(queries, truth)) < 0.08
    assert 0.005 < model.is_unknown(queries).mean() < (0.15 if size == 2 else 0.1)
    assert burst > 1 or abs(np.median(model.novelty(queries)) - 0.5) < 0.2


def test_groups_that_users_name_are_held_out_together(model, monkeypatch):
    monkeypatch.setattr("srda.scoring.groups._cut", lambda *_: 0.0)  # so that only names can tell
    (X, y, objects), (queries, *_) = shots(1, [48] * 10, 6), shots(2, [50] * 10)
    assert SRDA().fit(X, y).is_unknown(queries).mean() > 0.5
    assert SRDA().fit(X, y, groups=objects).is_unknown(queries).mean() < 0.15
    stored = Model(model, backbone=f"external:test:{WIDTH}")
    stored.submit([record(X[i], y[i], metadata={"group": str(objects[i])}) for i in range(len(y))])
    assert np.mean([each.unknown for each in answers(stored, queries)]) < 0.15
    # One name for everything leaves nothing to hold out, so it counts as none.
    assert np.array_equal(
        SRDA().fit(X, y, groups=["all"] * len(y)).novelty(queries),
        SRDA().fit(X, y).novelty(queries),
    )


@pytest.mark.parametrize("size", [1, 2])
def test_small_classes_are_learned_and_steal_little(size):
    X, y, _ = shots(1, [60] * 20 + [size] * 5, apart=0.7)
    queries, truth, _ = shots(2, [40] * 25, apart=0.7)
    model, old = SRDA().fit(X, y), truth < 20
    alone = SRDA().fit(X[y < 20], y[y < 20]).score(queries[old], truth[old])
    assert model.score(queries[old], truth[old]) > alone - 0.04
    assert model.score(queries[~old], truth[~old]) > 0.3 * size
    assert model.is_unknown(queries[~old]).mean() < 0.15


def test_with_one_image_a_class_strangers_are_unknown():
    (X, y, _), (queries, *_) = shots(1, [1] * 30, apart=1), shots(2, [20] * 30, apart=1)
    model = SRDA().fit(X, y)
    assert model.is_unknown(queries).mean() < 0.15
    assert model.is_unknown(shots(3, [100], spread=2.5)[0]).mean() > 0.9


def test_a_preset_knows_strangers_from_the_first_image(model):
    from sklearn.datasets import load_sample_image

    taught = Model(model)
    taught.learn(drawing("stripes", 1), "stripes")
    assert not taught.predict(drawing("stripes", 2)).unknown
    assert taught.predict(load_sample_image("china.jpg")).unknown


def test_a_corrected_image_gets_its_label_however_unlike_the_class(model):
    X, y, _ = shots(1, [50] * 70, apart=3)
    estimator = SRDA().fit(X, y).relabel(X[:1], [0], [69])
    assert estimator.predict(X[:2]).tolist() == [69, 0]
    assert estimator.predict_proba(X[:1]).argmax() == 69
    stored = learned(model, X[:500], y[:500])
    id = answers(stored, X[:1])[0].id
    for label in ("c9", "c5", "c0", "c9"):
        stored.relabel(id, label)
        (answer,) = answers(stored, X[:1])
        assert (answer.label, answer.unknown) == (label, False) and answer.probability > 0.98
    stored.retract(id)
    assert [each.label for each in answers(Classifier(model), X[:1])] == ["c0"]
    assert answers(stored, X[:1])[0].novelty > 0


def test_tune_and_review_do_not_flatter_bursts(model):
    X, y, _ = shots(1, [48] * 10, 6)
    stored = learned(model, X, y)
    truly = evaluate(stored, source(*shots(2, [100] * 10)[:2]))["top1"]
    assert abs(tune_model(stored.store, None, stored.embedder).top1 - truly) < 0.12 and truly < 0.7
    found = review.findings(Snapshot(stored.store, stored.store.manifest()))
    assert len(found.needy) >= 5 and found.confusions[0].images >= found.confusions[-1].images > 0


def test_review_leaves_out_what_a_person_has_confirmed(model):
    X, y, _ = shots(1, [30, 30, 3], apart=2)
    y[0] = 1
    stored = learned(model, X, y)

    def findings():
        return review.findings(Snapshot(stored.store, stored.store.manifest()), 1)

    (suspect,), (confusion,), (need,) = findings()
    assert (suspect.label, suspect.likelier, need.label) == ("c1", "c0", "c2")
    assert confusion == ("c1", "c0", 1, [suspect.id])
    stored.relabel(suspect.id, "c1")
    assert findings().suspects[0].id != suspect.id


def test_a_separate_source_sets_the_unknown_threshold(model):
    stored = learned(model, *shots(1, [60] * 5)[:2])
    tuning, test = (source(*shots(seed, [120] * 5, spread=1.15)[:2]) for seed in (2, 3))
    assert evaluate(stored, test)["known_called_unknown"] > 0.15
    tune_model(stored.store, tuning, stored.embedder)
    assert 0.025 < evaluate(stored, test)["known_called_unknown"] < 0.08


def test_a_precision_target_holds_on_other_images_or_is_refused(model):
    stored = learned(model, *shots(1, [60] * 6, apart=0.4)[:2])
    tuning, test = (source(*shots(seed, [250] * 6, apart=0.4)[:2]) for seed in (2, 3))
    with pytest.raises(SrdaError, match="cannot show a precision"):
        tune_model(stored.store, tuning[::20], stored.embedder, precision=0.98)
    assert not stored.store.settings().version and evaluate(stored, test[:9])["precision"] is None
    tuned = tune_model(stored.store, tuning, stored.embedder, precision=0.98)
    found = evaluate(stored, test)
    assert found["top1"] < 0.93 and found["precision"]["value"] >= 0.97
    assert 0.3 < tuned.coverage.low - 0.02 < found["coverage"]["value"] < tuned.coverage.high + 0.02
    curve = found["precision_curve"]
    assert curve[0]["precision"] > curve[-1]["precision"] == found["top1"]


@pytest.mark.parametrize("classes", [1, 2])
def test_an_alarm_keeps_its_rate_and_catches_known_and_new_defects(model, classes):
    stored = learned(model, *shots(1, [200, 40][:classes], apart=1)[:2])
    tuning, test = (source(*shots(seed, [600, 50, 50], apart=1)[:2]) for seed in (2, 3))
    asked = {"normal": "c0", "false_alarms": 0.05}
    with pytest.raises(SrdaError, match="needs at least 39"):
        tune_model(stored.store, tuning[:30], stored.embedder, **asked)
    assert tune_model(stored.store, tuning, stored.embedder, **asked).recall.value > 0.9
    found = evaluate(stored, test)
    assert 0.02 < found["false_alarms"]["value"] < 0.08 and found["alarm_recall"]["value"] > 0.9
    assert found["alarm_curve"][-1]["recall"] == 1
    # It follows a rename, and outlives a tuning for something else.
    stored.rename("c0", "ok")
    renamed = [replace(each, label=each.label.replace("c0", "ok")) for each in test]
    assert evaluate(stored, renamed)["false_alarms"] == found["false_alarms"]
    tune_model(stored.store, renamed, stored.embedder, precision=0.9)
    assert evaluate(stored, renamed)["false_alarms"] == found["false_alarms"]


def test_an_alarm_can_be_set_from_the_models_own_images(cli, model):
    stored = learned(model, *shots(1, [300])[:2])
    out = cli("tune", "--model", model, "--normal", "c0", "--false-alarms", 0.05).out
    assert "The alarm sounds on" in out
    assert 0.01 < np.mean([each.alarm for each in answers(stored, shots(2, [500])[0])]) < 0.1


def test_an_interval_is_clopper_and_pearsons():
    assert Share.of(np.arange(20) < 5)[1:3] == pytest.approx((0.0866, 0.4910), abs=1e-4)
    assert Share.of(np.ones(10, bool))[1:3] == pytest.approx((0.025**0.1, 1))


def test_the_report_shows_each_wrong_picture(cli, model, tmp_path):
    Model(model).learn_many(class_folders(tmp_path / "train"))
    test = class_folders(tmp_path / "test", seeds=[20, 21])
    drawing("dots", 30).save(wrong := test / "stripes" / "<b>.png")
    report = tmp_path / "report.html"
    found = json.loads(cli("evaluate", test, "--model", model, "--json", "--report", report).out)
    ((listed),) = found["wrong"]
    assert (listed["source"], listed["label"], listed["predicted"]) == (
        str(wrong),
        "stripes",
        "dots",
    )
    page = report.read_text()
    assert page.count("data:image/jpeg") == 1 and "&lt;b&gt;.png" in page
