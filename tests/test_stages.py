"""The ledger, class and merge DoFns, under the worst delivery that a runner may give them."""

import tempfile
from collections import defaultdict
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from srda.backbone.embedder import Embedder
from srda.beam.stages import ClassFn, LedgerFn, MergeFn
from srda.learning.embedding import embed_chunk
from srda.learning.file_feed import FileFeed
from srda.learning.messages import Chunk, Item, Position, Stamp
from srda.learning.reader import Cursor, Pace, Reader
from srda.learning.writer import Bag, Value
from srda.store.create import open_or_create
from srda.store.jobs import LEARN, Jobs
from srda.store.manifest import new_id
from srda.store.store import Store
from srda_producers.sources import open_source
from srda_schemas import LabelledImage, SrdaError
from tests.support import EXTERNAL, assert_holds, blobs, record

STAGES = [
    (LedgerFn, [Value, Bag, Bag]),
    (ClassFn, [Value, Value, Bag, Bag]),
    (MergeFn, [Value, Bag]),
]
LABELS = ["a", "b", "c", "d"]


def run(model, stream, random, crash=False):
    """Deliver in any order, some twice, to any of several DoFns, which are often fresh."""
    manifest, spec = open_or_create(Store(model), EXTERNAL, None)
    embedder, run, flying, at = Embedder(spec, 1), new_id(), [], 0
    while at < len(stream):
        items = [Item(each) for each in stream[at : at + random.randint(1, 25)]]
        at += len(items)
        position = Position({0: at}, {0: len(stream)})
        stamp = Stamp(run, manifest.version, manifest.chunk + len(flying) + 1, len(items), position)
        flying.append((0, ("", embed_chunk(Chunk(stamp, items), embedder, None))))
    states, instances = defaultdict(dict), {}
    while flying and not (crash and random.random() < 0.02):
        stage, element = flying.pop(random.randrange(len(flying)))
        if random.random() < 0.15:
            flying.append((stage, element))
        kind, cells = STAGES[stage]
        worker = (stage, random.randrange(2))
        if worker not in instances or random.random() < 0.2:
            instances[worker] = kind(model)
            instances[worker].setup()
        state = states[stage].setdefault(element[0], [cell() for cell in cells])
        outputs = instances[worker].process(deepcopy(element), *state)
        flying += ((stage + 1, deepcopy(each)) for each in outputs or ())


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
    images, plain, fixes, names = {}, {}, {}, {label: label for label in LABELS}
    for each in sorted(stream, key=lambda each: each.timestamp):
        if each.rename_to:
            joined = {names[each.label], names[each.rename_to]}
            names = {k: each.rename_to if name in joined else name for k, name in names.items()}
        elif each.forget:
            for id in [id for id, label in fixes.items() if names.get(label) == names[each.label]]:
                del fixes[id]
                plain.pop(id, None)
            plain = {id: k for id, k in plain.items() if names[k] != names[each.label]}
        elif each.correction:
            fixes[each.id] = each.label
        else:
            images[each.id], plain[each.id] = each, each.label
    labels = plain | fixes
    return [replace(each, label=names[labels[id]]) for id, each in images.items() if labels.get(id)]


@settings(max_examples=25)
@given(st.randoms(use_true_random=True), st.sampled_from([(), ("rename",), ("rename", "forget")]))
def test_only_which_records_arrived_matters(random, events):
    stream = history(random, events)
    replayed = stream + random.sample(stream, 40)
    random.shuffle(replayed)
    with tempfile.TemporaryDirectory() as model:
        run(model, replayed, random)
        assert_holds(model, outcome(stream))


@settings(max_examples=10)
@given(st.randoms(use_true_random=True))
def test_a_crash_at_any_point_and_a_replay_give_the_same_model(random):
    stream = history(random, ("rename", "forget"))
    with tempfile.TemporaryDirectory() as model:
        for crash in (True, True, False, False):
            run(model, stream, random, crash)
        assert_holds(model, outcome(stream))


@settings(max_examples=5)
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
    monkeypatch.setattr("srda.learning.reader.STALL_SECONDS", 0)
    with Jobs(store).alone(LEARN) as job:
        feed = FileFeed(open_source(folder), store)
        reader, cursor = Reader(feed, model, job, Pace(4, 4, 1)), Cursor()
        with pytest.raises(SrdaError, match="chunk 1 was not published"):
            for _ in range(5):
                cursor, _ = reader.step(cursor)
