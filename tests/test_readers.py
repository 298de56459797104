"""A reader that has been open for long answers as a fresh one does."""

import threading

import numpy as np
import pytest
from fastapi.testclient import TestClient

from srda import Classifier, Model
from srda.inference.head_cache import HeadCache
from srda.operations import maintenance
from srda.serving.app import create_app
from srda.serving.service import Options
from srda.store.jobs import LEARN, Jobs
from srda.store.store import Store
from srda_schemas import ImageRequest, SrdaError, now
from tests.support import EXTERNAL, assert_close, embedding, record, records, wait_for


def look(seed, count, width, centre, label, **fields):
    X = centre + np.random.default_rng(seed).normal(size=(count, width))
    return [record(x, label, **fields) for x in X]


@pytest.mark.parametrize("live", [False, True])
def test_a_forgotten_class_does_not_live_on_under_its_name(model, live):
    opened = Model(model, backbone="external:test:64")
    opened.submit(look(0, 20, 64, 9, "x") + look(1, 20, 64, 0, "other"))
    heads = HeadCache(Store(model), live=live)
    heads.refresh(None)
    opened.forget("x")
    opened.submit(look(2, 3, 64, -9, "x"))
    query = np.full((1, 64), 9.0)
    assert heads.refresh(None).head.best(query) == 0
    wait_for(lambda: heads.refresh(None).exact)
    assert_close(heads.ready.head.logits(query), opened.ready().head.logits(query), 1e-4)


def test_a_live_head_follows_the_weight_under_a_half_life(model, monkeypatch):
    """Two classes with one mean trade their shapes, and 4 % more images outweigh all the rest."""
    monkeypatch.setattr("srda.inference.head_cache.REST_SECONDS", 1e9)
    monkeypatch.setattr("srda.inference.head_cache.SLICE_SECONDS", 0)
    random, wide = np.random.default_rng(0), np.r_[np.full(4, 4.0), np.full(4, 0.25)]

    def drawn(count, scales):
        return [scale * random.normal(size=(count, 8)) for scale in scales]

    opened, heads = (
        Model(model, backbone=EXTERNAL, half_life=10),
        HeadCache(Store(model), live=True),
    )
    for count, scales, age in ((2000, [wide, wide[::-1]], 300), (80, [wide[::-1], wide], 0)):
        time, parts = now() - age * 10**6, drawn(count, scales)
        opened.submit([record(x, k, timestamp=time) for k, X in enumerate(parts) for x in X])
        best = heads.refresh(None).head.best(np.concatenate(drawn(200, scales)))
        assert np.mean(best == np.repeat([0, 1], 200)) > 0.95


def test_an_unexpected_error_shows_in_readiness_and_does_not_end_the_following(model, monkeypatch):
    opened = Model(model, backbone=EXTERNAL, live=True)
    opened.submit(records(0, 30))
    client = TestClient(create_app(opened, None, Options()), "http://localhost")
    assert client.get("/readyz").status_code == 200
    with monkeypatch.context() as broken:
        broken.setattr(HeadCache, "_refresh", lambda *_: 1 / 0)
        wait_for(lambda: client.get("/readyz").status_code == 503)
        assert "ZeroDivisionError" in client.get("/status").json()["problem"]
        opened.submit(records(1, 30))
    wait_for(lambda: client.get("/readyz").json() == {"version": 2})
    opened.close()


def test_a_model_made_again_with_another_backbone_is_not_answered_from(model, tmp_path):
    Model(model, backbone=EXTERNAL).submit(records(0, 30))
    reader = Classifier(model)
    model.rename(tmp_path / "old")
    other = [record(np.full(8, n), n % 2) for n in range(6)]
    for each in other:
        each.embedding.backbone = "other"
    Model(model, backbone="external:other:8").submit(other)
    with pytest.raises(SrdaError, match="another backbone"):
        reader.answer([ImageRequest(embedding=embedding(np.ones(8)))])


@pytest.mark.parametrize("step", range(8))
def test_a_pin_at_any_step_of_a_collection_holds_or_is_refused(model, step):
    opened = Model(model, backbone=EXTERNAL)
    for seed in range(3):
        opened.submit(records(seed, 30))
    volume, calls, pinned = opened.store.file_system, [], []

    def interrupted(operation):
        def run(*arguments, **options):
            if len(calls) == step:
                try:
                    pinned.append(maintenance.pin(model, 1))
                except SrdaError:
                    pinned.append(None)
            calls.append(operation)
            return operation(*arguments, **options)

        return run

    for name in ("list", "put", "delete"):
        setattr(volume, name, interrupted(getattr(volume, name)))
    opened.store.collect(3)
    assert Classifier(model).ready().manifest.version == (pinned[0] or 3)
    assert pinned[0] or step > 1


def test_learning_a_folder_waits_for_a_server_that_is_writing(cli, folder, model):
    store, writing = Model(model).store, threading.Event()

    def write():
        with Jobs(store).alone(LEARN, brief=True):
            writing.set()
            threading.Event().wait(3)

    threading.Thread(target=write).start()
    writing.wait()
    assert "12 learned" in cli("learn", folder, "--model", model).out
