"""Join models image by image, each image under the label that its own model's edits gave it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from srda.backbone.names import require_same
from srda.hosts.inline import Writer
from srda.ledger.image_state import Verdict, decide
from srda.ledger.names import Names
from srda.ledger.outcomes import Outcome
from srda.ledger.upserts import Upsert, upserts_table
from srda.operations.maintenance import copied_rule
from srda.stages.ledger import Ledger
from srda.stages.messages import EmbeddedChunk
from srda.store.backbone_files import copy_backbone_files
from srda.store.claims import Claim, Kind, Via
from srda.store.manifest import Manifest
from srda.store.packs import Pictures, write_packs
from srda.store.snapshot import Snapshot
from srda.store.store import Location, Store
from srda_schemas import SrdaError, now


def merge(sources: Sequence[Location], model: Location) -> tuple[Manifest, Counter[str]]:
    """The model is made if need be, and then has the first source's rule.

    A source's renames and forgets reach only its own images.
    Gives the new snapshot, and how many of the sources' images had each outcome.
    """
    store = Store(model)
    others = [other for other in map(Store, sources) if other.location != store.location]
    snapshots = [Snapshot(other, other.manifest()) for other in others]
    first = (origin := store if store.versions() else Store(sources[0])).manifest()
    for snapshot in snapshots:
        snapshot.require_ledger()
        require_same(first.backbone, snapshot.manifest.backbone)
        if snapshot.manifest.half_life != first.half_life:
            raise SrdaError(f"{snapshot.store.location} has another half-life, so it cannot join")
    if not store.versions():
        fields = first.model_dump(include={"backbone", "half_life"})
        fields |= copy_backbone_files(origin, first, store)
        keeps = any(snapshot.manifest.pictures for snapshot in snapshots)
        store.change_settings(lambda _: {"rule": copied_rule(origin, first)})
        store.commit(Manifest(**fields, time=now(), pictures=keeps), {})
    writer, tally, own = Writer(store), Counter[str](), Pictures(store)
    with writer.turn():
        for snapshot in snapshots:
            theirs = Pictures(snapshot.store)
            if (manifest := store.manifest()).pictures:
                own.follow(manifest)
                theirs.follow(snapshot.manifest)
            for upserts in _upserts(snapshot):
                stamp = writer.next_stamp(len(upserts), more=1)
                digests = upserts["digest"].drop_null()
                lacking = theirs.read(digests.filter(~own.has(digests)))
                packs = write_packs(store, lacking, chunk=stamp.chunk)
                outcomes = writer.write(EmbeddedChunk(stamp, upserts, packs=packs))
                tally.update(_statuses(upserts, outcomes))
        # With no more to come, classes are flushed.
        writer.write(EmbeddedChunk(writer.next_stamp()))
    return store.manifest(), tally


def _statuses(upserts: pa.Table, outcomes: dict[int, Outcome]) -> Iterable[str]:
    """One for each image, though it may come as several claims: the first that changed it."""
    found: dict[bytes, str] = {}
    for number, key in enumerate(upserts["key"].to_pylist()):
        if found.get(key, "known") in ("known", "overruled"):
            found[key] = outcomes[number].status if number in outcomes else "learned"
    return found.values()


def _upserts(snapshot: Snapshot) -> Iterator[pa.Table]:
    """What the model has concluded about every id, a segment at a time."""
    ledger = Ledger(snapshot.store, snapshot.manifest)
    for start, table in snapshot.ledger():
        rows = table.select(["key", "id", "vector", "source", "metadata", "box"]).to_pylist()
        states = ledger.index.get(list({row["key"] for row in rows if row["key"]}))
        upserts: list[Upsert] = []
        for number, row in enumerate(rows, start):
            if state := states.get(row["key"]):
                verdict = decide(state.claims, ledger.names)
                # A correction that still waits for its image has no row of its own.
                if not verdict.first_image or verdict.first_image.row == number:
                    claims = _settled_claims(verdict, ledger.names)
                    fields = row | {"change": None, "contested": state.contested}
                    upserts += (Upsert(**fields, claim=claim) for claim in claims)
        if upserts:
            yield upserts_table(upserts)


def _settled_claims(verdict: Verdict, names: Names) -> list[Claim]:
    """Claims that give this verdict in a model with no edits, and that compete there by time."""
    image, labelling, claims = verdict.first_image, verdict.labelling, []
    if verdict.stub and not image:
        return []
    for claim in (labelling.ordinary, labelling.correction):
        if claim:
            kind, label, time = claim.kind, None, claim.time
            if claim == labelling.first_plain and labelling.last_plain:
                time = labelling.last_plain.time
            if claim.label:
                meant = names.class_of(claim)
                if not (label := meant.name):
                    continue
                time = max(time, meant.renamed)  # so it beats the old name from an earlier merge
            kind = Kind.CORRECTED if kind == Kind.RELABELLED else kind
            if kind == Kind.TAUGHT and labelling.correction:  # its new time must not cancel that
                kind = Kind.PLAIN
            claims.append(Claim(kind, label, time, via=Via.MERGE))
    if image:
        if claims and claims[0].time == image.time:
            claims[0] = claims[0]._replace(digest=image.digest)
        else:
            claims.insert(0, Claim(Kind.IMAGE, None, image.time, image.digest, Via.MERGE))
    return claims
