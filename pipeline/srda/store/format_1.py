"""Read format 1 as format 2. Nothing is rewritten, so a migration cannot be left half done."""

from typing import Any

import numpy as np
import pyarrow as pa

from srda.store.claims import Kind, claims_array
from srda.store.edits import timed_edit

_NEVER = -1


def upgraded_manifest(fields: dict[str, Any]) -> dict[str, Any]:
    edits = [timed_edit(*event) for event in fields.pop("events")]
    # Format 1 did not erase the retracted images of a forgotten class.
    erasing = any(edit.action == "forget" for edit in edits)
    return fields | {"format": 2, "edits": edits, "erasing": erasing}


def upgraded_segment(table: pa.Table) -> pa.Table:
    """Format 1 kept an id's newest plain label, correction and image. Each becomes a claim."""
    count = table.num_rows
    plain, fix, image = (
        table[f"{name}_time"].fill_null(_NEVER).to_numpy() for name in ("plain", "fix", "image")
    )
    relabelled, has_image = (
        table["fix"].is_valid().to_numpy(),
        table["digest"].is_valid().to_numpy(),
    )
    together = has_image & (image == plain) & ~relabelled
    # A tombstone for the plain label alone did not reach an image that was corrected after it.
    plain_time = np.where(relabelled, np.maximum(plain, fix), plain)
    picture = {"digest": table["digest"], "row": table["vector_row"]}
    kinds: list[tuple[Any, Any, dict[str, Any]]] = [
        (together, plain, {"kind": Kind.PLAIN, "label": table["plain"], **picture}),
        (has_image & ~together, image, {"kind": Kind.IMAGE, "label": None, **picture}),
        ((plain != _NEVER) & ~together, plain_time, {"kind": Kind.PLAIN, "label": table["plain"]}),
        (fix != _NEVER, fix, {"kind": Kind.CORRECTED, "label": table["fix"]}),
    ]
    claims = pa.concat_arrays(
        claims_array(count, time=pa.array(time), **columns).filter(pa.array(present))
        for present, time, columns in kinds
    )
    owners = np.concatenate([np.flatnonzero(present) for present, _, _ in kinds])
    ends = np.r_[0, np.bincount(owners, minlength=count).cumsum()].astype(np.int32)
    lists = pa.ListArray.from_arrays(
        ends,
        claims.take(np.argsort(owners, kind="stable")),
        mask=table["plain_time"].is_null().combine_chunks(),
    )
    return table.append_column("claims", lists)
