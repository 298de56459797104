"""Through a real broker, which shares the machine."""

import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import count, cycle, product
from pathlib import Path

import numpy as np
from kafka import TopicPartition
from tests.services import prism_server
from tests.support import SRDA, running, wait_for

from benchmarks.models import model_of, rows_in, synthetic
from benchmarks.speed import stock
from benchmarks.speed.backbone import bare_rate, sizes
from benchmarks.speed.timing import learn_command, seconds
from benchmarks.table import heading, line
from srda import Classifier
from srda.backbone.names import resolve
from srda.backbone.spec import DEFAULT_BACKBONE
from srda.local.broker import Broker
from srda.store.store import Store
from srda_producers import Sender
from srda_producers.sender import MAX_IMAGE_BYTES
from srda_producers.sources import Entry
from srda_producers.topic import Topic

_ids = count()


def send(url: str, files: list[bytes], total: int, classes: int = 10) -> None:
    """The files, repeated under fresh ids and shuffled over the classes."""
    labels = np.random.default_rng(0).integers(classes, size=total)
    entries = (
        Entry("", partial(bytes, data), str(label), f"sent-{next(_ids)}")
        for label, data in zip(labels, cycle(files))
    )
    with Sender(url) as sender:
        assert all(isinstance(id, str) for id in sender.send_entries(entries))


@contextmanager
def runners() -> Iterator[dict[str, list[str]]]:
    with prism_server() as endpoint:
        yield {"DirectRunner": [], "Prism": ["--runner", "portable", "--job-endpoint", endpoint]}


def large_model(scratch: Path, classes: int = 1000) -> Path:
    """Synthetic embeddings, passed off as the default backbone's."""
    data = synthetic(rows_in(classes), classes, resolve(DEFAULT_BACKBONE).width)
    model_of(model := scratch / f"large-{classes}", data, DEFAULT_BACKBONE)
    return model


def by_classes(photos: list[bytes], scratch: Path) -> None:
    """Three rounds in turn, each sending fresh ids into the same models."""
    models = {size: large_model(scratch, size) for size in (10, 100, 1000, 10_000)}
    rates: dict[int, list[float]] = {size: [] for size in models}
    with Broker(scratch / "kafka") as broker:
        for _, (size, model) in product(range(3), models.items()):
            send(url := broker.url(str(size)), photos, 4000, size)
            rates[size].append(learn_command(url, model).steady())
    heading("Classes", "Kafka to snapshot, images/s")
    for size, found in rates.items():
        line(size, float(np.median(found)))


def by_pictures(photos: list[bytes], scratch: Path) -> None:
    heading("Pictures", "Sending", "Kafka to snapshot", "Stock loop")
    with Broker(scratch / "kafka") as broker:
        for at, (name, files) in enumerate(sizes(photos).items()):
            url, total = broker.url(str(at)), 4000 if len(files[0]) < MAX_IMAGE_BYTES else 800
            sent = total / seconds(partial(send, url, files, total))
            line(name, sent, learn_command(url, scratch / str(at)).steady(), stock.loop_rate(files))


def throughput(photos: list[bytes], scratch: Path) -> None:
    heading("Photographs", "Images/s")
    with Broker(scratch / "kafka") as broker, runners() as flags:
        send(ten := broker.url("ten"), photos, 5000)
        line("Stock loop", stock.loop_rate(photos * 2))
        line("Beam's RunInference, no learning", stock.run_inference_rate(photos * 2))
        line("Decode and backbone alone", bare_rate(photos * 3))
        for name in flags:
            line(
                f"Kafka to snapshot, {name}",
                learn_command(ten, scratch / name, *flags[name]).steady(),
            )
        with Sender(asks := broker.url("asks")) as sender:
            for data in photos * 10:
                sender.ask(data)
        command = ["predict", asks, "--output", broker.url("answers"), "--model", scratch / "Prism"]
        with running(*SRDA, *command):
            line("Requests to predictions", _topic_rate(broker.url("answers"), 10 * len(photos)))


def _topic_rate(url: str, total: int) -> float:
    """How fast a topic grows, between a quarter and four fifths of `total`."""
    with closing(Topic(url)) as topic, closing(topic.consumer()) as consumer:
        parts = [TopicPartition(topic.name, n) for n in wait_for(topic.describe).partitions]
        marks = []
        for goal in (total / 4, total * 4 / 5):
            before = sum(consumer.end_offsets(parts).values())
            while (size := sum(consumer.end_offsets(parts).values())) < max(goal, before + 1):
                time.sleep(0.1)
            marks.append((size, time.perf_counter()))
    return (marks[1][0] - marks[0][0]) / (marks[1][1] - marks[0][1])


def latency(photos: list[bytes], scratch: Path) -> None:
    """From the last send until a live classifier in another process has the images."""
    heading("Until predictions change, s", "Median", "95th percentile")
    with Broker(scratch / "kafka") as broker, runners() as flags:
        for name in flags:
            with live(url := broker.url(name), scratch / name, photos, flags[name]) as teach:
                waits = [teach(f"new {at}", 20) for at in range(20)]
            line(f"A new class of 20, {name}", *np.percentile(waits, [50, 95]).tolist())
        url, done = broker.url("large"), threading.Event()
        with live(url, large_model(scratch), photos, []) as teach:

            def trickle() -> None:
                with Sender(url) as sender:
                    for data in cycle(photos):
                        sender.send(data, np.random.randint(60, 1000), id=f"sent-{next(_ids)}")
                        if done.wait(0.02):
                            return

            (thread := threading.Thread(target=trickle)).start()
            waits = [teach(str(at), 1) for at in range(60)]
            done.set()
            thread.join()
        line("One image among 50 a second, 1,000 classes", *np.percentile(waits, [50, 95]).tolist())


@contextmanager
def live(url: str, model: Path, photos: list[bytes], flags: list[str]) -> Iterator:
    with ExitStack() as stack:
        command = [*SRDA, "learn", url, "--model", model, *flags]
        stack.enter_context(running(*command, stdout=subprocess.DEVNULL))
        send(url, photos, 20)
        store, sender = Store(model), stack.enter_context(Sender(url))
        wait_for(lambda: store.versions() and store.manifest().topics and store.manifest().images)
        classifier = stack.enter_context(closing(Classifier(model, live=True)))
        wait_for(lambda: classifier.ready().exact)

        def held(label: str) -> int:
            line = classifier.ready().manifest.classes.get(label)
            return line.images if line else 0

        def teach(label: str, images: int) -> float:
            time.sleep(np.random.uniform(0, 0.3))
            wanted = held(label) + images
            for data in photos[:images]:
                sender.send(data, label, id=f"sent-{next(_ids)}")
            sender.flush()
            return seconds(lambda: wait_for(lambda: held(label) >= wanted))

        yield teach


def scale_out(photos: list[bytes], scratch: Path) -> None:
    heading("One-thread `srda embed` processes", "Images/s")
    named = "--backbone", DEFAULT_BACKBONE
    with Broker(scratch / "kafka") as broker:
        send(images := broker.url("images"), photos, 4000)
        for processes in (1, 2):
            out = broker.url(f"out{processes}")
            with ExitStack() as stack:
                for _ in range(processes):
                    command = [*SRDA, "embed", images, out, "--threads", 1, *named]
                    stack.enter_context(running(*command, stdout=subprocess.DEVNULL))
                line(processes, _topic_rate(out, 2000 * processes))


def backlog(photos: list[bytes], scratch: Path) -> None:
    heading("Backlog", "MB after a fifth", "MB at the end", "Peak")
    with Broker(scratch / "kafka") as broker, runners() as flags:
        thumbnails = sizes(photos)["Thumbnails"]
        for name, files, total in (("DirectRunner", thumbnails, 50_000), ("Prism", photos, 10_000)):
            send(url := broker.url(name), files, total)
            run = learn_command(url, scratch / name, *flags[name])
            memory = np.interp([total / 5, total * 0.97], run.records, run.memory).tolist()
            line(f"{total:,} images, {name}", *memory, max(run.memory))
