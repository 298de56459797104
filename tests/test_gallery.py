"""Browsing a model's images while it changes."""

from dataclasses import replace
from random import Random

import pytest

from srda import Model
from srda.operations import maintenance, review
from srda.store.gallery import Gallery
from srda.store.snapshot import Snapshot
from srda.store.store import Store
from tests.support import records
from tests.test_kept_pictures import STREAM, noise, taught, with_pictures


def ids(page):
    return [each.id for each in page.images]


def test_pages_come_newest_first_and_search_ignores_case(model):
    stream = [replace(each, source=f"shelf/{at}.JPG") for at, each in enumerate(STREAM)]
    stream[7].metadata = {"note": 'Crème "fraîche"'}
    gallery = Gallery(taught(model, stream[:40], stream[40:]).store)
    own = [each.id for each in reversed(stream) if each.label == "c1"]
    assert ids(page := gallery.page("c1", offset=5, limit=10)) == own[5:15] and page.total == 30
    assert gallery.page(search="F/1").total == 11 and gallery.page(search=".jpg").total == 90
    for search in ("CRÈME", 'me "fra', "shelf/7.jpg"):
        assert [each.metadata for each in gallery.page(search=search).images] == [
            stream[7].metadata
        ]
    assert gallery.page("c9") == gallery.page(search="%") == ([], 0)
    assert gallery.covers()["c1"] == own[-1]


def test_an_empty_model_has_an_empty_gallery(model):
    gallery = Gallery(taught(model).store)
    assert gallery.page(search="a") == ([], 0) and gallery.picture("a") is None
    assert not (gallery.covers() or gallery.find(["a"]) or gallery.rejected())
    assert not list(gallery.pictures())


def test_a_retracted_image_keeps_its_picture_and_a_replaced_one_shows_the_new(model):
    gallery = Gallery((opened := taught(model, STREAM[:9])).store)
    opened.retract(STREAM[0].id)
    opened.submit([replace(STREAM[20], id=STREAM[1].id)])
    opened.submit([replace(STREAM[21], id=STREAM[1].id, timestamp=1)])  # too old to count
    assert gallery.find([each.id for each in STREAM[:2]]).keys() == {STREAM[1].id}
    assert gallery.picture(STREAM[0].id) == STREAM[0].picture
    assert gallery.picture(STREAM[1].id) == STREAM[20].picture


@pytest.mark.parametrize("seed", range(3))
def test_a_gallery_that_follows_shows_what_the_ledger_holds(model, monkeypatch, seed):
    monkeypatch.setattr("srda.stages.commit.SEALED_ROWS", 20)
    monkeypatch.setattr("srda.store.gallery._MAX_PIECES", 3)
    random, opened = Random(seed), taught(model, STREAM[:30])
    store, gallery, pinned = (
        opened.store,
        Gallery(opened.store),
        maintenance.pin(model, serve=False),
    )
    for step in range(25):
        held = list(review.images(Snapshot(store, store.manifest())))
        if random.random() < 0.7:
            found = gallery.page(limit=1000).images
            assert [(each.id, each.label) for each in found] == [(e.id, e.label) for e in held]
            assert dict(gallery.pictures()) == {each.id: noise(each.id) for each in held}
        action, image = random.randrange(9) if held else 0, random.choice(held or [None])
        if action < 3:
            opened.submit(with_pictures(records(step + 1, 6)) + random.sample(STREAM, 4))
        elif action < 5:
            opened.relabel(image.id, f"c{random.randrange(4)}")
        elif action == 5:
            opened.retract(image.id)
        elif action == 6:
            opened.rename(image.label, f"r{step}")
        elif action == 7:
            opened.forget(image.label)
            assert gallery.picture(image.id) is None
        else:
            maintenance.rollback(model, pinned)


def test_following_reads_only_what_changed(model, monkeypatch):
    monkeypatch.setattr("srda.stages.commit.SEALED_ROWS", 20)
    opened, store = taught(model, STREAM[:30], STREAM[30:60]), Store(model)
    (gallery := Gallery(store)).page()
    opened.submit(STREAM[60:])
    read, file, part = [], store.file, store.part
    monkeypatch.setattr(store, "file", lambda name: read.append(name) or file(name))
    monkeypatch.setattr(store, "part", lambda name, *span: read.append(name) or part(name, *span))
    assert gallery.page().total == gallery.page().total == 90
    assert read == [store.manifest().segments[-1].file, store.manifest().packs[-1].file]


def test_a_file_that_was_mended_is_no_longer_listed_as_rejected(cli, folder, model):
    good = (folder / "dots/0.png").read_bytes()
    for name in ("0.png", "1.png"):
        (folder / "dots" / name).write_bytes(good[:100] + name.encode())
    cli("learn", folder, "--model", model)
    (folder / "dots/0.png").write_bytes(good)
    cli("learn", folder, "--model", model)
    assert [each.source for each in Gallery(Model(model).store).rejected()] == [
        str(folder / "dots/1.png")
    ]
    assert len(cli("rejected", "--model", model).out.splitlines()) == 1
