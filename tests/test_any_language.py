"""Records from programs that have no Avro: JSON, and raw images with their fields in headers."""

import base64
import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from srda_schemas import (
    BadRecord,
    Box,
    Candidate,
    Codec,
    ImageRequest,
    LabelledImage,
    Prediction,
    Similar,
    schema_of,
)
from srda_schemas.as_json import to_json
from srda_schemas.codec import single_object_header
from srda_schemas.headers import prediction_headers
from tests.support import embedding, png
from tests.test_codec import CONFLUENT, any_record, written

CODEC = Codec(LabelledImage)
IMAGE = png("dots")
TEXT = base64.b64encode(IMAGE).decode()
TIME = 1_700_000_000_000_000
WANTED = LabelledImage(
    timestamp=TIME, id="7", label="café", image=IMAGE, box=Box(1, 2, 30, 40), metadata={"Line": "3"}
)
FIELDS = {
    "id": "7",
    "label": "café",
    "image": TEXT,
    "box": [1, 2, 30, 40],
    "metadata": {"Line": "3"},
}


def as_json(**fields):
    return json.dumps(FIELDS | fields, ensure_ascii=False).encode(errors="backslashreplace")


def headers(**fields):
    return [(f"srda-{name.replace('_', '-')}", text.encode()) for name, text in fields.items()]


@given(any_record)
def test_every_record_survives_json(record):
    box = getattr(record, "box", None)
    if box:
        record.box = Box(box.left, box.top, box.left + 5, box.top + 5)
    assert Codec(type(record)).decode(to_json(record)) == record


@pytest.mark.parametrize(
    "value",
    [
        as_json(),
        b"\xef\xbb\xbf" + as_json() + b"\r\n",
        json.dumps(FIELDS, indent=2).encode(),
        CONFLUENT + as_json(),
        json.dumps({"schema": {"type": "struct"}, "payload": FIELDS}).encode(),
        as_json(image=f"data:image/png;base64,{TEXT}"),
        as_json(image=base64.encodebytes(IMAGE).decode()),
        as_json(image=base64.urlsafe_b64encode(IMAGE).decode().rstrip("=")),
        as_json(id=7, metadata={"Line": 3, "shift": None}, link=None, timestamp=0),
        as_json(id=7.0, box={"left": 1.2, "top": 2, "right": 29.9, "bottom": 40}),
        as_json(timestamp="2023-11-14T23:13:20+01:00"),
    ],
    ids=lambda value: str(len(value)),
)
def test_json_is_read_as_other_languages_write_it(value):
    assert CODEC.decode(value, sent_at=TIME) == WANTED


def test_a_raw_image_has_its_fields_in_headers():
    given = headers(id="7", label="café", box="1 2 30 40", metadata_Line="3", source="")
    others = [("id", b"a framework's"), ("timestamp", b"1700000000000"), ("srda-answer", b"json")]
    assert CODEC.decode(IMAGE, given + others, TIME) == WANTED
    assert Codec(ImageRequest).decode(IMAGE, others, TIME) == ImageRequest(
        timestamp=TIME, image=IMAGE
    )
    retraction = LabelledImage(timestamp=TIME, id="7", correction=True)
    assert CODEC.decode(None, headers(id="7", correction="True"), TIME) == retraction


def test_an_embedding_may_be_a_list_of_numbers():
    value = json.dumps({"label": "a", "embedding": {"backbone": "test", "values": [1, 2.5]}})
    assert CODEC.decode(value.encode()).embedding == embedding([1, 2.5])


@pytest.mark.parametrize(
    ("value", "given", "reason"),
    [
        (as_json()[:-9], [], "not valid JSON"),
        (b'{"a":' * 100_000, [], "not valid JSON"),
        (b"[" + as_json() + b"]", [], "one record a message"),
        (as_json(lable="x"), [], "did you mean label"),
        (as_json(camera=1), [], "go in metadata"),
        (as_json(image="https://example.com/a.png"), [], "goes in link"),
        (as_json(image=[1, 2]), [], "base64"),
        (as_json(label=True), [], "label must be text"),
        (as_json(source="\ud800"), [], "source must be text"),
        (as_json(metadata={"a": "\ud800"}), [], "metadata must be"),
        (as_json(box=[5, 5, 2, 2]), [], "left, top, right, bottom"),
        (as_json(correction="maybe"), [], "true or false"),
        (as_json(timestamp="2023-11-14T23:13:20"), [], "time zone"),
        (as_json(timestamp=TIME // 1000), [], "in milliseconds"),
        (as_json(timestamp=TIME / 1e6), [], "in seconds"),
        (as_json(timestamp=10**30), [], "wrong type"),
        (as_json(change={"id": "a", "offsets": "many"}), [], "wrong type"),
        (as_json(change={}), [], "has no id"),
        (IMAGE, [("label", b"a")], "no srda-label header"),
        (IMAGE, headers(label="a", corection="true"), "did you mean correction"),
        (IMAGE, [("srda-label", b"caf\xe9")], "UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_record_says_why(value, given, reason):
    with pytest.raises(BadRecord, match=reason):
        CODEC.decode(value, given).check()


_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(st.sampled_from(["id", "backbone", "values", "dtype", "left"]), inner)
    ),
    max_leaves=6,
)


@pytest.mark.parametrize("field", LabelledImage.__dataclass_fields__)
@given(value=_values)
def test_any_json_gives_a_reason_or_a_record_that_avro_holds(field, value):
    with suppress(BadRecord):
        (record := CODEC.decode(as_json(**{field: value}))).check()
        assert CODEC.decode(CODEC.encode(record)) == record


@pytest.mark.parametrize(
    ("declared", "time"),
    [
        ({"type": {"type": "long", "logicalType": "timestamp-millis"}}, TIME // 1000),
        ({"type": ["null", {"type": "long", "logicalType": "timestamp-millis"}]}, TIME // 1000),
        ({"type": "long", "logicalType": "local-timestamp-millis"}, TIME // 1000),
        ({"type": {"type": "long", "logicalType": "timestamp-micros"}}, TIME),
        ({"type": {"type": "long", "logicalType": "timestamp-nanos"}}, TIME * 1000),
    ],
)
def test_a_time_is_converted_from_the_unit_that_its_schema_declares(declared, time):
    schema = schema_of(LabelledImage)
    schema["fields"][0] = {"name": "timestamp"} | declared
    body = written(schema, b"", {"timestamp": time})
    listed = Codec(LabelledImage, [schema])
    assert listed.decode(single_object_header(schema) + body).timestamp == TIME
    assert Codec(LabelledImage, registry={7: schema}.get).decode(CONFLUENT + body).timestamp == TIME
    assert listed.decode(CODEC.encode(WANTED)) == WANTED  # which may have the same fingerprint


def test_an_avro_answer_has_the_rest_in_its_headers():
    fields = {"id": "a", "label": "b", "probability": 1.0, "unknown": False, "version": 1}
    answer = Prediction(**fields, top=[Candidate("b", 1.0)], novelty=0.25, accepted=False)
    answer.similar, answer.box = [Similar("c", "é", "c.png", 0.5)], Box(1, 2, 3, 4)
    given, codec = prediction_headers(answer), Codec(Prediction)
    assert given[:2] == [("srda-novelty", b"0.25"), ("srda-accepted", b"false")]
    assert codec.decode(codec.encode(answer), given) == answer
