"""The same photographs through Kafka as Avro, JSON, raw bytes and links."""

import sys
from pathlib import Path

from tests.forms import allowing, as_avro, as_json, as_link, as_raw
from tests.services import QUIET, listening
from tests.support import read_vectors, running, wait_for

from benchmarks.speed.timing import learn_command
from benchmarks.table import heading, line
from srda.local.broker import Broker
from srda.local.java import free_port
from srda_producers.publisher import Publisher


def by_form(photos: list[bytes], scratch: Path, total: int = 2400) -> None:
    """The broker and the web server share the machine."""
    for at, data in enumerate(photos):
        (scratch / f"{at}.jpg").write_bytes(data)
    site = f"http://127.0.0.1:{(port := free_port())}"
    forms = {
        "Avro": lambda at, **fields: as_avro(photos[at], **fields),
        "JSON": lambda at, **fields: as_json(photos[at], **fields),
        "Raw": lambda at, **fields: as_raw(photos[at], **fields),
        "Path": lambda at, **fields: as_link(scratch / f"{at}.jpg", **fields),
        "HTTP": lambda at, **fields: as_link(f"{site}/{at}.jpg", **fields),
    }
    server = [sys.executable, "-m", "http.server", "-b", "127.0.0.1", "-p", "HTTP/1.1", port]
    config, rates = allowing(scratch, scratch, site), {}
    with Broker(scratch / "kafka") as broker, running(*server, cwd=scratch, **QUIET):
        wait_for(lambda: listening(port))
        for name, form in forms.items():
            with Publisher(broker.url(name)) as out:
                for at in range(total):
                    value, headers = form(at % len(photos), id=str(at), label=str(at % 10))
                    out.forward(value, str(at).encode(), headers)
        for name in forms:
            run = learn_command(broker.url(name), scratch / name, "--kafka-config", config)
            rates[name] = run.steady()
    heading("Form", "Kafka to snapshot, images/s", "Share of Avro's", "Images equal to Avro's")
    for name, rate in rates.items():
        same = len(_held(scratch / name) & _held(scratch / "Avro"))
        line(name, rate, f"{rate / rates['Avro']:.0%}", f"{same:,} of {total:,}")


def _held(model: Path) -> set[tuple[str, str, bytes]]:
    return {(each.id, each.label, each.content) for each in read_vectors(model)}
