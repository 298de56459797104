"""Any sequence of edits, by any route and under any clocks, leaves what the user meant.

SRDA_EXAMPLES=N runs that many sequences from a fresh seed, in place of the few fixed ones.
"""

import os
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from srda import Classifier, Model
from srda.inference.head_cache import HeadCache
from srda.ledger.names import Unknown
from srda.operations import maintenance, review
from srda.operations.check import check
from srda.operations.merge import merge
from srda.stats.welford import symmetric
from srda.store.snapshot import Snapshot
from srda_schemas import LabelledImage, SrdaError, records
from tests.delivery import MemoryTopic, deliver
from tests.support import EXTERNAL, assert_close, blobs, record

NAMES = ["a", "b", "c"]
VECTORS = blobs(0, 400)[0].astype(np.float16).astype(float)
QUERIES = blobs(1, 6)[0]
SECOND = 10**6
names, skews = st.sampled_from(NAMES), st.sampled_from([-30, 0, 30])
ids, routes = st.sampled_from("012345"), st.sampled_from(["direct", "queued", "queued", "sender"])


@dataclass
class Image:
    vector: int | None = None  # None once it is erased
    time: int = 0
    label: str | None = None  # for a retracted image, its last class
    sent_as: str | None = None  # its last plain label
    taught_as: str | None = None
    corrected: bool = False
    retracted: bool = False


@dataclass
class Meant:
    """The model as its user thinks of it: each thing happens in turn."""

    images: dict[str, Image] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)

    def held(self):
        return {k: v for k, v in self.images.items() if v.vector is not None and not v.retracted}

    def classes(self):
        return Counter(image.label for image in self.held().values())

    def learn(self, id, vector, label, time, *, taught):
        image = self.images.setdefault(id, Image())
        if image.vector != vector:
            image.vector, image.time = vector, time
        name = self.aliases.get(label, label)
        if taught:
            image.label, image.taught_as = name, label
            image.corrected = image.retracted = False
        elif label != image.sent_as:
            image.sent_as = label
            if label != image.taught_as:
                image.taught_as = None
                if not image.corrected or image.label is None:
                    image.label = name

    def correct(self, id, label):
        image = self.images[id]
        image.corrected, image.retracted = True, label is None
        image.label = self.aliases.get(label, label) or image.label

    def rename(self, label, to, alias):
        """Each of these gives False if it must be refused."""
        if label not in self.classes() or to == label or self.aliases.get(to, label) != label:
            return False
        for image in self.images.values():
            image.label = to if image.label == label else image.label
        self.aliases = {k: to if v == label else v for k, v in self.aliases.items() if k != to}
        self.aliases |= {label: to} if alias else {}
        return True

    def forget(self, label):
        doomed = [k for k, v in self.images.items() if v.label == label and v.vector is not None]
        for id in doomed:
            retracted = self.images[id].retracted
            self.images[id] = Image(corrected=retracted, retracted=retracted)
        return bool(doomed)

    def unalias(self, label):
        return self.aliases.pop(label, None) is not None


class Edits(RuleBasedStateMachine):
    @initialize(half_life=st.sampled_from([None, 20]), seed=st.integers(0, 2**32))
    def start(self, half_life, seed):
        self.stack, self.topic, self.random = ExitStack(), MemoryTopic(), Random(seed)
        self.folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
        for name, value in [
            ("srda_producers.sender.Sender", lambda *_, **__: self.topic),
            ("srda.inference.head_cache.remembered", lambda model, state, calibrate: calibrate()),
            ("srda.inference.head_cache.REST_SECONDS", -1),
            ("os.fsync", lambda _: None),
        ]:
            self.stack.enter_context(patch(name, value))
        self.half_life, self.time = half_life, records.now() - 3600 * SECOND
        self.meant, self.applied, self.pins = Meant(), Meant(), {}
        self.latest, self.vectors = Counter(), iter(self.random.sample(range(400), 400))
        self.queue, self.sent, self.checked = [], {}, None
        self.restart()
        self.reader = Classifier(self.direct.store.location)
        self.live = HeadCache(self.direct.store, live=True)

    def teardown(self):
        try:
            if hasattr(self, "live"):
                self.catch_up(crash=False)
                self.holds_what_was_meant()
                assert not check(self.direct.store.location)
        finally:
            if hasattr(self, "stack"):
                self.stack.close()

    @contextmanager
    def clock(self, skew, after=0):
        """A client whose clock is off by `skew` seconds."""
        self.time += SECOND
        shown = max(self.time + skew * SECOND, after + 1000)
        fake = SimpleNamespace(time_ns=lambda: shown * 1000)
        with patch.object(records, "time", fake), patch.object(records, "_last_time", 0):
            yield shown

    def client(self, route):
        if route == "direct":
            self.catch_up(crash=False)
        return {"direct": self.direct, "queued": self.queued, "sender": self.topic}[route]

    def done(self, route):
        if route == "direct":
            self.applied = deepcopy(self.meant)

    @rule()
    def restart(self):
        self.direct = Model(self.folder / "model", backbone=EXTERNAL, half_life=self.half_life)
        if not self.queue:  # it knows its own queued edits
            self.queued = Model(self.folder / "model", topic="kafka://memory:1/memory")

    @rule(id=ids, label=names, route=routes, skew=skews, taught=st.booleans(), new=st.booleans())
    def learn(self, id, label, route, skew, taught, new):
        client, taught = self.client(route), taught and route != "sender"
        old = self.meant.images.get(id, Image())
        vector = self.sent[id][0] if id in self.sent and not new else next(self.vectors)
        # Plain labels, and images under one id, go by their timestamps, so those must be in order.
        by_position = old.vector == vector if taught else old == Image()
        with self.clock(skew, 0 if by_position else self.latest[id]) as now:
            each = record(VECTORS[vector], label, id)
        receipt = None
        if route == "sender":
            client.send_record(each)
        else:
            receipt = client.editor.decide([each]) if taught else client.submit([each])
        before = deepcopy(self.meant.held().get(id))
        self.meant.learn(id, vector, label, now, taught=taught)
        self.sent[id], self.latest[id] = (vector, label), max(self.latest[id] + 10, now)
        if route == "direct":
            (outcome,), after = receipt.outcomes, self.meant.held().get(id)
            assert outcome.label == (after and after.label)
            if after and (not before or before.label != after.label):
                wanted = ("moved", before.label) if before else ("learned", None)
                assert (outcome.status, outcome.previous) == wanted
            elif after and before.vector == vector:
                assert outcome.status in ("known", "overruled")
        self.done(route)

    @precondition(lambda self: self.sent)
    @rule(route=routes, skew=skews)
    def learn_everything_again(self, route, skew):
        for id, (_, label) in list(self.sent.items()):
            self.learn(id, label, route, skew, taught=False, new=False)

    @rule(id=ids, label=st.none() | names, route=routes, skew=skews)
    def relabel_or_retract(self, id, label, route, skew):
        client, known = self.client(route), self.meant.images.get(id, Image()).vector is not None
        if not known and route == "sender":
            return  # in a stream, that waits for the image
        with (
            self.clock(skew) as now,
            pytest.raises(Unknown) if not known and route == "direct" else ExitStack(),
        ):
            if route == "sender":
                client.correct(id, label)
            else:
                client.editor.decide([LabelledImage(id=id, label=label, correction=True)])
        if known:
            self.meant.correct(id, label)
        self.latest[id] = max(self.latest[id] + 10, now)
        self.done(route)

    @rule(label=names, to=names, alias=st.booleans(), route=routes, skew=skews)
    def rename_alias_or_fold(self, label, to, alias, route, skew):
        self.edit(route, skew, "rename", label, to, alias=alias)

    @rule(label=names, route=routes, skew=skews)
    def forget(self, label, route, skew):
        self.edit(route, skew, "forget", label)

    @precondition(lambda self: self.meant.aliases)
    @rule(label=names, route=routes, skew=skews)
    def unalias(self, label, route, skew):
        self.edit(route, skew, "unalias", label)

    def edit(self, route, skew, action, *labels, **options):
        """A model edits what it has seen, so it catches up first if that would be too little."""
        own = {label for route, _, _, labels in self.queue if route == "queued" for label in labels}
        unseen = {*labels[1:]} & self.meant.classes().keys() - self.applied.classes().keys() - own
        if route == "queued" and (
            unseen or any(r == "sender" or not ok for r, _, ok, _ in self.queue)
        ):
            self.catch_up(crash=False)
        client = self.client(route)
        allowed = getattr(self.meant, action)(*labels, **options)
        try:
            with self.clock(skew):
                change = getattr(client, action)(*labels, **options)
        except SrdaError:
            assert not allowed
        else:
            assert allowed or route != "direct"
            if route != "direct":
                self.queue.append((route, change, allowed, labels))
        self.done(route)

    @rule(label=names, to=names, skew=skews)
    def forget_a_class_that_another_user_has_just_folded(self, label, to, skew):
        self.catch_up(crash=False)
        if {label, to} <= self.meant.classes().keys() and label != to:
            self.edit("sender", skew, "rename", label, to, alias=False)
            doomed = self.random.choice([label, to])
            self.queue.append(("queued", self.queued.forget(doomed), False, [doomed]))

    @rule(crash=st.booleans())
    def catch_up(self, crash):
        model = self.direct.store.location
        for crashing in [True] * crash + [False]:
            if reads := list(self.topic.reads(model, self.random)):
                deliver(model, reads, self.random, crashing)
        for _, change, allowed, _ in self.queue:
            assert self.direct.follow(change, 0).status == ("applied" if allowed else "refused")
        self.queue, self.applied = [], deepcopy(self.meant)

    @rule(label=names, to=names, forgotten=names)
    def merge_another_model(self, label, to, forgotten):
        self.catch_up(crash=False)
        other = Model(
            tempfile.mkdtemp(dir=self.folder), backbone=EXTERNAL, half_life=self.half_life
        )
        theirs = Meant()
        for name in NAMES:
            with self.clock(0) as now:
                vector = next(self.vectors)
                other.submit([record(VECTORS[vector], name, f"merged-{vector}")])
                theirs.learn(f"merged-{vector}", vector, name, now, taught=False)
        if theirs.rename(label, to, alias=False):
            other.rename(label, to)
        if theirs.forget(forgotten):
            other.forget(forgotten)
        merge([other.store.location], self.direct.store.location)
        for id, image in theirs.held().items():
            self.meant.learn(id, image.vector, image.label, image.time, taught=False)
        self.done("direct")

    @rule()
    def pin(self):
        version = maintenance.pin(self.direct.store.location, serve=False)
        self.pins[version] = deepcopy(self.applied)

    @precondition(lambda self: self.pins)
    @rule()
    def roll_back(self):
        self.catch_up(crash=False)
        version = self.random.choice(list(self.pins))
        maintenance.rollback(self.direct.store.location, version)
        self.meant = deepcopy(self.pins[version])
        self.done("direct")

    @invariant()
    def holds_what_was_meant(self):
        store, held = self.direct.store, self.applied.held()
        manifest = store.manifest()
        assert manifest.counts == self.applied.classes()
        assert self.direct.aliases == self.applied.aliases
        if manifest.version != self.checked:
            self.checked = manifest.version
            self.forgotten_images_are_erased(Snapshot(store, manifest))
            if held:
                self.statistics_match(Snapshot(store, manifest), held)
                self.old_readers_answer_as_a_fresh_one()

    def forgotten_images_are_erased(self, snapshot):
        stored = {id for _, table in snapshot.ledger() for id in table["id"].to_pylist()}
        assert not stored & {id for id, v in self.applied.images.items() if v.vector is None}

    def statistics_match(self, snapshot, held):
        listed = {each.id: each.label for each in review.images(snapshot)}
        assert listed == {id: image.label for id, image in held.items()}
        newest, pooled, total = max(image.time for image in held.values()), 0, 0
        for label in snapshot.manifest.counts:
            own = [image for image in held.values() if image.label == label]
            rows, ages = VECTORS[[v.vector for v in own]], np.array([newest - v.time for v in own])
            weights = 0.5 ** (ages / SECOND / (self.half_life or np.inf))
            mean = np.average(rows, axis=0, weights=weights)
            scatter = (rows - mean).T * weights @ (rows - mean)
            moments = snapshot.moments(label)
            assert_close(moments.centre.mean, mean)
            assert_close(
                symmetric(moments.lower()) / moments.centre.weight, scatter / weights.sum()
            )
            pooled, total = pooled + scatter, total + weights.sum()
        assert_close(symmetric(snapshot.classes().covariance()), pooled / total)

    def old_readers_answer_as_a_fresh_one(self):
        fresh, deadline = Classifier(self.direct.store.location).ready().head, time.monotonic() + 30
        while not self.live.refresh(None).exact:
            assert time.monotonic() < deadline
        for head in (self.reader.ready().head, self.live.ready.head):
            assert head.labels == fresh.labels
            found, wanted = head.verdicts(QUERIES), fresh.verdicts(QUERIES)
            assert np.allclose(found.probabilities, wanted.probabilities, atol=1e-3)


TestEdits = pytest.mark.timeout(0 if "SRDA_EXAMPLES" in os.environ else 300)(Edits.TestCase)
TestEdits.settings = settings(
    max_examples=int(os.environ.get("SRDA_EXAMPLES", 20)),
    derandomize="SRDA_EXAMPLES" not in os.environ,
    stateful_step_count=50,
    phases=[Phase.generate],  # shrinking a sequence of these takes many minutes
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
)
