"""Records about images, with their pixels replaced by vectors. They travel as a table."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from srda.learning.standing import Standing
from srda.store.tables import LEDGER, table_of

# The ledger's columns, less those that only the ledger can fill.
_FIELDS = ("key", "id", "vector", "source", "metadata", *Standing._fields[:-1])
CLAIMS = pa.schema(map(LEDGER.field, _FIELDS))
NO_CLAIMS = CLAIMS.empty_table()


class Claim(NamedTuple):
    key: bytes
    id: str | None
    vector: bytes | None  # float16
    source: str | None
    metadata: str | None  # JSON
    standing: Standing


def claims_table(rows: Sequence[tuple[Any, ...]]) -> pa.Table:
    """Each row is a claim's fields, with its standing spread out."""
    return table_of(rows, CLAIMS)


def claims_of(table: pa.Table) -> list[Claim]:
    rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
    return [Claim._make((*row[:5], Standing(*row[5:]))) for row in rows]


def learned_rows(claims: pa.Table, start: int) -> pa.Table:
    """The ledger rows, numbered from `start`, that learn these claims just as they are."""
    count = claims.num_rows
    columns = {name: claims[name] for name in _FIELDS} | {
        "sign": np.ones(count, np.int8),
        "label": claims["plain"],
        "time": claims["image_time"],
        "dead_letter": pa.nulls(count, pa.binary()),
        "vector_row": np.arange(start, start + count),
    }
    return pa.table(columns, schema=LEDGER)
