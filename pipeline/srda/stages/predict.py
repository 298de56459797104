"""The stages that answer a topic of requests."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from srda.inference.classifier import Classifier
from srda.stages.protocols import ONE_KEY, Bag, Keyed, Metrics, refill
from srda.store.store import Store
from srda.stream.chunks import Chunk, Item, Stamp, advanced, take_in_order
from srda.stream.sink import Message, Sink, message_of
from srda_schemas import BadRecord, DeadLetter, Prediction


class Predict:
    def __init__(
        self,
        classifier: Callable[[], Classifier],
        predictions: Callable[[], Sink],
        rejects: Callable[[], Sink],
        top: int,
        metrics: Metrics,
        *,
        similar: int = 0,
        as_json: bool = False,
    ) -> None:
        """With `as_json`, every answer is JSON. Otherwise only where a request asks for that."""
        self._classifier, self._predictions, self._rejects = classifier(), predictions(), rejects()
        self._top, self._similar, self._as_json, self._metrics = top, similar, as_json, metrics

    def process(self, parts: Iterable[Chunk]) -> Keyed:
        records = 0
        for part in parts:
            requests = [item.record for item in part.items]
            answers = self._classifier.answer(requests, self._top, self._similar)
            predictions, rejects = self._messages(answers, part.items)
            self._predictions.deliver_messages(predictions)
            self._rejects.deliver_messages(rejects)
            self._metrics.count("requests_answered", len(predictions))
            self._metrics.count("requests_rejected", len(rejects))
            records += len(answers)
        # Before the offsets pass these requests, since a cluster's worker ends without warning.
        self._classifier.inbox_queue.flush()
        return ONE_KEY, part.stamp._replace(records=records)

    def _messages(
        self, answers: Sequence[Prediction | DeadLetter], items: Sequence[Item]
    ) -> tuple[list[Message], list[Message]]:
        predictions, rejects = [], []
        for answer, item in zip(answers, items, strict=True):
            as_json = self._as_json or item.wants_json
            if isinstance(answer, Prediction):
                try:
                    predictions.append(message_of(answer, as_json))
                    continue
                except BadRecord as error:
                    reason = f"its answer cannot be sent: {error}"
                    answer = DeadLetter(reason=reason, source=answer.source, id=answer.id)
            letter = replace(answer, origin=answer.origin or item.origin)
            rejects.append(message_of(letter, as_json))
        return predictions, rejects


class CommitOffsets:
    """An offset advances only once every request before it has been answered."""

    class State(NamedTuple):
        early: Bag  # the stamps of chunks that overtook an earlier one

    def __init__(self, model: str, role: str, metrics: Metrics) -> None:
        self._store, self._role = Store(model), role

    def process(self, stamp: Stamp, state: State) -> Iterator[Keyed]:
        old = self._store.checkpoint(self._role)
        waiting = {
            each.chunk: each for each in [*state.early.read(), stamp] if each.chunk > old.chunk
        }
        if stamps := take_in_order(waiting, old.chunk):
            if not stamps[-1].follows(old):
                raise self._store.overtaken()
            self._store.save_checkpoint(self._role, old.model_copy(update=advanced(old, stamps)))
        refill(state.early, waiting.values())
        return iter(())
