"""`srda adapt`: training, the verdict on it, and the model that comes of it."""

import threading
from contextlib import closing

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

from srda import Classifier, Model
from srda.backbone.names import resolve
from srda.backbone.training import fine_tune, loop
from srda.backbone.training.views import Views
from srda.backbone.weights import NO_FILES
from srda.operations import rebuild, training_set
from srda.operations.adapt import adapt
from srda.operations.check import check
from srda.scoring import comparison
from srda.store.snapshot import Snapshot
from srda.store.store import Store
from srda_schemas import SrdaError
from tests.support import EXTERNAL, WIDTH, encoded, png, record, small_backbone


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    """It is blind to red and blue until it is trained."""
    name = small_backbone(folder := tmp_path_factory.mktemp("weights"))
    weights = safetensors.torch.load((file := folder / "weights.safetensors").read_bytes())
    weights["conv1.0.weight"][:, [0, 2]] = 0
    safetensors.torch.save_file(weights, file)
    return name


@pytest.fixture(autouse=True)
def from_the_first_layer(monkeypatch):
    monkeypatch.setattr(fine_tune, "WITH_BATCH_NORM", fine_tune.Recipe(2e-3, layers=1))


def tinted(label, seed):
    """Red or blue by the label, with green blotches that mean nothing."""
    pixels = np.random.default_rng([label, seed]).integers(115, 140, (3, 3, 3), np.uint8)
    pixels[..., [0, 2]] = (255, 0) if label else (0, 255)
    return encoded(Image.fromarray(pixels).resize((32, 32)))


def tints(seeds):
    pairs = [(tinted(label, seed), label) for label in (0, 1) for seed in seeds]
    return [list(each) for each in zip(*pairs, strict=True)]


def taught(folder, backbone, images, labels):
    with closing(Model(folder, backbone=backbone)) as model:
        model.learn_many(images, labels, groups=list(range(len(images))))
    return folder


def top1(folder, images, labels):
    answers = Classifier(folder).predict_many(images)
    return np.mean([each.label == str(k) for each, k in zip(answers, labels, strict=True)])


def test_a_backbone_that_gains_goes_into_a_new_model(tmp_path, backbone, cli, monkeypatch):
    old, new = taught(tmp_path / "old", backbone, *tints(range(40))), tmp_path / "new"

    def fail(*_):
        raise SrdaError("the power failed")

    with monkeypatch.context() as patch:
        patch.setattr(rebuild, "finish", fail)
        cli("adapt", new, "--model", old, fails="the power failed")
    with monkeypatch.context() as patch:
        patch.setattr(fine_tune, "fine_tuned", fail)  # the weights are in the store already
        assert "80 images in 2 classes" in cli("adapt", new, "--model", old).out

    unseen = tints(range(100, 120))
    assert top1(new, *unseen) > 0.95 > 0.75 > top1(old, *unseen)
    assert not check(new) and Store(old).settings().pins == []
    snapshot = Snapshot(store := Store(new), store.manifest())
    keys = np.concatenate([snapshot.moments(label).sample().keys() for label in "01"])
    assert np.isin(keys, snapshot.trained).sum() == 60  # calibration has the other quarter
    with closing(Model(new)) as model:
        model.learn_many([png("dots", seed) for seed in range(5)], "dots")
        assert model.predict(png("dots", 9)).label == "dots"


@pytest.mark.parametrize("why", ["no mistakes", "no time"])
def test_a_backbone_that_does_not_gain_changes_nothing(tmp_path, backbone, cli, why):
    images, labels = tints(range(30))
    if why == "no mistakes":
        images[:30] = [encoded(Image.new("L", (32, 32), shade)) for shade in range(30)]
    old = taught(tmp_path / "old", backbone, images, labels)
    before = Store(old).manifest()

    result = cli("adapt", tmp_path / "new", "--model", old, "--minutes", 1e-9)

    assert ("Comparing" in result.err) == (why == "no time")
    said = result.out
    assert "Frozen" in said and "does not clearly help" in said
    assert Store(old).manifest() == before and Store(old).settings().pins == []
    assert not (tmp_path / "new").exists()


def test_what_cannot_be_adapted_is_refused(tmp_path, backbone, cli):
    new, stop = tmp_path / "new", threading.Event()
    few = taught(tmp_path / "few", backbone, *tints(range(5)))
    cli("adapt", new, "--model", few, fails="too few images")
    cli("adapt", new, "--model", few, "--minutes", 0, fails="above 0")
    with closing(Model(tmp_path / "external", backbone=EXTERNAL)) as model:
        model.submit([record(np.ones(WIDTH), "a", "1")])
    cli("adapt", new, "--model", tmp_path / "external", fails="cannot be trained")
    stop.set()
    with pytest.raises(SrdaError, match="nothing has changed"):
        adapt(taught(few, backbone, *tints(range(5, 40))), new, stop=stop)
    assert not new.exists() and Store(few).settings().pins == []


def test_threads_share_a_step_without_changing_it(backbone, monkeypatch):
    images, labels = tints(range(8))
    monkeypatch.setattr(Views, "random", lambda self, numbers, _: self.whole(numbers))
    found = []
    for threads in (1, 2):
        student = fine_tune.Student(resolve(backbone), NO_FILES, 2, "cpu")
        student.start_classes(Views(images, student.size), np.arange(16), np.array(labels))
        student.fit(images, np.array(labels), [loop.Step(np.arange(15))], threads)
        found.append(torch.cat([each.grad.flatten() for each in student.trained]))
    assert found[0].any() and (found[0] - found[1]).norm() < 1e-3 * found[0].norm()


def test_a_cycle_ends_with_its_epochs_or_its_seconds(monkeypatch):
    whole = list(loop.one_cycle(np.arange(160), epochs=10))
    assert set(np.bincount(np.concatenate([step.numbers for step in whole]))) == {9, 10}
    monkeypatch.setattr(loop, "monotonic", iter(range(1000)).__next__)
    cut = list(loop.one_cycle(np.arange(160), epochs=10, seconds=20))
    assert len(cut) == 19
    for steps in (whole, cut):
        assert max(step.rate for step in steps) == pytest.approx(1) and steps[-1].rate < 0.06


@pytest.mark.parametrize("seed", range(10))
def test_whole_groups_are_held_out_and_never_those_that_were_trained_on(seed):
    random = np.random.default_rng(seed)
    group = np.repeat(np.arange(300), random.integers(1, 6, 300))
    labels = np.unique(random.integers(30, size=300), return_inverse=True)[1][group]
    used = (random.random(len(group)) < 0.1) & (labels < 10)

    split = comparison.split(labels, group, used, seed)

    assert not np.isin(group[split.held], group[~split.held | used]).any()
    assert len(split.held_classes) == 9 and split.held_groups >= comparison.MIN_GROUPS
    assert set(labels) - set(labels[~split.held]) == set(split.held_classes)
    assert set(labels[~split.spared]) == set(labels)


def test_a_gain_counts_only_if_luck_cannot_explain_it_and_other_classes_are_unharmed():
    labels, at = np.repeat(np.arange(10), 40), np.arange(400)

    def wins(frozen, adapted, group=at):
        split = comparison.Split(labels, group, np.ones(400, bool), np.array([9]))
        return comparison.compare(frozen, adapted, split).adapted_wins

    assert wins(at >= 20, at >= 0)
    assert not wins(at >= 20, at >= 0, group=at // 20)  # all of the gain is one burst
    assert not wins(at >= 200, at < 380)


def test_a_large_model_is_sampled_from_its_largest_classes(monkeypatch):
    monkeypatch.setattr(training_set, "MAX_IMAGES", 60)
    monkeypatch.setattr(training_set, "MAX_CLASSES", 3)
    labels = np.repeat([0, 1, 2, 3], [1000, 10, 100, 1])
    times = np.where(np.arange(len(labels)) < 500, -10.0, 0)  # in half-lives
    places = training_set.chosen(labels, times, np.random.default_rng(0))
    assert np.bincount(labels[places]).tolist() == [25, 10, 25] and places.min() >= 500
