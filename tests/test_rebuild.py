"""`srda rebuild`: the same model under another backbone."""

import threading
from contextlib import closing

import numpy as np
import pytest

from srda import Model, learn
from srda.backbone.embedder import Embedder
from srda.backbone.names import resolve
from srda.hosts import launch
from srda.hosts.runners import Runner
from srda.operations.check import check
from srda.operations.rebuild import rebuild
from srda.stages.reembed import Reembed
from srda.store.gallery import Gallery
from srda.store.store import Store
from srda_schemas import ImageRequest, LabelledImage, SrdaError
from tests.support import (
    EXTERNAL,
    WIDTH,
    assert_holds,
    png,
    read_vectors,
    record,
    send,
    small_backbone,
)

KINDS = ("stripes", "dots", "checks")


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return small_backbone(tmp_path_factory.mktemp("weights"))


def pictured(kind, seed, label=None, **fields):
    """A ready embedding with its picture, as `srda embed` sends it."""
    vector = np.random.default_rng([seed, len(kind), ord(kind[0])]).normal(size=WIDTH)
    fields = {"picture": png(kind, seed), "metadata": {"seed": str(seed)}} | fields
    return record(vector, label or kind, f"{kind}{seed}", **fields)


def taught(folder, count=6, **options):
    model = Model(folder, backbone=EXTERNAL, **options)
    model.submit([pictured(kind, seed) for kind in KINDS for seed in range(count)])
    return model


def contents(folder):
    """All that is known of each held image, and its picture."""
    gallery = Gallery(Store(folder))
    return {each.id: (each, gallery.picture(each.id)) for each in gallery.page(limit=1000).images}


def assert_embeds_its_pictures(folder, backbone):
    learned, gallery = read_vectors(folder), Gallery(Store(folder))
    wanted, _ = Embedder(resolve(backbone))(
        [ImageRequest(image=gallery.picture(x.id)) for x in learned]
    )
    found = [np.frombuffer(each.embedding.values, "<f4") for each in learned]
    assert np.allclose(found, wanted, atol=2e-3)
    assert_holds(folder, learned)
    assert not check(folder)


def test_a_copy_keeps_the_images_and_all_that_was_decided(tmp_path, backbone, cli):
    old, new = tmp_path / "old", tmp_path / "new"
    with closing(taught(old)) as model:
        model.relabel("stripes0", "dots")
        model.retract("stripes1")
        model.submit([pictured("rings", 0), pictured("rings", 1)])
        model.forget("rings")
        model.rename("dots", "spots", alias=True)
        model.submit([record(np.ones(WIDTH), "checks", "checks0", picture=png("rings", 9))])

    result = cli("rebuild", new, "--model", old, "--backbone", backbone)

    assert "17 images in 3 classes" in result.out and "changed meanwhile" not in result.err
    assert contents(new) == contents(old)
    assert_embeds_its_pictures(new, backbone)
    assert Store(old).settings().pins == []
    with closing(Model(new)) as model:
        assert model.aliases == {"dots": "spots"}
        model.relabel("stripes1", "stripes")  # a retracted image has its new vector too
        model.forget("checks")
        assert_embeds_its_pictures(new, backbone)
        model.submit([LabelledImage(id="stripes0", label="stripes", image=png("stripes", 0))])
        assert model.classes == {"spots": 7, "stripes": 5}  # its correction still wins
    cli("rebuild", new, "--model", old, "--backbone", backbone, fails="already holds a model")


def test_a_learner_on_the_copy_goes_on_where_the_old_one_was(tmp_path, backbone, topic):
    old, new = tmp_path / "old", tmp_path / "new"

    def images(seeds):
        return [LabelledImage(label=k, image=png(k, seed)) for k in KINDS for seed in seeds]

    send(topic, [*images(range(3)), pictured("dots", 9)])
    before = learn(topic, old, backbone=backbone, half_life=3600, until_caught_up=True).manifest
    assert before.rejected == 1  # the embedding, which is another backbone's
    copied = rebuild(old, new, backbone=backbone).manifest
    for name in ("topics", "half_life", "records", "outcomes", "rejected", "counts"):
        assert getattr(copied, name) == getattr(before, name)

    send(topic, images(range(2, 5)))
    for each in (old, new):
        learned = learn(topic, each, until_caught_up=True)
        assert learned.manifest.records - learned.before.records == 9
    assert contents(new) == contents(old)


@pytest.mark.parametrize("how", ["stopped", "crashed"])
def test_an_interrupted_copy_is_refused_until_it_is_finished(tmp_path, backbone, monkeypatch, how):
    old, new, stop, chunks = tmp_path / "old", tmp_path / "new", threading.Event(), []
    process = Reembed.process

    def interrupted(self, parts):
        chunks.append(result := process(self, parts))
        if len(chunks) == 2 and how == "crashed":
            raise SrdaError("the power failed")
        if len(chunks) == 2:
            stop.set()
            threading.Event().wait(0.2)  # until the reader has been told
        return result

    monkeypatch.setattr(launch, "_chunk_images", lambda _: 4)
    monkeypatch.setattr(Reembed, "process", interrupted)
    with closing(taught(old)) as model:
        wanted = contents(old)
        if how == "crashed":
            with pytest.raises(SrdaError, match="the power failed"):
                rebuild(old, new, backbone=backbone)
        else:
            assert not rebuild(old, new, backbone=backbone, stop=stop).whole
        done = Store(new).manifest().images
        assert 0 < done < 18
        for use in (lambda: Model(new).retract("dots0"), lambda: Model(new).predict(png("dots"))):
            with pytest.raises(SrdaError, match="not yet whole"):
                use()
        for seed in range(6, 12):  # the old model goes on, and collects its unpinned snapshots
            model.submit([pictured("dots", seed)])

    first_run = len(chunks)
    rebuilt = rebuild(old, new, backbone=backbone)
    assert rebuilt.whole and rebuilt.behind
    assert sum(chunk.stamp.records for _, chunk in chunks[first_run:]) == 18 - done
    assert contents(new) == wanted
    assert_embeds_its_pictures(new, backbone)
    assert Store(old).settings().pins == []


def test_images_without_a_picture_are_counted_and_refused(tmp_path, backbone, cli):
    old, new = tmp_path / "old", tmp_path / "new"
    with closing(taught(old, 2)) as model:
        model.submit([pictured("dots", seed, picture=None) for seed in (7, 8)])
        command = "rebuild", new, "--model", old, "--backbone", backbone
        cli(*command, fails="2 of the 8 images")
        assert not Store(new).versions() and Store(old).settings().pins == []
        for id in ("dots7", "dots8"):
            model.retract(id)
    cli(*command)
    with closing(Model(new)) as model:
        model.submit([LabelledImage(id="dots7", label="dots", image=png("dots", 7))])
        assert model.classes == dict.fromkeys(sorted(KINDS), 2)  # it stays retracted
    assert_embeds_its_pictures(new, backbone)


@pytest.mark.parametrize("runner", ["prism", "pyflink"])
def test_a_cluster_makes_the_same_copy(tmp_path, backbone, request, runner):
    if runner == "prism":
        runner = Runner("portable", job_endpoint=request.getfixturevalue("prism"), retries=0)
    else:
        runner = Runner(runner, request.getfixturevalue("flink_session").master, retries=0)
    old, new = tmp_path / "old", tmp_path / "new"
    taught(old, 25).close()
    assert rebuild(old, new, backbone=backbone, runner=runner).whole
    assert contents(new) == contents(old)
    assert_embeds_its_pictures(new, backbone)
