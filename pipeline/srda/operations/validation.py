"""Turn a validation source into trials: its images, and statistics that do not hold them."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from srda.backbone.embedder import Embedder
from srda.inference.classifier import batches
from srda.ledger.names import Names
from srda.operations import review
from srda.scoring.holdout import Trial, trials, untrained
from srda.stats.classes import Classes
from srda.stats.rows import Array
from srda.store.snapshot import Snapshot
from srda_producers.sources import Entry
from srda_schemas import DeadLetter, clean_label

UNSEEN = -1  # the truth of an image whose class the model lacks

log = logging.getLogger(__name__)


class Validation(NamedTuple):
    ids: list[str]
    labels: list[str]
    vectors: Array

    @classmethod
    def of(cls, entries: Sequence[Entry], embedder: Embedder) -> "Validation":
        """An image that comes twice counts once."""
        found: dict[str, tuple[str, Array]] = {}
        sources = iter(entries)
        for batch in batches(entries):
            good = []
            for request, entry in zip(batch, sources, strict=False):
                if isinstance(request, DeadLetter):
                    log.warning("rejected %s", request)
                elif not entry.label:
                    log.warning("rejected %s: it has no label", entry.source)
                else:
                    good.append((request, clean_label(entry.label)))
            vectors, failures = embedder([request for request, _ in good])
            for at, (request, label) in enumerate(good):
                if at in failures:
                    log.warning("rejected %s: %s", request.source, failures[at])
                else:
                    found[request.identity] = label, vectors[at]
        vectors = np.array([vector for _, vector in found.values()], np.float32)
        labels = [label for label, _ in found.values()]
        return cls(list(found), labels, vectors.reshape(len(found), embedder.spec.width))

    def trials(self, snapshot: Snapshot, classes: Classes) -> list[Trial]:
        """Images that the model has learned are held out, with their look-alikes, to be scored."""
        numbers = {label: k for k, label in enumerate(snapshot.manifest.counts)}
        names = Names(snapshot.manifest.edits)
        truth = np.array([numbers.get(names.name(each), UNSEEN) for each in self.labels], np.intp)
        fresh, found = np.ones(len(truth), bool), []
        if snapshot.manifest.segments:
            table, given = review.learned(snapshot), {id: at for at, id in enumerate(self.ids)}
            # For each learned image, its place among the given ones.
            place = np.array([given.get(id, -1) for id in table["id"].to_pylist()], np.intp)
            fresh[place[place >= 0]] = False
            if not fresh.all():
                rows, where = review.by_class(snapshot, table)
                wanted = {k: (place[where[k]] >= 0) & untrained(classes, rows[k]) for k in rows}
                for trial in trials(classes, rows, wanted):
                    at = place[np.concatenate([where[k][own] for k, own in trial.places.items()])]
                    found.append(Trial(trial.classes, self.vectors[at], truth[at]))
        return found + [Trial(classes, self.vectors[fresh], truth[fresh])] * bool(fresh.any())
