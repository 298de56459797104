"""Avro, JSON, raw images and links through a real broker, also from Kafka's console producer."""

import json
import threading

import numpy as np
import pytest
from PIL import Image

from srda import learn
from srda.jobs import answer
from srda.store.snapshot import Snapshot
from srda.store.store import Store
from srda_producers import Sender
from srda_producers.pictures import picture
from srda_producers.publisher import Publisher
from srda_schemas import Box, Codec, LabelledImage, Prediction, content_id
from tests.forms import allowing, as_avro, as_json, as_link, as_raw
from tests.services import console_producer
from tests.stand_ins import file_server
from tests.support import (
    assert_holds,
    class_folders,
    drawing,
    encoded,
    messages,
    png,
    read_topic,
    read_vectors,
    small_backbone,
)

BOX = Box(10, 20, 70, 90)


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return small_backbone(tmp_path_factory.mktemp("backbone"))


def publish(url, sent):
    with Publisher(url, partitions=2) as out:
        for value, headers in sent:
            out.forward(value, None, headers)


def letters_of(model):
    return Snapshot(store := Store(model), store.manifest()).dead_letters()


def test_every_form_gives_the_same_model_and_the_same_answers(topic, backbone, tmp_path):
    root, asked = class_folders(tmp_path / "photos", seeds=range(5)), []
    files = [(path, box) for path in sorted(root.glob("*/*")) for box in ({}, {"box": BOX})]

    def serve(path):
        asked.append(path)
        return 200, {}, (tmp_path / path[1:]).read_bytes()

    with file_server(serve) as site:
        forms = {
            "avro": lambda path, **fields: as_avro(path.read_bytes(), **fields),
            "json": lambda path, **fields: as_json(path.read_bytes(), **fields),
            "raw": lambda path, **fields: as_raw(path.read_bytes(), **fields),
            "path": as_link,
            "web": lambda path, **fields: as_link(f"{site}/{path.relative_to(tmp_path)}", **fields),
        }
        options = {
            "kafka_config": allowing(tmp_path, root, f"{site}/photos"),
            "until_caught_up": True,
        }
        for name, form in forms.items():
            sent = [form(path, label=path.parent.name, **box) for path, box in files]
            publish(url := f"{topic}-{name}", [*sent, as_link(f"{site}/out?secret", label="a")])
            learn(url, tmp_path / name, backbone=backbone, **options)
            (letter,) = letters_of(tmp_path / name)
            assert "outside" in letter.reason and letter.source == f"{site}/out" and letter.origin
        held = read_vectors(tmp_path / "avro")
        assert len(held) == len(files)
        for name in forms:
            assert_holds(tmp_path / name, held)
            assert {each.id for each in read_vectors(tmp_path / name)} == {each.id for each in held}

        requests = [form(files[0][0], id=name, box=BOX) for name, form in forms.items()]
        requests += [as_link(f"{site}/out", id="out"), (b"{", [])]
        in_json = [(value, [*headers, ("srda-answer", b"json")]) for value, headers in requests]
        publish(topic, requests[:5] + in_json)
        answer(topic, f"{topic}-answers", tmp_path / "avro", similar=1, **options)
    assert all(path.startswith("/photos/") for path in asked)

    found = messages(f"{topic}-answers")
    assert sorted(json.loads(each.value)["id"] for each in found if not each.headers) == sorted(
        forms
    )
    answers = [Codec(Prediction).decode(each.value, each.headers) for each in found]
    assert sorted(each.id for each in answers) == sorted([*forms] * 2)
    for each in answers:
        assert (each.label, each.box) == ("dots", BOX)
        assert each.novelty == pytest.approx(answers[0].novelty)
        assert each.similar[0].id == content_id(files[0][0].read_bytes(), BOX)
    refused = [json.loads(each.value) for each in messages(f"{topic}-answers-rejected")]
    assert {each["id"] for each in refused} == {"out", None}


def test_kafkas_console_producer_teaches_and_corrects(topic, create, backbone, model, tmp_path):
    create(topic)
    (linked := tmp_path / "rings.png").write_bytes(png("rings"))
    # It sends lines of text, so the raw image is a PPM file in its plain spelling.
    raw = " ".join(map(str, ["P3 30 30 255", *np.ravel(drawing("checks", size=30))]))
    values = [as_json(png("dots", at), id=at, label="dots")[0].decode() for at in range(3)]
    values.append(as_link(linked, label="rings")[0].decode())
    values.append('{"id": 0, "label": "spots", "correction": true}')
    values.append(as_json(png("dots", 1), id=1, label="circles")[0].decode())  # the newer label
    values.append('{"label": "rings", "rename_to": "hoops"}')
    lines = [f"app:console\t{value}" for value in values]
    lines += [f"srda-label:checks,srda-box:0 0 20 20\t{raw}", "srda-id:2,srda-correction:true\t"]
    console_producer(topic, [*lines, "app:console\thello"], "parse.headers=true")
    config = allowing(tmp_path, tmp_path)
    learned = learn(topic, model, backbone=backbone, until_caught_up=True, kafka_config=config)
    assert learned.manifest.counts == {"spots": 1, "circles": 1, "hoops": 1, "checks": 1}
    assert [letter.origin.offset for letter in letters_of(model)] == [len(lines)]


def test_a_job_that_is_stopped_during_an_outage_loses_no_link(topic, backbone, model, tmp_path):
    stop, back = threading.Event(), threading.Event()

    def serve(path):
        if back.is_set():
            return 200, {}, png("dots", int(path[1:]))
        stop.set()
        return 503, {}, b""

    with file_server(serve) as site:
        options = {"backbone": backbone, "kafka_config": allowing(tmp_path, site)}
        with Sender(topic) as sender:
            for at in range(20):
                sender.send_record(LabelledImage(link=f"{site}/{at}", label="dots"))
        assert not learn(topic, model, stop=stop, **options).manifest.records
        back.set()
        manifest = learn(topic, model, until_caught_up=True, **options).manifest
    assert (manifest.counts, manifest.rejected) == ({"dots": 20}, 0)


def test_a_box_in_a_photograph_that_is_shrunk_is_still_that_box(topic):
    pixels = np.random.default_rng(0).integers(0, 256, (700, 1400, 3), dtype=np.uint8)
    pixels[100:300, 1100:1400] = (200, 0, 0)
    photo, box = encoded(Image.fromarray(pixels)), Box(1100, 100, 1400, 300)
    with Sender(topic) as sender:
        assert sender.send(photo, "red", box=[1100.2, 100, 1400, 300]) == content_id(photo, box)
    (sent,) = read_topic(topic, LabelledImage)
    shown = np.asarray(picture(sent.image, (8, 8), box=sent.box), dtype=int)
    assert sent.id == content_id(photo, box) and np.abs(shown - (200, 0, 0)).max() < 4
