"""The Open Inference Protocol, with Triton's own client. Images are in test_serving.py."""

import numpy as np
import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from tritonclient.http import (
    InferenceServerClient,
    InferenceServerException,
    InferInput,
    InferRequestedOutput,
    InferResult,
)
from tritonclient.utils import np_to_triton_dtype

from srda import Model
from srda.serving import tensors
from srda_schemas import BadRecord, ImageRequest
from tests.support import EXTERNAL, WIDTH, blobs, embedding, records, serving

VECTORS = blobs(1, 4)[0].astype(np.float32)
GOOD = {"name": "embedding", "shape": [1, WIDTH], "datatype": "FP32", "data": [[0.5] * WIDTH]}


def tensor(name, values, binary=True):
    found = InferInput(name, list(values.shape), np_to_triton_dtype(values.dtype))
    found.set_data_from_numpy(values, binary_data=binary)
    return found


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    (model := Model(tmp_path_factory.mktemp("v2"), backbone=EXTERNAL)).submit(records(0, 90))
    with serving(model.store.location, "--read-only", "--name", "parts") as url:
        yield url, model


@pytest.fixture
def client(server):
    with InferenceServerClient(server[0].removeprefix("http://")) as client:
        yield client


def test_health_and_metadata(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("parts") and client.is_model_ready("parts", "1")
    assert not client.is_model_ready("other") and not client.is_model_ready("parts", "2")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    first = client.get_model_metadata("parts")["inputs"][0]
    assert first == {"name": "embedding", "datatype": "FP32", "shape": [-1, WIDTH]}
    with pytest.raises(InferenceServerException, match=r"404.*the model 'parts'"):
        client.get_model_metadata("other")


@pytest.mark.parametrize("binary", [True, False])
def test_the_answers_are_the_models(server, client, binary):
    wanted = server[1].answer([ImageRequest(embedding=embedding(each)) for each in VECTORS], 2)
    ids = np.array([b"a", b"b", b"c", b"d"], object)
    inputs = [tensor("embedding", VECTORS, binary), tensor("id", ids, binary)]
    result = client.infer("parts", inputs, request_id="r1", parameters={"top": 2})
    assert result.get_response()["id"] == "r1"
    assert result.as_numpy("id").tolist() == ids.tolist()
    assert result.as_numpy("label").astype(str).tolist() == [each.label for each in wanted]
    assert result.as_numpy("unknown").tolist() == [each.unknown for each in wanted]
    top = np.array([[each.probability for each in answer.top] for answer in wanted])
    assert result.as_numpy("top_probabilities") == pytest.approx(top, abs=1e-4)
    outputs = [InferRequestedOutput("novelty", binary), InferRequestedOutput("label", not binary)]
    result = client.infer("parts", inputs, model_version="1", outputs=outputs)
    assert [each["name"] for each in result.get_response()["outputs"]] == ["novelty", "label"]
    assert result.as_numpy("novelty") == pytest.approx([e.novelty for e in wanted], abs=0.02)


@pytest.mark.parametrize(
    ("changed", "reason"),
    [
        ({"inputs": []}, "give either"),
        ({"inputs": [GOOD | {"name": "input__0"}]}, "unknown input 'input__0'"),
        ({"inputs": [GOOD, GOOD]}, "given twice"),
        ({"inputs": [GOOD | {"shape": [2, WIDTH]}]}, "cannot be read"),
        ({"inputs": [GOOD | {"shape": [2, WIDTH // 2]}]}, "image 0: "),
        ({"inputs": [GOOD | {"name": "image"}]}, "its own resizing and normalising"),
        ({"inputs": [GOOD | {"datatype": "BYTES", "shape": [10**12]}]}, "more than 256"),
        ({"inputs": [GOOD | {"parameters": {"binary_data_size": 32}}]}, "past the end"),
        ({"inputs": [GOOD | {"parameters": {"shared_memory_region": "r"}}]}, "unknown parameter"),
        ({"parameters": {"topk": 1}}, "unknown parameter 'topk'"),
        ({"parameters": {"top": 0}}, "from 1 to 100"),
        ({"outputs": [{"name": "logits"}]}, "unknown output 'logits'"),
        ({"outputs": [{"name": "alarm"}]}, "srda tune"),
        ({"outputs": [{"name": "label", "parameters": {"classification": 3}}]}, "classification"),
    ],
)
def test_a_bad_request_is_told_why(server, changed, reason):
    body = {"inputs": [GOOD]} | changed
    response = requests.post(f"{server[0]}/v2/models/parts/infer", json=body)
    assert response.status_code == 400 and reason in response.json()["error"]


@given(
    arrays.arrays(st.sampled_from(["?", "u1", "<i4", "<f4"]), arrays.array_shapes(max_side=3)),
    st.lists(st.text(max_size=4), min_size=1, max_size=3),
    st.integers(1, 12),
)
def test_binary_tensors_agree_with_tritons_and_a_cut_body_is_refused(numbers, texts, cut):
    sent = {"numbers": numbers, "texts": np.array([text.encode() for text in texts], object)}
    inputs = [tensor(name, values) for name, values in sent.items()]
    body, length = InferenceServerClient.generate_request_body(inputs)
    _, read = tensors.decode(body, str(length), 256)
    with pytest.raises(BadRecord):
        tensors.decode(body[:-cut], str(length), 256)
    body, headers = tensors.encode({}, sent | {"texts": np.array(texts, object)}, set(sent))
    result = InferResult.from_response_body(body, header_length=headers[tensors.JSON_LENGTH])
    for name, values in sent.items():
        np.testing.assert_array_equal(read[name], values)
        np.testing.assert_array_equal(result.as_numpy(name), values)
