"""From a head's verdicts to the records that users get."""

from collections.abc import Sequence

import numpy as np

from srda.inference.head_cache import Ready
from srda.scoring.head import Verdicts
from srda_schemas import Candidate, DeadLetter, ImageRequest, Prediction


def answers_of(
    requests: Sequence[ImageRequest],
    failures: dict[int, str],
    ready: Ready,
    verdicts: Verdicts,
    top: int,
) -> list[Prediction | DeadLetter]:
    """`failures` says by position why a request has no embedding."""
    labels, probabilities = ready.head.labels, verdicts.probabilities
    top = min(top, len(labels))
    likeliest = np.argpartition(-probabilities, top - 1, axis=1)[:, :top].tolist()

    def prediction(at: int, request: ImageRequest) -> Prediction:
        best = [Candidate(labels[k], float(probabilities[at, k])) for k in likeliest[at]]
        best.sort(key=lambda candidate: (-candidate.probability, candidate.label))
        return Prediction(
            id=request.identity,
            label=best[0].label,
            probability=best[0].probability,
            top=best,
            unknown=bool(verdicts.unknown[at]),
            novelty=float(verdicts.novelty[at]),
            accepted=None if verdicts.accepted is None else bool(verdicts.accepted[at]),
            alarm=None if verdicts.alarm is None else bool(verdicts.alarm[at]),
            version=ready.manifest.version,
            source=request.source,
            metadata=request.metadata,
            box=request.box,
        )

    return [
        rejection(request, failures.get(at)) or prediction(at, request)
        for at, request in enumerate(requests)
    ]


def rejection(request: ImageRequest, failure: str | None) -> DeadLetter | None:
    """None if the request has an embedding to answer from."""
    if failure is None and request.content is not None:
        return None
    reason = failure or "it holds no image or embedding"
    return DeadLetter(reason=reason, source=request.source, id=request.identity)
