"""The records that travel through Kafka, and their codecs."""

from srda_schemas.box import Box
from srda_schemas.codec import Codec, schema_of
from srda_schemas.errors import BadRecord, SrdaError
from srda_schemas.records import (
    Candidate,
    Change,
    DeadLetter,
    Embedding,
    ImageRequest,
    LabelledImage,
    Origin,
    Prediction,
    Similar,
    box_id,
    clean_label,
    content_id,
    now,
)

__all__ = [
    "BadRecord",
    "Box",
    "Candidate",
    "Change",
    "Codec",
    "DeadLetter",
    "Embedding",
    "ImageRequest",
    "LabelledImage",
    "Origin",
    "Prediction",
    "Similar",
    "SrdaError",
    "box_id",
    "clean_label",
    "content_id",
    "now",
    "schema_of",
]
