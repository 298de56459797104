"""Make a snapshot whole again without some of its files."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from srda.ledger.image_state import ImageState, decide
from srda.operations import review
from srda.stages.ledger import Ledger
from srda.stages.partitioner import flush_groups, mass_of
from srda.stats.classes import pool
from srda.stats.moments import Moments
from srda.store.manifest import NO_WEIGHT, ClassLine, Manifest, Pack, Segment
from srda.store.packs import read_pack, write_packs
from srda.store.snapshot import Snapshot, segment_of
from srda.store.statistics import moments_bytes, scatter_bytes
from srda.store.store import Damaged, Missing, Store
from srda.store.tables import LEDGER, Row, by_class, table_from, table_of


def rebuilt(
    store: Store, old: Manifest, bad: Collection[str], others: Sequence[Manifest], version: int
) -> tuple[Manifest, Counter[str]]:
    """The manifest for that version, with its files staged, and each class's change in images.

    Statistics are summed again from the ledger. Ledger rows are taken from `others`, older
    snapshots, where those have them, and otherwise their images leave the statistics too.
    """
    manifest = (
        old.model_copy(update={"blanking": None, "erasing": True}) if old.blanking in bad else old
    )
    classes = {label: line for label, line in old.classes.items() if line.file not in bad}
    if any(segment.file in bad for segment in old.segments):
        manifest, classes = _without_segments(store, manifest, bad, others, version), {}
    # An export has no ledger, and loses the class.
    if (unsound := classes != old.classes) and manifest.segments:
        snapshot = Snapshot(store, manifest)
        labels = (each for rows in review.held_rows(snapshot) for each in rows["label"].to_pylist())
        lost = Counter(label for label in labels if label not in classes)
        for group in flush_groups(lost, snapshot.width):
            classes |= _classes(snapshot, set(group), version)
    manifest = manifest.model_copy(
        update={"classes": classes, "packs": _salvaged(store, old.packs, bad, version)}
    )
    if unsound or old.pooled in bad:
        snapshot = Snapshot(store, manifest)
        pooled = scatter_bytes(pool(map(snapshot.moments, manifest.counts), snapshot.width))
        manifest = manifest.model_copy(update={"pooled": store.staged(version, "pooled", pooled)})
    change = Counter(manifest.counts)
    change.subtract(old.counts)
    return manifest, change


def _salvaged(store: Store, packs: list[Pack], bad: Collection[str], version: int) -> list[Pack]:
    """The sound packs, and the sound pictures of the others, which need a sound index."""
    found = [pack for pack in packs if pack.file not in bad]
    for pack in packs:
        if pack.file in bad:
            with suppress(Missing, Damaged):
                found += write_packs(store, read_pack(store, pack, salvage=True), version=version)
    return found


def _classes(snapshot: Snapshot, labels: set[str], version: int) -> dict[str, ClassLine]:
    """Their lines, with their files summed from the ledger and staged."""
    manifest, width = snapshot.manifest, snapshot.width
    moments: dict[str, Moments] = defaultdict(lambda: Moments.empty(width))
    masses: dict[str, float] = defaultdict(lambda: NO_WEIGHT)
    for table in review.held_rows(snapshot):
        for label, _, rows, _ in by_class(table, width, manifest.half_life):
            if label in labels:
                moments[label].update(rows)
                masses[label] = mass_of(rows, masses[label])
    lines = {}
    for label, each in moments.items():
        file, mass = snapshot.store.staged(version, "class", moments_bytes(each)), masses[label]
        lines[label] = ClassLine(each.centre.size, manifest.chunk, file, 0, 0, mass, mass)
    return lines


def _without_segments(
    store: Store, old: Manifest, bad: Collection[str], others: Sequence[Manifest], version: int
) -> Manifest:
    """Blank the lost rows, and add rows that bring the rest into agreement with one another."""

    def staged(table: pa.Table, start: int) -> Segment:
        segment, data = segment_of(table, start, version)
        store.stage({segment.file: data})
        return segment

    # An erasure or a rollback since would make an older snapshot's rows wrong.
    alike = [each for each in others if (each.history, each.edits) == (old.history, old.edits)]
    spares = {each for other in alike if not other.erasing for each in other.segments}
    segments, lost = [], np.zeros(old.ledger_rows, bool)
    for segment in old.segments:
        if segment.file in bad:
            parts, at = [], segment.start
            for spare in sorted(spares, key=lambda each: (each.start, -each.rows)):
                if spare.file not in bad and spare.start == at and spare.end <= segment.end:
                    parts.append(table_from(store.file(spare.file)))
                    at = spare.end
            lost[at : segment.end] = True
            parts.append(pa.table([pa.nulls(segment.end - at, f.type) for f in LEDGER], LEDGER))
            segment = staged(pa.concat_tables(parts), segment.start)
        segments.append(segment)
    manifest = old.model_copy(update={"segments": segments})
    if rows := _reconciling(Snapshot(store, manifest), lost):
        segments = [*segments, staged(table_of(rows), manifest.ledger_rows)]
    # The lost rows' pictures must go too, since a forget could no longer find them.
    return manifest.model_copy(update={"segments": segments, "sweeping": bool(old.packs)})


def _reconciling(snapshot: Snapshot, lost: np.ndarray) -> list[Row]:
    """Rows after which each id's last signed row is the one that its state calls for."""
    ledger, signed = Ledger(snapshot.store, snapshot.manifest), {}
    for start, table in snapshot.ledger():
        columns = (table[name].to_pylist() for name in ("key", "sign", "label"))
        for number, (key, sign, label) in enumerate(zip(*columns, strict=True), start):
            if sign:
                signed[key] = (number, label) if sign > 0 else None
    wrong: dict[bytes, ImageState] = {}
    for key, state in ledger.index.having(None):
        claims = [
            c._replace(digest=None, row=-1) if c.row >= 0 and lost[c.row] else c
            for c in state.claims
        ]
        verdict = decide(claims, ledger.names)
        held = (
            (verdict.first_image.row, verdict.label)
            if verdict.label and verdict.first_image
            else None
        )
        if held != signed.get(key) or claims != list(state.claims):
            wrong[key] = ImageState.of(claims, state.contested)

    verdicts = {key: decide(state.claims, ledger.names) for key, state in wrong.items()}
    numbers = {each.first_image.row for each in verdicts.values() if each.first_image}
    numbers |= {held[0] for key in wrong if (held := signed.get(key))}
    found = ledger.log.take(numbers).drop_columns(["claims", "contested"]).to_pylist()
    stored = dict(zip(sorted(numbers), (Row(**fields) for fields in found), strict=True))
    rows: list[Row] = []
    for key, state in wrong.items():
        claims = list(state.claims)
        if held := signed.get(key):
            rows.append(stored[held[0]]._replace(sign=-1))
        row, (label, _, image, *_) = Row(key), verdicts[key]
        if image:
            row = stored[image.row]._replace(sign=int(bool(label)), label=label, time=image.time)
            number = snapshot.manifest.ledger_rows + len(rows)
            claims = [c._replace(row=number) if c.digest == image.digest else c for c in claims]
        rows.append(row._replace(claims=claims, contested=state.contested))
    return rows
