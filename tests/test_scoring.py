"""The default rule's terms and shortcuts, and scoring on a GPU."""

import gc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from srda import SRDA, Classifier, Model
from srda.inference import gpu
from srda.scoring.discriminant import Discriminant
from srda.scoring.examples import NEAREST, Examples, Sphere, log_distances
from srda.scoring.rerank import Task
from srda.scoring.shapes import Dense
from srda_schemas import LabelledImage
from tests.support import drawing, embedding, small_backbone
from tests.test_engines import GPU_FAILURES

WIDTH = 160
no_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=no_gpu)])


def stretched(seed, sizes, noise=1.0):
    """Overlapping classes, each long in five directions of its own."""
    fixed, random = np.random.default_rng(0), np.random.default_rng(seed)
    y = np.repeat(np.arange(len(sizes)), sizes)
    centres, axes = (
        fixed.normal(size=(len(sizes), WIDTH)),
        fixed.normal(size=(len(sizes), 5, WIDTH)),
    )
    along = np.einsum("nr,nrd->nd", random.normal(size=(len(y), 5)), axes[y])
    return (0.2 * centres[y] + 0.3 * along + noise * random.normal(size=along.shape)).astype(
        "f4"
    ), y


@pytest.mark.parametrize("sizes", [[200] * 30, [5, 20, 40, 100, 400] * 6])
def test_the_shortlist_keeps_the_full_rules_answers(sizes):
    (X, y), (queries, _) = stretched(1, sizes), stretched(2, [30] * 30)
    short, full = (SRDA(shortlist=size).fit(X, y).predict(queries) for size in (64, None))
    assert (short == full).mean() >= 0.99


@given(st.integers(0, 999), st.sampled_from([1, 2, 16, 90, 300]), st.sampled_from([1, 99]))
def test_the_distance_to_the_nearest_examples_is_to_their_penalised_plane(seed, count, n):
    random = np.random.default_rng(seed)
    points, queries = (Sphere.project(random.normal(size=(size, 20))) for size in (count, n))
    found = np.exp(log_distances([Examples(None, points, 1.0).near(queries)])) - 1e-3
    for query, distance in zip(queries, found, strict=True):
        near = points[np.argsort(-points @ query)[:NEAREST]]
        # The mixture of the examples is their mean plus a penalised step within their plane.
        centred, gap = near - near.mean(axis=0), query - near.mean(axis=0)
        step = np.linalg.solve(centred @ centred.T + np.eye(len(near)), centred @ gap)
        assert distance == pytest.approx(((gap - step @ centred) ** 2).sum() + step @ step)


def test_classes_with_several_looks_are_told_apart_by_their_examples():
    random, looks = np.random.default_rng(0), np.random.default_rng(1).normal(size=(300, 40))
    which = random.integers(300, size=6000)
    X, y = looks[which] + 0.5 * random.normal(size=(6000, 40)), which % 2
    assert SRDA(alpha=0.55).fit(X[:5000], y[:5000]).score(X[5000:], y[5000:]) < 0.95
    assert SRDA().fit(X[:5000], y[:5000]).score(X[5000:], y[5000:]) > 0.99


def test_examples_are_bounded_and_a_class_that_kept_few_leans_on_its_covariance(monkeypatch):
    (X, y), (queries, truth) = stretched(1, [400] * 10), stretched(2, [50] * 10)
    whole = SRDA().fit(X, y).score(queries, truth)
    monkeypatch.setattr("srda.stats.moments.KEPT_ROWS", 40)  # as format 1 did
    assert SRDA().fit(X, y).score(queries, truth) > whole - 0.02
    monkeypatch.undo()
    monkeypatch.setattr("srda.scoring.shared_covariance.EXAMPLE_NUMBERS", 100 * 10 * WIDTH)
    discriminant = SRDA().fit(X, y)._ready(queries)[0].discriminant
    assert [len(discriminant.model(k).examples.points) for k in range(10)] == [64] * 10


def test_a_class_of_identical_rows_is_found():
    X, y = stretched(1, [100] * 8)
    X[y == 0] = X[0]
    model = SRDA().fit(X, y)
    assert np.isfinite(model.decision_function(X)).all()
    assert model.predict(X[:1]) == 0


def shape_of(random, decades):
    axes = np.linalg.qr(random.normal(size=(48, 48)))[0]
    covariance = axes * np.logspace(0, -decades, 48) @ axes.T
    return Dense(np.asfortranarray(covariance), np.float32), np.linalg.cholesky(covariance)


@devices
@settings(max_examples=10)
@given(seed=st.integers(0, 999), scale=st.sampled_from([1e-9, 1.0, 1e9]))
def test_a_device_gives_the_same_distances_in_half_precision_where_safe(device, seed, scale):
    random, engine = np.random.default_rng(seed), gpu.Gpu(device)
    (round_, _), (flat, root) = shape_of(random, 1), shape_of(random, 5)
    mean = np.full(48, 100 * scale, "f4")
    queries = (mean + scale * random.normal(size=(40, 48)) @ root.T).astype("f4")
    queries[0] = mean
    counts = [1, 3, 4, 40, 3, 17]
    tasks = [Task((round_, flat)[n % 2], mean, random.permutation(40)[:n]) for n in counts]
    for found, (shape, _, rows) in zip(engine(queries, tasks), tasks, strict=True):
        np.testing.assert_allclose(found, shape.distances(queries[rows] - mean), rtol=2e-3)
    assert [engine._factors[each].matrix.element_size() for each in (round_, flat)] == [2, 4]


@devices
def test_a_head_on_a_device_agrees_and_frees_its_memory(device):
    (X, y), (queries, _) = stretched(1, [10, 60, 200] * 10), stretched(2, [50] * 30)
    model, engine = SRDA().fit(X, y), gpu.Gpu(device)
    plain = model._ready(queries)[0].discriminant
    found = Discriminant(plain.shared, model._statistics.centres(), plain.model, engine)(queries)
    assert (found.classes.argmax(axis=1) == model.predict(queries)).mean() >= 0.998
    assert len(engine._factors) == 10
    del model, plain
    gc.collect()
    assert not engine._factors


@pytest.mark.parametrize("error", GPU_FAILURES)
def test_a_classifier_uses_the_gpu_and_goes_on_when_it_fails(
    error, model, tmp_path, monkeypatch, caplog
):
    taught = Model(model, backbone=small_backbone(tmp_path / "weights"))
    spec, random = taught.embedder.spec, np.random.default_rng(0)
    given = [embedding(each) for each in random.normal(size=(400, spec.width)) / spec.width**0.5]
    for each in given:
        each.backbone = spec.id
    taught.submit([LabelledImage(embedding=e, label=str(at % 2)) for at, e in enumerate(given)])
    wanted, engine = taught.predict(drawing("dots")).probability, gpu.Gpu("cpu")
    monkeypatch.setattr("srda.inference.classifier.has_cuda", lambda: True)
    monkeypatch.setattr(gpu, "Gpu", lambda: engine)
    classifier = Classifier(model)
    assert classifier.predict(drawing("dots")).probability == pytest.approx(wanted, abs=2e-3)
    assert len(engine._factors) == 2

    def full(*_):
        raise error

    monkeypatch.setattr(gpu, "_lengths", full)
    assert classifier.predict(drawing("dots")).probability == pytest.approx(wanted, abs=1e-5)
    assert "the CPU scores" in caplog.text
