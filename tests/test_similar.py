"""Similar images, against an exact scan of what the model holds."""

import json

import numpy as np
import pytest

from srda import Classifier, Model
from srda.inference import vector_index
from srda.inference.vector_index import VectorIndex
from srda.ledger.names import Unknown
from srda.operations import maintenance
from srda_schemas import ImageRequest, SrdaError
from tests.support import (
    EXTERNAL,
    blobs,
    embedding,
    read_vectors,
    record,
    records,
    small_backbone,
    wait_for,
)

QUERIES = blobs(9, 4)[0]
REQUESTS = [ImageRequest(embedding=embedding(each)) for each in QUERIES]


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def assert_finds_all(reader, model):
    """Every image that the model holds and no other, in order, under its label."""
    held = {each.id: each for each in read_vectors(model)}
    for answer, query in zip(reader.answer(REQUESTS, similar=1000), QUERIES, strict=True):
        assert sorted((each.id, each.label) for each in answer.similar) == sorted(
            (id, each.label) for id, each in held.items()
        )
        vectors = np.array([np.frombuffer(held[each.id].content, "<f4") for each in answer.similar])
        found = [each.similarity for each in answer.similar]
        assert found == sorted(found, reverse=True)
        assert found == pytest.approx(unit(vectors) @ unit(query), abs=0.01)


def test_the_shortlist_holds_the_nearest_as_vectors_come_and_go(monkeypatch):
    monkeypatch.setattr(vector_index, "SHORTLIST", 100)
    monkeypatch.setattr(vector_index, "EXACT_VALUES", 0)
    # Far from the origin, as a network's features are, and later from the first centre too.
    X = blobs(0, 6000, classes=40, width=100, spread=0.7)[0] + 2
    X[2000:] += np.random.default_rng(0).normal(size=100)
    index, held = VectorIndex(100), {}
    for rows in np.split(np.arange(6000), [2000, 2500]):
        index.remove(gone := list(held)[::3])
        held = {slot: row for slot, row in held.items() if slot not in gone}
        held |= dict(zip(index.add(X[rows]).tolist(), rows, strict=True))
        slots, vectors, hits = np.array(list(held)), unit(X[list(held.values())]), 0
        for query in X[rows[:30]] + 0.1:
            found, _ = index.nearest(query, 10)
            assert set(found) <= held.keys()
            hits += len(set(found) & set(slots[np.argsort(-vectors @ query)[:10]]))
        assert hits >= 0.95 * 300


@pytest.mark.parametrize("live", [False, True])
def test_they_follow_every_kind_of_change(model, live):
    writer = Model(model, backbone=EXTERNAL)
    writer.submit(records(0, 30))
    first, reader = maintenance.pin(model, serve=False), Classifier(model, live=live)

    def forget_and_teach_again():
        count = writer.classes["c0"]
        writer.forget("c0")
        writer.submit([record(x, "c0", f"again-{at}") for at, x in enumerate(blobs(3, count)[0])])

    for change in (
        lambda: writer.submit(records(1, 30)),
        lambda: writer.relabel("0-3", "new"),
        lambda: writer.retract("0-4"),
        lambda: writer.submit([record(QUERIES[0], "c1", "0-5")]),
        lambda: writer.rename("c1", "c2"),
        forget_and_teach_again,
        lambda: maintenance.compact(model),
        lambda: maintenance.rollback(model, first),
    ):
        change()
        wait_for(lambda: reader.ready().manifest.version == writer.store.manifest().version)
        assert_finds_all(reader, model)
    reader.close()


def test_only_those_who_ask_pay_and_only_for_what_changed(model, monkeypatch):
    writer = Model(model, backbone=EXTERNAL)
    writer.submit(records(0, 30))
    reader, starts, apply = Classifier(model), [], VectorIndex.add
    monkeypatch.setattr(VectorIndex, "add", lambda *a: starts.append(len(a[1])) or apply(*a))
    assert reader.answer(REQUESTS)[0].similar == [] and not starts
    reader.answer(REQUESTS, similar=3)
    writer.submit(records(1, 2))
    assert len(reader.answer(REQUESTS, similar=3)[0].similar) == 3
    assert starts == [30, 2]


def test_a_learned_image_has_neighbours_in_any_class(model):
    opened = Model(model, backbone=EXTERNAL)
    opened.submit(learned := records(0, 30))
    own = learned[0].label
    assert [each.label for each in opened.similar_to("0-0", 9)] == [own] * 9
    assert "0-0" not in [each.id for each in opened.similar_to("0-0", 100)]
    other = next(label for label in opened.classes if label != own)
    assert [each.label for each in opened.similar_to("0-0", 100, other)] == [other] * 10
    for arguments in (["nobody"], ["0-0", 3, "nothing"]):
        with pytest.raises(Unknown):
            opened.similar_to(*arguments)
    with pytest.raises(SrdaError, match="at most 1,000"):
        opened.answer(REQUESTS, similar=1001)


def test_the_command_shows_them_and_an_export_says_why_it_cannot(cli, folder, model, tmp_path):
    Model(model, backbone=small_backbone(tmp_path)).learn_many(
        files := sorted(folder.glob("*/*")), [file.parent.name for file in files]
    )
    asked = "predict", files[0], "--similar", 3, "--model"
    similar = json.loads(cli(*asked, model, "--json").out)["similar"]
    assert len(similar) == 3 and similar[0].keys() == {"id", "label", "source", "similarity"}
    assert (similar[0]["source"], similar[0]["similarity"]) == (
        str(files[0]),
        pytest.approx(1, abs=1e-3),
    )
    rows = [line.split("\t") for line in cli(*asked, model).out.splitlines()]
    assert len(rows) == 4 and rows[1] == ["", "dots", "1.000", similar[0]["id"], str(files[0])]
    maintenance.export(model, tmp_path / "export")
    cli(*asked, tmp_path / "export", fails="has no ledger")
