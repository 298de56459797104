"""Teach a person's files, where one that is bad or known should not hold up the rest."""

from dataclasses import replace

from srda.ledger.outcomes import Outcome
from srda.ledger.receipts import Receipt
from srda.model import Model
from srda_schemas import BadRecord, LabelledImage


def teach(model: Model, records: list[LabelledImage], *, partial: bool, move: bool) -> Receipt:
    """With `partial` only bad images are refused. Without `move` no other class loses one."""
    withheld = {} if move else _in_other_classes(model, records)
    try:
        return _decide(model, records, withheld)
    except BadRecord:
        # Most uploads have no bad file, so the others are decoded twice only when one has.
        failures = model.embedder(records)[1] if partial else {}
        if not failures:
            raise
    withheld |= {at: Outcome("refused", reason=reason) for at, reason in failures.items()}
    return _decide(model, records, withheld)


def _in_other_classes(model: Model, records: list[LabelledImage]) -> dict[int, Outcome]:
    ids, aliases = [record.identity for record in records], model.aliases
    held, found = model.gallery.find(ids), {}
    for at, (id, record) in enumerate(zip(ids, records, strict=True)):
        if id in held and held[id].label != aliases.get(record.label or "", record.label):
            reason = f"it is in {held[id].label!r} already"
            found[at] = Outcome("overruled", held[id].label, reason=reason, id=id)
    return found


def _decide(model: Model, records: list[LabelledImage], withheld: dict[int, Outcome]) -> Receipt:
    rest = [record for at, record in enumerate(records) if at not in withheld]
    receipt = model.editor.decide(rest) if rest else Receipt()
    decided = iter(receipt.outcomes)
    outcomes = [withheld.get(at) or next(decided) for at in range(len(records))]
    return replace(receipt, outcomes=outcomes)
