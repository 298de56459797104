"""Each image's small picture: kept once, in few files, and erased with its class."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from srda import Model, learn
from srda.backbone.embedder import Embedder
from srda.operations import check, maintenance
from srda.operations.merge import merge
from srda.stages.commit import Commit
from srda.stages.embed import Embed
from srda.stages.packer import MAX_UNSEALED
from srda.stages.protocols import Metrics
from srda.store.create import open_or_create, require_pictures
from srda.store.gallery import Gallery
from srda.store.packs import write_packs
from srda.store.retention import Retention
from srda.store.store import Damaged, Store
from srda.stream.chunks import Chunk, Item, Position, Stamp
from srda_schemas import ImageRequest, LabelledImage, SrdaError
from tests import test_repair
from tests.support import EXTERNAL, assert_holds, encoded, png, records, send, small_backbone

fill = test_repair.fill


@cache
def noise(id):
    pixels = np.random.default_rng(list(id.encode())).integers(0, 256, (24, 24, 3), np.uint8)
    return encoded(Image.fromarray(pixels), "JPEG")


def with_pictures(stream):
    """As `srda embed` passes them on."""
    return [replace(each, picture=noise(each.id)) for each in stream]


STREAM = with_pictures(records(0, 90))


def taught(place, *parts):
    opened = Model(place, backbone=EXTERNAL)
    for part in parts:
        opened.submit(part)
    return opened


def stored_bytes(place):
    if isinstance(place, Path):
        return b"".join(path.read_bytes() for path in place.rglob("*") if path.is_file())
    files = Store(place).file_system
    folders = ("files", "pictures", "inbox", "drafts", "snapshots")
    return b"".join(files.read(f"{each}/{name}") for each in folders for name in files.list(each))


def assert_keeps(place, kept, erased=()):
    """It gives back the pictures of `kept`, and holds no part of those of `erased`."""
    assert dict(Gallery(Store(place)).pictures()) == {each.id: each.picture for each in kept}
    stored = stored_bytes(place)
    assert not [each.id for each in erased if each.picture[-40:] in stored]
    assert not check.check(place)


def split(label, stream=STREAM):
    return [r for r in stream if r.label != label], [r for r in stream if r.label == label]


@pytest.fixture
def small_packs(monkeypatch):
    """About ten pictures seal a pack, and erasing rewrites one pack in each snapshot."""
    monkeypatch.setattr("srda.store.packs.PACK_BYTES", 20_000)
    monkeypatch.setattr("srda.stages.packer.SEALED_BYTES", 10_000)
    monkeypatch.setattr("srda.stages.packer.REWRITE_BYTES", 1)


@pytest.mark.parametrize("where", ["model", "bucket"])
def test_pictures_are_kept_once_and_forgetting_erases_them(request, where, topic, small_packs):
    place = request.getfixturevalue(where)
    for part in (STREAM[:50], STREAM[20:], STREAM):
        send(topic, part)
        learn(topic, place, backbone=EXTERNAL, until_caught_up=True)
    maintenance.compact(place)
    assert_keeps(place, STREAM)
    assert stored_bytes(place).count(STREAM[30].picture) == 1

    opened, (others, forgotten) = Model(place), split("c0")
    opened.retract(forgotten[0].id)
    opened.relabel(forgotten[1].id, "c1")
    opened.relabel(others[0].id, "c0")
    opened.forget("c0")
    assert_keeps(place, [forgotten[1], *others[1:]], [others[0], forgotten[0], *forgotten[2:]])
    opened.submit(forgotten[2:5])
    assert Gallery(opened.store).picture(forgotten[2].id) == forgotten[2].picture


def test_an_image_that_arrives_after_its_class_was_forgotten_leaves_no_picture(topic, model):
    others, forgotten = split("c0")
    for part in ([*others, *forgotten[:9], LabelledImage(label="c0", forget=True)], forgotten[9:]):
        send(topic, part)
        learn(topic, model, backbone=EXTERNAL, until_caught_up=True)
    maintenance.compact(model)
    assert_keeps(model, others, forgotten)


@pytest.mark.parametrize("crashed", [False, True])
def test_a_forget_from_a_topic_erases_the_class_from_the_inbox(topic, model, monkeypatch, crashed):
    others, forgotten = split("c0", waiting := with_pictures(records(1, 12)))
    requests = [ImageRequest(id=r.id, embedding=r.embedding, picture=r.picture) for r in waiting]
    taught(model, STREAM).inbox.add(requests, everything=True)
    assert all(each.picture in stored_bytes(model) for each in waiting)
    send(topic, [LabelledImage(label="c0", forget=True)])
    if crashed:
        monkeypatch.setattr(Commit, "_tidy_inbox", lambda _: None)
    learn(topic, model, until_caught_up=True)
    if crashed:
        maintenance.compact(model)
    assert_keeps(model, split("c0")[0], split("c0")[1] + forgotten)
    assert set(Model(model).inbox) == {each.id for each in others}


def test_files_grow_with_bytes_when_images_are_taught_one_at_a_time(model):
    taught(model, *([each] for each in STREAM[:40]))
    maintenance.compact(model)
    assert len(list(model.glob("pictures/*"))) <= MAX_UNSEALED
    assert_keeps(model, STREAM[:40])


def test_a_worker_sends_on_no_picture_and_packs_a_long_chunk_as_it_goes(model, monkeypatch):
    monkeypatch.setattr("srda.stages.embed.PACK_BYTES", 20_000)
    _, spec = open_or_create(Store(model), EXTERNAL, None)
    embed = Embed(lambda: Embedder(spec, 1), None, None, Metrics(), pictures=str(model))
    stamp = Stamp("run", 0, 1, 0, Position({}, {}))
    parts = (Chunk(stamp, list(map(Item, STREAM[at : at + 10]))) for at in range(0, 90, 10))
    _, chunk = embed.process(parts)
    assert not chunk.pictures and chunk.upserts.num_rows == 90
    assert 1 < len(chunk.packs) < 9 and sum(pack.pictures for pack in chunk.packs) == 90


def test_packs_that_a_crash_left_are_collected(model):
    opened = taught(model, STREAM[:10])
    chunk = opened.store.manifest().chunk
    for ahead, each in enumerate(STREAM[10:20], 1):
        write_packs(opened.store, [(each.digest, each.picture)], chunk=chunk + ahead)
    for each in STREAM[20:24]:
        opened.submit([each])
    assert_keeps(model, STREAM[:10] + STREAM[20:24], STREAM[10:12])
    maintenance.compact(model)
    assert_keeps(model, STREAM[:10] + STREAM[20:24], STREAM[10:20])


@pytest.mark.parametrize("snapshots", range(3))
def test_erasing_pictures_resumes_after_a_crash(model, small_packs, monkeypatch, snapshots):
    opened, left = taught(model, STREAM), iter(range(snapshots))

    def published(*_, **__):
        if next(left, None) is None:
            raise KeyboardInterrupt

    with monkeypatch.context() as crashing, pytest.raises(KeyboardInterrupt):
        crashing.setattr(Retention, "published", published)
        opened.forget("c0")
    others, forgotten = split("c0")
    assert opened.store.manifest().sweeping
    assert Gallery(opened.store).picture(forgotten[0].id) is None
    maintenance.compact(model)
    assert_keeps(model, others, forgotten)


def test_a_full_disk_has_room_to_erase_more_pictures_than_ledger(model, fill):
    large = encoded(Image.effect_noise((300, 300), 100), "JPEG")
    opened = taught(model, [replace(each, picture=large) for each in STREAM[:30]])
    fill()
    opened.forget("c0")
    assert opened.store.manifest().pictured == len(split("c0", STREAM[:30])[0])


def test_a_model_without_pictures_can_turn_them_on_and_drop_them(cli, model):
    open_or_create(store := Store(model), EXTERNAL, None, pictures=False)
    taught(model, STREAM)
    assert_keeps(model, [], STREAM)
    require_pictures(store, True)
    assert {each.status for each in Model(model).submit(STREAM).outcomes} == {"known"}
    assert_keeps(model, STREAM)
    with pytest.raises(SrdaError, match="compact --drop-pictures"):
        require_pictures(store, False)
    cli("compact", "--drop-pictures", "--model", model)
    taught(model, more := with_pictures(records(1, 5)))
    assert_keeps(model, [], STREAM + more)
    assert_holds(model, STREAM + more)


def test_originals_fill_pictures_in_and_none_outlives_a_forget_even_in_the_cache(
    cli, folder, model, tmp_path, monkeypatch
):
    monkeypatch.setenv("SRDA_CACHE", str(cached := tmp_path / "cache"))
    learning = ["learn", folder, "--model", model, "--backbone", small_backbone(tmp_path / "net")]
    cli(*learning, "--no-pictures")
    opened = Model(model)
    assert not dict(opened.gallery.pictures())
    assert "12 already known" in cli(*learning, "--pictures").out
    dots = dict(opened.gallery.pictures(each.id for each in opened.gallery.page("dots").images))
    (waiting,) = opened.inbox.add([png("dots", 9)], everything=True)
    dots[waiting.id] = opened.inbox.picture(waiting.id)
    assert len(dots) == 7 and waiting.answer.label == "dots"
    for command in (["review"], ["forget", "dots"], ["compact"]):
        cli(*command, "--model", model)
    stored = stored_bytes(model) + stored_bytes(cached)
    assert not [id for id, picture in dots.items() if picture[-80:-20] in stored]
    assert sum(picture in stored for _, picture in opened.gallery.pictures()) == 6


def test_merging_brings_each_picture_once_and_an_export_has_none(tmp_path, model):
    taught(tmp_path / "a", STREAM[:60]).forget("c0")
    taught(tmp_path / "b", STREAM[30:])
    for _ in range(2):
        merge([tmp_path / "a", tmp_path / "b"], model)
    others, forgotten = split("c0", STREAM[:30])
    assert_keeps(model, others + STREAM[30:], forgotten)
    assert Store(model).manifest().pictured == len(others + STREAM[30:])
    maintenance.export(model, tmp_path / "out")
    assert not [each for each in STREAM if each.picture in stored_bytes(tmp_path / "out")]


@pytest.mark.parametrize("rewind", [False, True])
def test_a_rollback_drops_later_pictures_but_for_a_pinned_snapshot(model, rewind):
    opened = taught(model, STREAM[:30])
    first = maintenance.pin(model, serve=False)
    opened.submit(STREAM[30:60])
    second = maintenance.pin(model, serve=False)
    opened.submit(STREAM[60:])
    maintenance.rollback(model, first, rewind=rewind)
    assert_keeps(model, STREAM[:30], STREAM[60:])
    assert len(list(Gallery(opened.store, second).pictures())) == 60
    maintenance.unpin(model)
    maintenance.compact(model)
    assert_keeps(model, STREAM[:30], STREAM[30:])


@pytest.mark.parametrize(
    ("harm", "lost"), [("picture", 1), ("cut", 2), ("index", 30), ("gone", 30)]
)
def test_a_damaged_pack_loses_only_what_it_must_and_learning_again_mends_it(cli, model, harm, lost):
    store = taught(model, STREAM[:30], STREAM[30:]).store
    data = (file := model / "pictures" / store.manifest().packs[0].file).read_bytes()
    harmed = {"picture": data[:-9] + b"x" * 9, "cut": data[:-1200], "index": b"x" * 9 + data[9:]}
    file.write_bytes(harmed[harm]) if harm in harmed else file.unlink()
    with pytest.raises(SrdaError, match=f"{file.name} is (damaged|missing); run `srda check"):
        Gallery(store).picture(STREAM[29].id)
    assert file.name in cli("check", "--model", model, fails="--repair").out
    assert f"pictures lost: {lost}." in cli("check", "--model", model, "--repair").out
    assert_keeps(model, STREAM[: 30 - lost] + STREAM[30:])
    taught(model, STREAM)
    assert_keeps(model, STREAM)


def test_a_pack_cut_short_on_s3_is_damage(bucket):
    store = taught(bucket, STREAM[:30]).store
    name = f"pictures/{store.manifest().packs[0].file}"
    store.file_system.put(name, store.file_system.read(name)[:2000], replace=True)
    with pytest.raises(Damaged):
        Gallery(store).picture(STREAM[29].id)
