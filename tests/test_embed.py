"""`srda embed` processes in one consumer group."""

import os
import threading
from contextlib import closing, suppress

import pytest
from kafka import KafkaAdminClient, errors

from srda import learn
from srda.backbone.embedder import Embedder
from srda.backbone.names import resolve
from srda.backbone.spec import DEFAULT_BACKBONE, PAPER_BACKBONE
from srda.hosts.embed_defaults import as_before
from srda.hosts.embed_service import embed_topic
from srda.store.manifest import Manifest
from srda.store.snapshot import Snapshot
from srda.store.store import Store
from srda_producers import Sender
from srda_schemas import Embedding, LabelledImage, SrdaError, now
from tests import test_registry
from tests.support import SRDA, messages, png, read_topic, running, small_backbone, wait_for
from tests.test_registry import BY_GUID, bare

registry = test_registry.registry


def test_one_takes_over_from_another_and_the_model_is_the_same(broker, topic, model, tmp_path):
    backbone, out = small_backbone(tmp_path), f"{topic}-embedded"
    command = [*SRDA, "embed", topic, out, "--backbone", backbone, "--threads", 1, "--group", "g"]

    def sharing():
        with suppress(errors.CoordinatorNotAvailableError, errors.NotCoordinatorError):
            group = admin.describe_groups(["g"])["g"]
            return group["group_state"] == "Stable" and len(group["members"]) == 2

    with (
        Sender(topic) as sender,
        closing(KafkaAdminClient(bootstrap_servers=broker.address)) as admin,
        running(*command) as first,
        running(*command),
    ):
        wait_for(sharing)
        ids = [sender.send(png("dots", seed), "dots") for seed in range(40)]
        sender.flush()
        wait_for(lambda: len(messages(out)) >= 40)
        first.kill()
        ids += [sender.send(png("rings", seed), "rings") for seed in range(40)]
        sender.correct(ids[0], "rings")
        sender.publish(LabelledImage(id="cut", label="dots", image=png("dots")[:99]))
        sender.flush()
        wait_for(lambda: len({(r.id, r.correction) for r in read_topic(out, LabelledImage)}) == 82)
    for source, place in ((out, model), (topic, tmp_path / "direct")):
        manifest = learn(source, place, backbone=backbone, until_caught_up=True).manifest
        assert (manifest.counts, manifest.rejected) == ({"dots": 39, "rings": 41}, 1)
        assert sum(pack.pictures for pack in manifest.packs) >= 80

    store = Store(tmp_path / "other")
    manifest = learn(out, store.location, until_caught_up=True).manifest
    assert not manifest.images
    assert any(
        "is from 'test_resnet" in str(each) for each in Snapshot(store, manifest).dead_letters()
    )


def test_a_models_own_weights_are_used_and_its_wish_for_no_pictures(topic, model, tmp_path):
    spec, out = resolve(small_backbone(tmp_path)), f"{topic}-embedded"
    small_backbone(tmp_path, seed=1)  # stands in for fine-tuning
    weights, store = (file := tmp_path / "weights.safetensors").read_bytes(), Store(model)
    file.unlink()
    own = {"backbone": spec.adapted(weights), "weights": store.staged(0, "weights", weights)}
    store.commit(Manifest(time=now(), pictures=False, **own), {})
    with Sender(topic) as sender:
        sender.send(png("dots"), "dots")
    uncached = os.environ | {"SRDA_CACHE": str(tmp_path / "cache")}
    with running(*SRDA, "embed", topic, out, "--model", model, env=uncached):
        (passed,) = wait_for(lambda: read_topic(out, LabelledImage))
    assert passed.embedding.backbone == own["backbone"].id and passed.picture is None


@pytest.mark.parametrize("source", ["compact", "delete"])
@pytest.mark.parametrize("output", ["compact", "delete"])
def test_headers_and_nulls_mean_the_same_afterwards(
    topic, create, registry, model, tmp_path, source, output
):
    """The schema registry is a mock."""
    backbone, out, stop = small_backbone(tmp_path), f"{topic}-embedded", threading.Event()
    create(topic, cleanup_policy=source)
    create(out, cleanup_policy=output)
    registry.start()
    headers = [("trace", b"1"), ("__value_schema_id", BY_GUID)]
    with Sender(topic) as sender:
        whole, cut = (LabelledImage(label="dots", image=png("dots")[:end]) for end in (None, 99))
        sender.forward(bare(whole), b"whole" if source == "compact" else None, headers)
        sender.forward(bare(cut), b"cut", headers)
        sender.forward(None, b"gone")
    embedder, done = Embedder(resolve(backbone), 1), 0
    for size in embed_topic(topic, out, embedder, kafka_config=registry.config, stop=stop):
        if (done := done + size) == 3:
            stop.set()
    embedded, untouched, *nulls = messages(out)
    assert [name for name, _ in embedded.headers] == ["trace", "srda-upstream"]
    assert untouched.headers[:2] == headers
    tombstones = [None] if output == "compact" else []
    assert [each.value for each in nulls] == (tombstones if source == "compact" else [b""])
    manifest = learn(
        out, model, backbone=backbone, until_caught_up=True, kafka_config=registry.config
    ).manifest
    assert (manifest.counts, manifest.rejected) == ({"dots": 1}, 1 + (source == "delete"))


def test_with_no_backbone_named_it_goes_on_as_the_output_topic_began(topic, caplog):
    def holding(id):
        with Sender(topic) as sender:
            sender.send_record(LabelledImage(label="a", embedding=Embedding(id, bytes(4))))
            sender.correct("some image", "b")
        return as_before(topic, None)

    assert as_before(topic, None) == (resolve(DEFAULT_BACKBONE), True)
    assert "rejects these embeddings" in caplog.text
    assert holding(resolve(PAPER_BACKBONE).id) == (resolve(PAPER_BACKBONE), False)
    with pytest.raises(SrdaError, match=r"from 'resnet50-0'.*--model"):
        holding("resnet50-0")


def test_a_json_correction_keeps_the_time_at_which_it_was_sent(topic, tmp_path):
    out, stop, sent = f"{topic}-embedded", threading.Event(), 1_700_000_000_000
    with Sender(topic) as sender:
        sender.forward(b'{"id": "a", "label": "b", "correction": true}', b"a", timestamp=sent)
    for _ in embed_topic(topic, out, Embedder(resolve(small_backbone(tmp_path)), 1), stop=stop):
        stop.set()
    (passed,) = read_topic(out, LabelledImage)
    assert passed.correction and passed.timestamp // 1000 == sent
