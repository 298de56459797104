"""Records about images, with their pixels replaced by vectors. They travel as a table."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from operator import attrgetter
from typing import Any, NamedTuple

import pyarrow as pa

from srda.store.claims import CLAIM, Claim
from srda.store.tables import LEDGER, table_of
from srda_schemas import Change


class Upsert(NamedTuple):
    key: bytes
    id: str | None
    vector: bytes | None  # float16
    source: str | None
    metadata: str | None  # JSON
    change: str | None  # JSON
    contested: bool  # its source knows of another label for it
    claim: Claim
    box: str | None = None


_OWN = [name for name in Upsert._fields if name != "claim"]
_SAID = Claim._fields[: Claim._fields.index("chunk")]  # the ledger fills in the rest
UPSERTS = pa.schema(
    [
        *(pa.field(name, pa.string()) if name == "change" else LEDGER.field(name) for name in _OWN),
        *map(CLAIM.field, _SAID),
    ]
)
NO_UPSERTS = UPSERTS.empty_table()


def upserts_table(upserts: Sequence[Upsert]) -> pa.Table:
    own = attrgetter(*_OWN)
    return table_of([(*own(each), *each.claim[: len(_SAID)]) for each in upserts], UPSERTS)


def upserts_of(table: pa.Table, chunk: int) -> list[Upsert]:
    rows: Any = zip(*(column.to_pylist() for column in table.columns), strict=True)
    at, own, rest = Upsert._fields.index("claim"), len(_OWN), (chunk, -1, 0)
    return [Upsert._make((*row[:at], Claim._make(row[own:] + rest), *row[at:own])) for row in rows]


def change_text(change: Change | None) -> str | None:
    return json.dumps(asdict(change)) if change else None


def change_of(upsert: Upsert) -> Change | None:
    return Change(**json.loads(upsert.change)) if upsert.change else None
