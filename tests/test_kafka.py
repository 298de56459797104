"""Producers and the learner against a real broker."""

import json
import signal
import subprocess
from contextlib import closing
from functools import partial

import numpy as np
import pytest
from kafka import KafkaProducer, TopicPartition
from PIL import Image

from srda import Classifier, Model, learn
from srda.local.java import free_port
from srda.store.snapshot import Snapshot
from srda.store.store import Store
from srda_producers import Sender
from srda_producers.publisher import Publisher
from srda_producers.sources import Entry
from srda_schemas import Codec, DeadLetter, LabelledImage, SrdaError, content_id, schema_of
from srda_schemas.codec import single_object_header
from tests.support import (
    EXTERNAL,
    SRDA,
    assert_holds,
    catch_up,
    class_folders,
    drawing,
    encoded,
    images_in,
    learning,
    messages,
    png,
    read_topic,
    record,
    records,
    running,
    send,
    small_backbone,
    wait_for,
)

CODEC = Codec(LabelledImage)


def name(topic):
    return topic.rpartition("/")[2]


def test_a_new_class_is_predictable_while_the_topic_is_open(cli, topic, folder, model):
    with learning(topic, model, None) as learner:
        for _ in range(2):
            cli("produce", folder, topic, "--shuffle", "--rate", 200)
        wait_for(lambda: Store(model).manifest().records == 24)
        classifier = Classifier(model)
        with Sender(topic) as sender:
            for seed in range(3):
                sender.send(drawing("rings", seed), "rings", metadata={"line": "2"})
        wait_for(lambda: images_in(model) == 15)
        assert classifier.predict(png("rings", 9)).label == "rings"
    assert learner.result().counters["rows_learned"] == 15


def test_ready_embeddings_can_be_sent(topic, model):
    with Sender(topic) as sender:
        ids = {sender.send_embedding(np.full(8, n), "a", backbone="test") for n in (1, 2, 2)}
    catch_up(topic, model)
    assert len(ids) == 2
    assert_holds(model, [record(np.full(8, n), "a") for n in (1, 2)])


def test_one_class_spreads_over_all_partitions(topic):
    send(topic, records(0, 200, classes=1))
    assert {message.partition for message in messages(topic)} == set(range(8))


@pytest.mark.parametrize("partitions", [1, 5])
def test_partitions_restarts_and_replay_do_not_change_the_model(topic, model, partitions):
    stream = records(1, 600)
    for part in (stream[:250], stream[::-1], stream[100:300]):
        send(topic, part, partitions=partitions)
        assert catch_up(topic, model).counters["records_read"] == len(part)
    assert_holds(model, stream)


def test_a_fifty_megapixel_photo_passes_a_default_broker(cli, topic, model, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (3060, 4080, 3), dtype=np.uint8)
    (tmp_path / "big").mkdir()
    Image.fromarray(noise).resize((8160, 6120)).save(photo := tmp_path / "big/a.jpg", quality=80)
    assert photo.stat().st_size > 18e6
    cli("produce", tmp_path / "big", topic, "--label", "noise")
    cli("learn", topic, "--model", model, "--until-caught-up")
    cli("learn", tmp_path / "big", "--model", model, "--label", "noise")
    assert Store(model).manifest().counts == {"noise": 1}


def test_large_photos_are_shrunk_side_by_side_and_answered_in_order(topic):
    noise = np.random.default_rng(0).integers(0, 256, (5, 700, 700, 3), dtype=np.uint8)
    files = [encoded(Image.fromarray(each)) for each in noise]
    files = [*files[:2], files[2][:1_000_000], png("dots"), b"", *files[3:]]
    entries = [Entry(str(at), partial(bytes, data), "a") for at, data in enumerate(files)]
    with Sender(topic) as sender:
        found = [getattr(each, "source", each) for each in sender.send_entries(entries)]
    assert found == [str(at) if at in (2, 4) else content_id(f) for at, f in enumerate(files)]
    assert {each.id for each in read_topic(topic, LabelledImage)} == set(found) - {"2", "4"}


def test_bad_records_become_dead_letters_and_every_framing_is_read(cli, topic, broker, model):
    good = records(2, 3)
    framings = [None, b"\x00\x00\x00\x00\x09", b""]
    bad = [b"abc", b'{"label": "x"}', CODEC.encode(good[0]) + b"!", b"\xc3\x01" + bytes(20)]
    odd = [
        record([np.nan] * 8, "c0"),
        record([1] * 7, "c0"),
        record([1] * 8, "c0", timestamp=2**62),
    ]
    Publisher(topic, partitions=1).close()
    with closing(KafkaProducer(bootstrap_servers=broker.address)) as producer:
        producer.send(name(topic), None, b"key")
        for value in [*bad, *map(CODEC.encode, odd), *map(CODEC.encode, good, framings)]:
            producer.send(name(topic), value)
    catch_up(topic, model, dead_letters=f"{topic}-dead")
    assert_holds(model, good)
    letters = Snapshot(store := Store(model), store.manifest()).dead_letters()
    places = sorted(
        (each.origin.topic, each.origin.partition, each.origin.offset) for each in letters
    )
    assert places == [(name(topic), 0, offset) for offset in range(8)]
    assert sorted(map(str, read_topic(f"{topic}-dead", DeadLetter))) == sorted(map(str, letters))
    assert "offset 2: it holds no image" in cli("rejected", f"{topic}-dead").out


def test_dead_letters_are_replayed_once_their_schema_is_known(cli, topic, model, tmp_path):
    schema, good = schema_of(LabelledImage), records(3, 4)
    schema["fields"].append({"name": "camera", "type": "int", "default": 0})
    with Publisher(topic) as out:
        for each in good:
            out.forward(CODEC.encode(each, single_object_header(schema)) + b"\x02", None)
    assert catch_up(topic, model).manifest.rejected == 4
    (tmp_path / "new.avsc").write_text(json.dumps(schema))
    (config := tmp_path / "kafka.toml").write_text('schemas = ["new.avsc"]')
    assert "Sent 4 records" in cli("rejected", "--model", model, "--replay", topic).out
    catch_up(topic, model, kafka_config=config)
    assert_holds(model, good)


def test_aborted_transactions_are_skipped(topic, broker, model):
    stream = records(4, 30)
    Publisher(topic, partitions=1).close()
    options = {"bootstrap_servers": broker.address, "transactional_id": name(topic)}
    with closing(KafkaProducer(**options)) as producer:
        producer.init_transactions()
        for part, commit in ((stream[:10], False), (stream[10:20], True), (stream[20:], False)):
            producer.begin_transaction()
            for each in part:
                producer.send(name(topic), CODEC.encode(each))
            producer.flush()
            producer.commit_transaction() if commit else producer.abort_transaction()
    assert not catch_up(topic, model).manifest.backlog
    assert_holds(model, stream[10:20])


def test_compaction_gaps_are_passed(topic, admin, model):
    configs = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
    admin.create_topics({name(topic): {"num_partitions": 1, "configs": configs}})
    stream = records(5, 20)
    for part in (stream, stream[5:15], [record(np.ones(8), "c0", "last")]):
        send(topic, part)
    wait_for(lambda: len(messages(topic)) == 21)
    catch_up(topic, model)
    assert_holds(model, stream + part)


def test_partitions_added_while_running_are_picked_up(topic, admin, model):
    stream = records(6, 100)
    send(topic, stream[:20], partitions=1)
    with learning(topic, model):
        wait_for(lambda: images_in(model) == 20)
        admin.create_partitions({name(topic): 4})
        wait_for(lambda: len(admin.describe_topics([name(topic)])[0]["partitions"]) == 4)
        send(topic, stream[20:])
        wait_for(lambda: images_in(model) == 100)
    assert_holds(model, stream)


def test_expired_offsets_stop_the_learner(topic, admin, model):
    stream = records(7, 30)
    send(topic, stream[:10], partitions=1)
    catch_up(topic, model)
    send(topic, stream[10:])
    admin.delete_records({TopicPartition(name(topic), 0): 20})
    with pytest.raises(SrdaError, match=r"offsets 10 to 19 .* expired .*--accept-gap"):
        catch_up(topic, model)
    catch_up(topic, model, accept_gap=True)
    assert_holds(model, stream[:10] + stream[20:])


def test_a_topic_made_again_stops_the_learner(topic, admin, model):
    stream = records(8, 40)
    send(topic, stream[:10], partitions=1)
    with learning(topic, model) as learner:
        wait_for(lambda: images_in(model) == 10)
        admin.delete_topics([name(topic)])
        wait_for(lambda: name(topic) not in admin.list_topics())
        send(topic, stream[10:], partitions=1)
        with pytest.raises(SrdaError, match=r"deleted.*--accept-gap"):
            learner.result(60)
    with pytest.raises(SrdaError, match="made again"):
        catch_up(topic, model)
    catch_up(topic, model, accept_gap=True)
    assert_holds(model, stream)


def test_an_unreachable_broker_and_a_refused_send(cli, topic, admin, folder, model):
    nowhere = f"kafka://127.0.0.1:{free_port()}/images"
    cli("produce", folder, nowhere, fails="cannot connect to Kafka")
    cli("learn", nowhere, "--model", model, fails="cannot connect to Kafka")
    cli("learn", topic, "--model", model, "--until-caught-up", fails="does not exist")
    admin.create_topics(
        {name(topic): {"num_partitions": 1, "configs": {"max.message.bytes": "99"}}}
    )
    cli("produce", folder, topic, fails="MessageSizeTooLarge")


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_learner_loses_nothing_and_blocks_nobody(cli, topic, model, how):
    stream = records(9, 3000)
    command = ["learn", topic, "--model", model, "--backbone", EXTERNAL]
    send(topic, stream[:1000])
    with running(*SRDA, *command, stdout=subprocess.PIPE, text=True) as learner:
        wait_for(lambda: images_in(model))
        cli(*command, fails=f"process {learner.pid} on")
        send(topic, stream[1000:])
        learner.send_signal(how)
        said, _ = learner.communicate(timeout=60)
    if how != signal.SIGKILL:
        assert learner.returncode == 0 and f"holds {images_in(model):,} images" in said
    cli(*command, "--until-caught-up")
    assert_holds(model, stream)


def test_corrections_go_through_the_topic_and_survive_another_backbone(cli, topic, model, tmp_path):
    cli("produce", class_folders(tmp_path / "images", ["dots", "rings", "checks"]), topic)
    with learning(topic, model, None):
        wait_for(lambda: images_in(model) == 18)
        opened = Model(model)
        opened.retract(opened.predict(png("dots", 0)).id)
        opened.relabel(opened.predict(png("dots", 1)).id, "rings")
        opened.rename("rings", "circles")
        assert f"Sent to {topic}" in cli("forget", "checks", "--model", model).err
        wait_for(lambda: opened.classes == {"circles": 7, "dots": 4})
    other = learn(
        topic, tmp_path / "other", backbone=small_backbone(tmp_path), until_caught_up=True
    )
    assert other.manifest.counts == {"circles": 7, "dots": 4}
