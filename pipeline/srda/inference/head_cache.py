"""Keep a head in step with a model, redoing as little as each snapshot requires."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import numpy as np

from srda.inference.calibration_cache import remembered
from srda.scoring.calibration import Calibration, calibrate
from srda.scoring.constants import FITTED
from srda.scoring.discriminant import Discriminant
from srda.scoring.head import Head
from srda.scoring.rerank import Device
from srda.scoring.rule import Rule
from srda.scoring.shared_covariance import ClassModel, SharedCovariance
from srda.stats.classes import Classes
from srda.store.follower import Follower
from srda.store.manifest import Manifest
from srda.store.store import Store
from srda_schemas import SrdaError

# How far a live head may lag, as shares of the weight, which under a half-life is mostly that of
# the newest images. Means and counts are always the newest.
SHARED_DRIFT = 0.05  # past this the pooled covariance is renewed, and classes follow by and by
MAX_SHARED_DRIFT = 0.25  # a class's factor is on a pooled covariance no older than this
MAX_CLASS_DRIFT = 0.1  # and on a scatter of its own no older than this
CALIBRATION_DRIFT = 0.25
REST_SECONDS = 1.0  # with no snapshot for this long, everything catches up
SLICE_SECONDS = 0.15  # of optional work between looks at the store
_CACHED_CLASSES = 128


class Ready(NamedTuple):
    manifest: Manifest
    head: Head
    exact: bool  # as if built from nothing


class _Built(NamedTuple):
    model: ClassModel
    shared_at: float  # the model's drift when its shared covariance was made
    drift: float  # the class's own


@contextmanager
def factoring() -> Iterator[None]:
    """A singular covariance comes of the user's settings, and is no crash."""
    try:
        yield
    except np.linalg.LinAlgError as error:
        raise SrdaError(str(error)) from error


def with_present_names(rule: Rule, manifest: Manifest) -> Rule:
    """Priors and the normal class follow the renames that were made since they were set."""
    for edit in manifest.edits[rule.edits :] if rule.edits is not None else []:
        if edit.action in ("rename", "alias") and edit.to:
            rule = rule.renamed(edit.label, edit.to)
    return rule


class HeadCache:
    """A live head is nearly exact, and ready. Any other factors a class when asked for it."""

    def __init__(
        self,
        store: Store,
        version: int | None = None,
        *,
        live: bool,
        backbone: str | None = None,
        device: Callable[[], Device | None] = lambda: None,
    ) -> None:
        self.ready: Ready | None = None
        self._store, self._version, self._live = store, version, live
        self._device, self._follower = cache(device), Follower(store)
        self._lock = threading.Lock()
        self._shared: tuple[SharedCovariance, float] | None = None
        self._built: dict[str, _Built] = {}
        self._calibrated: tuple[Calibration, float] | None = None
        self._calibrating: Future[tuple[Calibration, float]] | None = None
        self._calibrator = ThreadPoolExecutor(1, "srda-calibrate")
        self._changed_at = 0.0
        self._backbone = backbone

    def refresh(self, alpha: float | None) -> Ready:
        """If live, it returns soon, and further calls catch up."""
        with self._lock:
            settings = self._store.settings()
            rule = settings.rule
            if alpha is not None and alpha != rule.alpha:
                rule = rule.untuned(alpha)
            version = settings.serve if self._version is None else self._version
            with factoring():
                self.ready = self._store.read(lambda found: self._refresh(found, rule), version)
            return self.ready

    def _refresh(self, manifest: Manifest, rule: Rule) -> Ready:
        old, follower = self.ready, self._follower
        if self._backbone not in (None, manifest.backbone.id):
            raise SrdaError(f"{self._store.location} now holds a model of another backbone")
        if not manifest.images:
            self.ready = None
            raise self._store.untaught()
        whole_rule, rule = with_present_names(rule, manifest), rule.scoring()
        if old and old.head.rule.scoring() == rule and old.manifest.pooled == manifest.pooled:
            if old.exact and old.head.rule == whole_rule:
                return old._replace(manifest=manifest)
        else:
            self._changed_at = time.monotonic()
            self._classes = follower.advance(manifest)
        if not (self._shared and self._shared[0].rule == rule):
            self._shared = self._calibrated = self._calibrating = None
            self._built = {}
        exact = not self._live or self._calibrated is None
        resting = exact or time.monotonic() - self._changed_at > REST_SECONDS
        labels, changes, stored = list(manifest.counts), follower.drift, self._classes.moments
        # Each pass reads every class, so a cache of only some would never be hit.
        few = len(labels) <= _CACHED_CLASSES
        classes = self._classes._replace(moments=cache(stored) if few else stored)

        def drift(since: float) -> float:
            return changes - since

        if self._shared is None or drift(self._shared[1]) > (0 if resting else SHARED_DRIFT):
            self._shared = SharedCovariance(classes, rule, np.float32), changes
        shared = self._shared[0]
        model: Callable[[int], ClassModel] = cache(lambda k: shared.model(stored(k)))
        behind = False
        if self._live and rule.alpha != 0:
            behind = self._build(labels, classes, drift, resting, exact)
            model = [self._built[label].model for label in labels].__getitem__
        if exact and (self._calibrated is None or self._calibrated[1] != changes):
            state = f"{manifest.format} {manifest.history} {manifest.pooled} {rule} {FITTED}"
            found = remembered(self._store.location, state, lambda: calibrate(classes, rule))
            self._calibrated = found, changes
        calibration = self._calibration(classes, rule, drift, resting and not behind)
        discriminant = Discriminant(shared, classes.centres, model, self._device())
        prints = [follower.seen[label].prints for label in labels]
        head = Head(
            labels, classes.shares(), whole_rule, discriminant, lambda: calibration[0], prints
        )
        if self._live and head.copies:
            head.copies.tree  # noqa: B018 (built here, so that no request waits for it)
        return Ready(manifest, head, not behind and changes == self._shared[1] == calibration[1])

    def _build(
        self,
        labels: list[str],
        classes: Classes,
        drift: Callable[[float], float],
        resting: bool,
        exact: bool,
    ) -> bool:
        """Factor the classes that must be, then others while there is time. True if any wait."""
        assert self._shared
        (shared, shared_at), seen = self._shared, self._follower.seen
        self._built = built = {
            label: self._built[label] for label in labels if label in self._built
        }
        stale = []
        for k, label in enumerate(labels):
            old, own = built.get(label), seen[label]
            if old is None or old[1:] != (shared_at, own.drift):
                urgent = (
                    exact
                    or old is None
                    or own.drift - old.drift > MAX_CLASS_DRIFT
                    or drift(old.shared_at) > MAX_SHARED_DRIFT
                )
                stale.append((not urgent, old.shared_at if old else 0, k))
        deadline = time.monotonic() + SLICE_SECONDS
        for optional, since, k in sorted(stale):
            if optional and (time.monotonic() > deadline or (since == shared_at and not resting)):
                return True
            built[labels[k]] = _Built(
                shared.model(classes.moments(k)), shared_at, seen[labels[k]].drift
            )
        return False

    def _calibration(
        self,
        classes: Classes,
        rule: Rule,
        drift: Callable[[float], float],
        settled: bool,
    ) -> tuple[Calibration, float]:
        """It costs as much as all the factors, so a live head has it done on the side."""
        changes = self._follower.drift
        if self._calibrating and self._calibrating.done():
            if not self._calibrating.exception():  # its files may have been collected
                self._calibrated = self._calibrating.result()
            self._calibrating = None
        assert self._calibrated
        allowed = 0 if settled else CALIBRATION_DRIFT
        if not self._calibrating and drift(self._calibrated[1]) > allowed:
            apart = classes._replace(moments=self._classes.moments, pooled=classes.pooled.copy())
            self._calibrating = self._calibrator.submit(lambda: (calibrate(apart, rule), changes))
        return self._calibrated
