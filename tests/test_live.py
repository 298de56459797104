"""Folders that a camera is still writing to, video files and streams."""

import io
import itertools
import json
import shutil
import signal
import subprocess
import threading
from contextlib import closing, contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np
import pytest
from PIL import Image

from srda import Model, learn
from srda.store.store import Store
from srda_producers.sources import live, open_source, watch
from srda_producers.sources.live import live_entries
from srda_schemas import LabelledImage, SrdaError
from tests.support import SRDA, encoded, images_in, read_topic, small_backbone, wait_for
from tests.trees import picture, written


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(watch, "POLL_SECONDS", 0.001)
    monkeypatch.setattr(watch, "SETTLE_SECONDS", 0)


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return small_backbone(tmp_path_factory.mktemp("weights"))


def noise(seed, format="JPEG", **options):
    pixels = np.random.default_rng(seed).integers(1, 256, (48, 48, 3), np.uint8)
    return encoded(Image.fromarray(pixels), format, **options)


def taken(batches, looks=4):
    return [entry for _ in range(looks) for entry in next(batches)]


def until(batches, count):
    found = []
    wait_for(lambda: found.extend(next(batches)) or len(found) >= count)
    return found


@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("JPEG", {"progressive": True, "comment": b"a thumbnail ends with \xff\xd9"}),
        *((format, {}) for format in ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF")),
    ],
)
def test_a_file_is_given_only_when_it_is_whole(format, options, quick, tmp_path):
    data = noise(0, format, **options)
    scan = max(data.rfind(b"\xff\xda"), 0)
    parts = [data[:size] for size in (0, 30, scan, len(data) // 2, -12, -2, -1)]
    with closing(live_entries(tmp_path, label="x")) as batches:
        for part in (*parts, data[:200].ljust(len(data), b"\0")):
            (tmp_path / "a.jpg").write_bytes(part)
            assert not taken(batches), len(part)
        (tmp_path / "a.jpg").write_bytes(data)
        assert [entry.read() for entry in until(batches, 1)] == [data]
        assert not taken(batches)


def test_files_that_are_replaced_moved_or_never_finished(quick, tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "PATIENCE_SECONDS", 0.05)
    written(tmp_path, "cat/1.png", ("cat/1.json", "{}"), "cat/2.png.part", "cat/.3.png")
    with closing(live_entries(tmp_path, group="may")) as batches:
        (first,) = until(batches, 1)
        written(tmp_path, ("cat/1.png", picture("newer")))
        assert (first.read(), first.metadata) == (picture("cat/1.png"), {"group": "may"})
        assert until(batches, 1)[0].read() == picture("newer")
        shutil.move(tmp_path / "cat", tmp_path / "dog")
        assert until(batches, 1)[0].label == "dog"
        written(tmp_path, ("dog/cut.png", picture("cut")[:40]))
        assert until(batches, 1)[0].source.endswith("cut.png")  # to be rejected by name
        written(tmp_path, "test/dog/4.png")
        with pytest.raises(SrdaError, match="splits"):
            until(batches, 1)


def test_what_cannot_be_watched_is_refused_at_once(tmp_path, cli, model):
    written(tmp_path, "a/pets/cat/1.png", "a/pets/dog/1.png", "b/images/1.png")
    reasons = {"a": "only the folder pets", "b": "names no class", "c": "follows a folder"}
    for name, reason in reasons.items():
        cli("learn", tmp_path / name, "--watch", "--model", model, fails=reason)
    assert not model.exists()


def test_a_watched_folder_loses_nothing_over_a_restart(model, tmp_path, backbone):
    folder = tmp_path / "camera"
    files = {folder / f"c{seed % 4}/{seed}.jpg": noise(seed) for seed in range(1000)}
    for name in range(4):
        (folder / f"c{name}").mkdir(parents=True)
    paths, images = list(files), partial(images_in, model)

    def write(paths, part=slice(None)):
        for path in paths:
            with path.open("ab") as file:
                file.write(files[path][part])

    write(paths[:400])
    write(paths[400:500], slice(-2))  # these decode, but would be other images than the whole files
    command = [*SRDA, "learn", folder, "--watch", "--model", model, "--backbone", backbone]
    with subprocess.Popen(command) as learner:
        try:
            wait_for(images, 120)
            write(paths[500:700])
        finally:
            learner.send_signal(signal.SIGKILL)
    write(paths[700:800], slice(900))
    stop = threading.Event()
    thread = threading.Thread(target=lambda: learn(folder, model, watch=True, stop=stop))
    thread.start()
    try:
        wait_for(lambda: images() >= 600, 120)
        write(paths[400:500], slice(-2, None))
        write(paths[700:800], slice(900, None))
        write(paths[800:])
        wait_for(lambda: images() >= 1000, 120)
    finally:
        stop.set()
        thread.join()
    learn(folder, model)  # it would add any file that was learned in part
    assert Model(model).classes == {f"c{name}": 250 for name in range(4)}
    assert not Store(model).manifest().rejected


def test_produce_follows_a_folder(topic, create, tmp_path):
    create(topic)
    sent = partial(read_topic, topic, LabelledImage)
    folder = written(tmp_path / "camera", "1.png", ("2.png", picture("2")[:-12]))
    command = [*SRDA, "produce", folder, topic, "--watch", "--label", "cat", "--group", "may"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as producer:
        try:
            wait_for(lambda: len(sent()) == 1, 60)
            written(folder, ("2.png", picture("2")))
            wait_for(lambda: len(sent()) == 2, 60)
        finally:
            producer.terminate()
        assert "Sent 2 images" in producer.stdout.read()
    assert producer.returncode == 0
    assert {(each.image, each.label, each.metadata["group"]) for each in sent()} == {
        (picture(name), "cat", "may") for name in ("1.png", "2")
    }


def test_predict_follows_a_folder(model, tmp_path, backbone):
    learn([(noise(0), "a"), (noise(1), "b")], model, backbone=backbone)
    folder = written(tmp_path / "camera", ("1.jpg", noise(1)[:900]), ("0.jpg", noise(0)))
    command = [*SRDA, "predict", folder, "--watch", "--model", model]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as predictor:
        try:
            assert predictor.stdout.readline().split()[:2] == [f"{folder}/0.jpg", "a"]
            written(folder, ("1.jpg", noise(1)))
            assert predictor.stdout.readline().split()[:2] == [f"{folder}/1.jpg", "b"]
        finally:
            predictor.terminate()
        assert not predictor.stdout.read()
    assert predictor.returncode == 0


def clip(path, rotation=0):
    """Three seconds at ten frames a second. A frame's brightness is eight times its number."""
    path.parent.mkdir(exist_ok=True)
    with av.open(path, "w") as video:
        stream = video.add_stream("mpeg4", 10, width=64, height=32)
        if rotation:
            stream.set_display_rotation(rotation)
        for number in range(30):
            pixels = np.full((32, 64, 3), 8 * number, np.uint8)
            pixels[:8, :8] = 255
            video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        video.mux(stream.encode())
    return path


def number_of(entry):
    return round(Image.open(io.BytesIO(entry.read())).convert("L").getpixel((20, 20)) / 8)


def test_frames_of_a_video_at_a_chosen_rate(tmp_path, cli, model, backbone):
    video = clip(tmp_path / "set" / "a.mp4")
    entries = open_source(video, label="x", fps=2)
    assert [*map(number_of, entries)] == [0, 5, 10, 15, 20, 25]
    assert (entries[1].source, entries[1].metadata) == (f"{video}#t=0.500", {"group": str(video)})
    assert len(open_source(video, labelled=False, fps=100)) == 30
    with pytest.raises(SrdaError, match="add --fps"):
        open_source(tmp_path)
    for _ in range(2):
        cli("learn", tmp_path, "--fps", 1, "--model", model, "--backbone", backbone)
        assert Model(model).classes == {"set": 3}
    answers = cli("predict", video, "--model", model, "--json").out.splitlines()
    assert [json.loads(each)["source"][-5:] for each in answers] == ["0.000", "1.000", "2.000"]
    video.write_bytes(video.read_bytes()[:300])
    with pytest.raises(SrdaError, match="cannot read the video"):
        open_source(video, label="x")


def test_produce_sends_a_video_s_frames(topic, tmp_path, cli):
    cli("produce", video := clip(tmp_path / "a.mp4"), topic, "--label", "x", "--fps", 1)
    sources = sorted(each.source for each in read_topic(topic, LabelledImage))
    assert sources == [f"{video}#t={second}.000" for second in range(3)]


def test_a_phone_s_video_is_upright(tmp_path):
    entry, *_ = open_source(clip(tmp_path / "a.mov", rotation=90), labelled=False)
    frame = Image.open(io.BytesIO(entry.read())).convert("L")
    assert frame.size == (32, 64) and frame.getpixel((3, 60)) > 200  # turned anticlockwise


@contextmanager
def serving(respond):
    class Handler(BaseHTTPRequestHandler):
        do_GET = respond

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}/live"
        finally:
            server.shutdown()


def test_a_camera_is_followed_through_a_break(monkeypatch, caplog):
    monkeypatch.setattr(live, "RECONNECT_SECONDS", 0.05)
    seeds = itertools.count()

    def three_frames(request):
        request.send_response(200)
        request.send_header("Content-Type", "multipart/x-mixed-replace;boundary=frame")
        request.end_headers()
        for jpeg in map(noise, itertools.islice(seeds, 3)):
            head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n"
            request.wfile.write(head % len(jpeg) + jpeg + b"\r\n")

    with serving(three_frames) as address:
        url = f"http://me:secret@{address}?key=secret"
        with closing(live_entries(url, label="x", fps=1e6)) as batches:
            entries = until(batches, 6)
    assert len({entry.read() for entry in entries}) >= 6 and "trying again" in caplog.text
    assert entries[0].source == f"http://{address}#t=0.000" and "secret" not in caplog.text


def test_a_stream_that_ends_is_learned_whole(model, tmp_path, cli, backbone):
    data = clip(tmp_path / "a.mkv").read_bytes()

    def video(request):
        request.send_response(200)
        request.send_header("Content-Length", str(len(data)))
        request.end_headers()
        request.wfile.write(data)

    flags = "--model", model, "--backbone", backbone, "--fps", 2
    with serving(video) as address:
        cli("learn", f"http://{address}", *flags, fails="--label")
        cli("learn", f"http://{address}", *flags, "--label", "x")
        assert Model(model).classes == {"x": 6}
        answers = cli("predict", f"http://{address}", "--model", model, "--fps", 1).out
        assert len(answers.splitlines()) == 3
