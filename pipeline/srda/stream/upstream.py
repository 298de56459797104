"""Where a record was first sent, which `srda embed` passes on in a Kafka header.

An edit names offsets in the topic to which it was sent, so the learner must know each record's.
"""

from collections.abc import Iterable

from srda_schemas import Origin
from srda_schemas.headers import UPSTREAM_HEADER


def upstream_header(topic_id: str, partition: int, offset: int) -> tuple[str, bytes]:
    return UPSTREAM_HEADER, f"{topic_id} {partition} {offset}".encode()


def upstream_of(headers: Iterable[tuple[str, bytes | None]]) -> Origin | None:
    """From the first such header. One that is malformed counts as none.

    >>> upstream_of([("trace", b"1"), upstream_header("id", 2, 7)])
    Origin(topic='', topic_id='id', partition=2, offset=7)
    """
    for name, value in headers:
        if name == UPSTREAM_HEADER:
            try:
                topic_id, *numbers = (value or b"").decode().rsplit(" ", 2)
                partition, offset = map(int, numbers)
            except ValueError:
                return None
            valid = len(topic_id) < 512 and 0 <= partition < 2**31 and 0 <= offset < 2**63
            return Origin("", topic_id, partition, offset) if valid else None
    return None
