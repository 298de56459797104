"""The learning stages, under the worst delivery that a runner may give them.

The records here have only their timestamps to order them, as in format 1.
"""

import tempfile
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from srda.store.create import open_or_create
from srda.store.jobs import LEARN, Jobs
from srda.store.store import Store
from srda.stream.chunks import Item, Position
from srda.stream.file_source import FileSource
from srda.stream.reader import Cursor, Pace, Reader
from srda_producers.sources import open_source
from srda_schemas import LabelledImage, SrdaError
from tests.delivery import deliver
from tests.support import EXTERNAL, assert_holds, blobs, record

LABELS = ["a", "b", "c", "d"]


def run(model, stream, random, crash=False):
    open_or_create(Store(model), EXTERNAL, None)
    reads, at = [], 0
    while at < len(stream):
        items = [Item(each) for each in stream[at : at + random.randint(1, 25)]]
        reads.append((items, Position({0: (at := at + len(items))}, {0: len(stream)})))
    deliver(model, reads, random, crash)


def history(random, events):
    """Labels, new pictures under old ids, corrections and, if wanted, renames and tombstones."""
    vectors, stream = blobs(random.randrange(999), 150, 4)[0], []
    for time, vector in enumerate(vectors, 1):
        id, label, chance = str(random.randrange(90)), random.choice(LABELS), random.random()
        if chance < 0.15:
            fields = {"label": random.choice([label, None]), "correction": True}
            stream.append(LabelledImage(id=id, timestamp=time, **fields))
        elif chance < 0.17 and "rename" in events:
            stream.append(
                LabelledImage(label=label, rename_to=random.choice(LABELS), timestamp=time)
            )
        elif chance < 0.19 and "forget" in events:
            stream.append(LabelledImage(label=label, forget=True, timestamp=time))
        else:
            stream.append(record(vector, label, id, timestamp=time))
    return stream


def outcome(stream):
    """Invariant 2, worked out in time order by the plainest means."""
    images, plain, fixes, homes, names = {}, {}, {}, {}, {label: label for label in LABELS}
    for each in sorted(stream, key=lambda each: each.timestamp):
        if each.rename_to:
            joined = {names[each.label], names[each.rename_to]}
            names = {k: each.rename_to if name in joined else name for k, name in names.items()}
        elif each.forget:
            for id in {*plain, *fixes}:
                if names.get(fixes.get(id) or homes.get(id)) == names[each.label]:
                    for said in (images, plain, homes, *[fixes] * bool(fixes.get(id))):
                        said.pop(id, None)
        elif each.correction:
            fixes[each.id] = each.label
        else:
            images[each.id], plain[each.id] = each, each.label
        if each.id:  # its class or, if it is retracted, its last one
            label = (plain | fixes).get(each.id)
            homes[each.id] = label or homes.get(each.id) or plain.get(each.id)
    labels = plain | fixes
    return [replace(each, label=names[labels[id]]) for id, each in images.items() if labels.get(id)]


@settings(max_examples=15, phases=[Phase.generate])
@given(st.randoms(use_true_random=True), st.sampled_from([(), ("rename",), ("rename", "forget")]))
def test_only_which_records_arrived_matters(random, events):
    stream = history(random, events)
    replayed = stream + random.sample(stream, 40)
    random.shuffle(replayed)
    with tempfile.TemporaryDirectory() as model:
        run(model, replayed, random)
        assert_holds(model, outcome(stream))


@settings(max_examples=6, phases=[Phase.generate])
@given(st.randoms(use_true_random=True))
def test_a_crash_at_any_point_and_a_replay_give_the_same_model(random):
    stream = history(random, ("rename", "forget"))
    with tempfile.TemporaryDirectory() as model:
        for crash in (True, True, False, False):
            run(model, stream, random, crash)
        assert_holds(model, outcome(stream))


@settings(max_examples=5, phases=[Phase.generate])
@given(st.randoms(use_true_random=True))
def test_a_retracted_outlier_leaves_no_rounding_behind(random):
    X, y = blobs(3, 200, 2)
    good = [record(x / 100, label, str(at)) for at, (x, label) in enumerate(zip(X, y, strict=True))]
    with tempfile.TemporaryDirectory() as model:
        run(model, [*good, record(np.full(8, 60_000), 0, "outlier")], random)
        run(model, [LabelledImage(id="outlier", correction=True)], random)
        assert_holds(model, good)


def test_a_chunk_that_a_runner_loses_fails_the_job(model, folder, monkeypatch):
    store = Store(model)
    open_or_create(store, EXTERNAL, None)
    monkeypatch.setattr("srda.stream.reader.STALL_SECONDS", 0)
    with Jobs(store).alone(LEARN) as job:
        feed = FileSource(open_source(folder), store)
        reader, cursor = Reader(feed, model, job, Pace(4, 4, 1), lambda _: False), Cursor()
        with pytest.raises(SrdaError, match="chunk 1 was not published"):
            for _ in range(5):
                cursor, _ = reader.step(cursor)
