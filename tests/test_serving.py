"""A real server process, over HTTP."""

import io
import os
import subprocess
import sys
import threading
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import requests
from PIL import Image
from tritonclient.http import InferenceServerClient, InferenceServerException

from srda import Classifier, Model
from srda.inference.head_cache import HeadCache
from srda.serving.monitor import Monitor
from srda.store.store import Store
from tests.support import (
    EXTERNAL,
    assert_close,
    blobs,
    drawing,
    encoded,
    images_in,
    learning,
    png,
    records,
    serving,
    wait_for,
)
from tests.test_open_inference import tensor


def form(kind, seeds):
    return [("images", (f"{kind}{seed}.png", png(kind, seed))) for seed in seeds]


def teach(url, kind, seeds=range(6), label=None):
    response = requests.post(
        f"{url}/learn", params={"label": label or kind}, files=form(kind, seeds)
    )
    assert response.status_code == 202, response.text
    return response.json()


def settle(url):
    wait_for(lambda: (s := requests.get(f"{url}/status").json())["serving"] == s["version"])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(model := tmp_path_factory.mktemp("served")) as url:
        assert requests.get(f"{url}/healthz").ok
        assert requests.get(f"{url}/readyz").status_code == 503
        assert requests.post(f"{url}/predict", png("dots")).status_code == 503
        for kind in ("dots", "stripes"):
            teach(url, kind)
        settle(url)
        yield url, model


def test_one_image_or_many(server):
    url, model = server
    assert requests.get(f"{url}/readyz").ok
    one = requests.post(f"{url}/predict?top=1", png("dots", 9)).json()
    direct = Classifier(model).predict(png("dots", 9))
    assert (one["id"], one["label"], len(one["top"])) == (direct.id, "dots", 1)
    assert one["version"] == direct.version and isinstance(one["unknown"], bool)
    files = [*form("stripes", [9]), ("images", ("bad.png", b"text")), *form("dots", [8])]
    first, bad, last = requests.post(f"{url}/predict", files=files).json()
    assert (first["label"], bad["source"], last["label"]) == ("stripes", "bad.png", "dots")
    refused = requests.post(f"{url}/predict", b"text")
    assert refused.status_code == 422 and "not an image" in refused.json()["detail"]


def test_the_callers_id_metadata_and_boxes(server):
    url, _ = server
    sheet = Image.new("RGB", (192, 96))
    sheet.paste(drawing("dots", 9))
    sheet.paste(drawing("stripes", 9), (96, 0))
    sheet, boxes = encoded(sheet), ["0,0,96,96", "96,0,192,96"]
    fields = {"id": "line/7", "metadata": '{"camera": "é", "lane": 3}', "box": boxes[1]}
    one = requests.post(f"{url}/predict", sheet, params=fields).json()
    assert (one["id"], one["label"], one["box"]) == ("line/7", "stripes", [96, 0, 192, 96])
    assert one["metadata"] == {"camera": "é", "lane": "3"}
    both = requests.post(f"{url}/predict", sheet, params={"box": boxes}).json()
    assert [each["label"] for each in both] == ["dots", "stripes"]
    assert both[0]["id"] != both[1]["id"]

    fields |= {"id": ["line/7", "line/8"], "box": boxes}
    learned = requests.post(f"{url}/learn?label=parts", fields, files={"images": ("s.png", sheet)})
    assert learned.json()["ids"] == fields["id"]
    (found,) = requests.get(f"{url}/images?search=LINE/8").json()
    assert (found["label"], found["source"], found["metadata"]["lane"]) == ("parts", "s.png", "3")
    picture = requests.get(f"{url}/images/line/8/picture")
    assert Image.open(io.BytesIO(picture.content)).size == (96, 96)
    assert picture.headers["content-type"].startswith("image/")
    settle(url)
    assert requests.get(f"{url}/images/line%2F8/similar").json()[0]["label"] == "stripes"
    assert requests.post(f"{url}/forget", json={"label": "parts"}).ok
    assert requests.get(f"{url}/images/line/8/picture").status_code == 404
    settle(url)


@pytest.mark.parametrize(
    ("path", "sent", "reason"),
    [
        ("predict?topk=1", {}, "unknown parameter 'topk'; this route takes top, similar, id"),
        ("learn?label=a&label=b", {}, "more than once"),
        ("learn?label=a&corection=true", {}, "unknown parameter 'corection'"),
        ("predict?metadata=[1]", {}, "flat JSON object"),
        ("predict?box=5,5,1,1", {}, "is empty"),
        ("predict?box=500,500,600,600", {}, "box"),
        ("predict?id=a", {"files": form("dots", [1, 2])}, "2 images and 1 values of 'id'"),
        ("predict", {"files": form("dots", [1]), "data": {"top": 1}}, "unknown form field 'top'"),
        ("forget", {"json": {"label": "dots", "revison": "x"}}, "revison"),
        ("forget?revision=x", {"json": {"label": "dots"}}, "this route takes none"),
    ],
)
def test_what_would_be_ignored_is_refused(server, path, sent, reason):
    response = requests.post(f"{server[0]}/{path}", **sent or {"data": png("dots")})
    assert response.status_code == 422 and reason in response.json()["detail"]


def test_evidence_and_edits_that_were_meant_for_another_state(server):
    url, _ = server
    answer = requests.post(f"{url}/predict?similar=2", png("dots", 2)).json()
    assert answer["similar"][0]["source"] == "dots2.png"
    assert len(answer["similar"]) == 2
    heat = np.array(requests.post(f"{url}/heatmap", png("dots", 2)).json()["values"])
    assert heat.ndim == 2 and 0 <= heat.min() < heat.max() <= 1
    assert requests.post(f"{url}/predict", png("checks")).json()["unknown"]
    assert requests.get(f"{url}/inbox").json() == []  # only with --inbox
    stale = [{"id": answer["id"], "label": None, "previous": "stripes"}]
    assert requests.post(f"{url}/correct", json=stale).status_code == 409
    fold = {"label": "dots", "to": "stripes", "fold": False}
    assert requests.post(f"{url}/rename", json=fold).status_code == 409
    mixed = [*form("dots", [30]), ("images", ("bad.png", b"text"))]
    assert requests.post(f"{url}/learn?label=dots", files=mixed).status_code == 422
    assert requests.get(f"{url}/classes").json() == {"dots": 6, "stripes": 6}


def test_tritons_client_sends_files_and_pixels(server):
    url, _ = server
    files, kinds = [png("dots", 9), png("stripes", 9)], [b"dots", b"stripes"]
    plain = [requests.post(f"{url}/predict", each).json()["probability"] for each in files]
    with InferenceServerClient(url.removeprefix("http://"), network_timeout=120) as client:
        for images, binary in [
            (np.array(files, object), True),
            (np.array([b64encode(each) for each in files], object), False),
            (np.array([drawing("dots", 9), drawing("stripes", 9)]), True),
        ]:
            result = client.infer("srda", [tensor("image", images, binary)])
            assert result.as_numpy("label").tolist() == kinds
            assert result.as_numpy("probability") == pytest.approx(plain, abs=1e-2)
        boxes = tensor("box", np.array([[0, 0, 90, 90], [500, 500, 600, 600]], np.int32))
        with pytest.raises(InferenceServerException, match=r"400.*image 1: .*box"):
            client.infer("srda", [tensor("image", np.array(files, object)), boxes])


def test_teaching_correcting_and_monitoring(server):
    url, _ = server
    ids = teach(url, "rings", label="<b>/../é")["ids"]
    assert requests.post(f"{url}/rename", json={"label": "<b>/../é", "to": "rings"}).ok
    assert requests.post(f"{url}/correct", json={"id": ids[0], "label": None}).ok
    listed = requests.get(f"{url}/images?label=rings").json()
    assert sorted(each["id"] for each in listed) == sorted(ids[1:])
    settle(url)
    (wrong,) = teach(url, "dots", [20], "rings")["ids"]
    settle(url)
    suspect = requests.get(f"{url}/suspects").json()[0]
    assert (suspect["id"], suspect["likelier"]) == (wrong, "dots")
    teach(url, "rings", [21, 22, 23])
    wait_for(lambda: "srda_accuracy 0.75" in requests.get(f"{url}/metrics").text)
    assert requests.post(f"{url}/forget", json={"label": "rings"}).ok
    assert requests.post(f"{url}/forget", json={"label": "rings"}).status_code == 404
    assert requests.get(f"{url}/classes").json() == {"dots": 6, "stripes": 6}


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://shop.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "rebound.example"},
    ],
)
def test_a_foreign_page_can_neither_teach_nor_erase(server, headers):
    url, model = server
    before = Store(model).manifest()
    assert requests.post(f"{url}/learn?label=x", png("dots"), headers=headers).status_code == 403
    assert (
        requests.post(f"{url}/forget", json={"label": "dots"}, headers=headers).status_code == 403
    )
    assert Store(model).manifest() == before


def test_too_many_are_refused_and_the_server_goes_on(server):
    url, _ = server
    files = form("dots", [0]) * 256
    with ThreadPoolExecutor(6) as pool:
        codes = set(
            pool.map(lambda _: requests.post(f"{url}/predict", files=files).status_code, range(6))
        )
    assert codes == {200, 429}
    assert requests.post(f"{url}/predict", png("dots")).ok


def test_no_request_fails_over_30_snapshot_swaps(server):
    (url, model), done = server, threading.Event()

    def ask():
        seen, image = set(), png("dots", 9)
        with requests.Session() as session:
            while not done.is_set():
                answer = session.post(f"{url}/predict", image).json()
                assert answer["label"] == "dots"
                seen.add(answer["version"])
                versions.update(seen)

    versions, opened = set(), Model(model)
    id = opened.learn(png("checks"), "checks")
    with ThreadPoolExecutor(2) as pool:
        clients = [pool.submit(ask) for _ in range(2)]
        try:
            for at in range(30):
                opened.relabel(id, f"checks{at % 2}")
                newest = opened.store.versions()[-1]
                wait_for(lambda n=newest: n in versions or any(each.done() for each in clients))
        finally:
            done.set()
        for client in clients:
            client.result()
    opened.retract(id)
    assert len(versions) >= 30


def test_with_an_inbox_and_then_under_schemathesis(folder, model, tmp_path, cli):
    cli("learn", folder, "--model", model)
    cli("serve", "--model", model, "--inbox", "--read-only", fails="--read-only forbids")
    with serving(model, "--inbox") as url:
        stranger = requests.post(f"{url}/predict", png("checks")).json()["id"]
        (group,) = wait_for(lambda: requests.get(f"{url}/inbox").json())
        assert [each["id"] for each in group["images"]] == [stranger]
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{url}/openapi.json"]
        command += ["--checks=not_a_server_error", "--seed=0", "--max-examples=10"]
        command += ["--phases=fuzzing", "--exclude-path-regex=^/v2"]  # which has tests of its own
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert not result.returncode and "passed" in result.stdout, result.stdout + result.stderr


def test_any_other_address_needs_a_token(cli, model, monkeypatch):
    monkeypatch.delenv("SRDA_TOKEN", raising=False)
    cli("serve", "--model", model, "--host", "0.0.0.0", fails="set SRDA_TOKEN")
    Model(model, backbone=EXTERNAL)
    with serving(model, "--read-only", env=os.environ | {"SRDA_TOKEN": "s" * 16}) as url:
        assert requests.get(f"{url}/healthz").ok
        for token, code in (("wrong", 401), ("s" * 16, 200)):
            headers = {"Authorization": f"Bearer {token}"}
            assert requests.get(f"{url}/classes", headers=headers).status_code == code
        for path in (
            "images/a/picture",
            "inbox/a/picture",
            "v2/models/srda",
            "page/%2e%2e/classes",
        ):
            assert requests.get(f"{url}/{path}").status_code == 401
        assert (
            requests.post(f"{url}/forget", json={"label": "a"}, headers=headers).status_code == 403
        )


def test_changes_go_to_the_running_learners_topic(server, topic):
    url, model = server
    with learning(topic, model, backbone=None):
        wait_for(lambda: requests.get(f"{url}/status").json()["learner"]["topic"] == topic)
        assert teach(url, "dots", [40])["topic"] == topic
        assert requests.post(f"{url}/learn?label=x", b"text").status_code == 422
        wait_for(lambda: images_in(model) == 13)
    assert Store(model).manifest().topics


def test_running_accuracy_passes_over_a_snapshot_that_is_collected(model):
    opened, heads = Model(model, backbone=EXTERNAL), []
    for seed in range(8):
        opened.submit(records(seed, 30))
        heads.append(opened.ready())
    monitor = Monitor(opened.store)
    monitor.swapped(*heads[:2])
    assert monitor.status()["scored"] == 0
    monitor.swapped(*heads[-2:])
    assert monitor.status()["scored"] == 30


def test_a_live_head_knows_new_classes_at_once_and_ends_exact(model):
    opened, queries = Model(model, backbone=EXTERNAL), blobs(9, 50, 5)[0]
    heads = HeadCache(opened.store, live=True)
    stream = sorted(records(0, 1000, classes=5), key=lambda each: each.label == "c4")
    for at in range(0, 1000, 20):
        opened.submit(stream[at : at + 20])
        assert heads.refresh(None).head.labels == list(opened.classes)
    wait_for(lambda: heads.refresh(None).exact)
    found, wanted = (head.logits(queries) for head in (heads.ready.head, opened.ready().head))
    assert np.isfinite(found).all()
    assert_close(found, wanted, 1e-4)
