"""A real server, and clients that stall, trickle or send too much."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from http.client import HTTPResponse
from urllib.parse import urlsplit

import pytest
import requests

from srda.serving.guard import MAX_BODY_BYTES, MAX_POSTS
from srda.serving.patience import MAX_HEAD_BYTES, MIN_BYTES_PER_SECOND, PATIENCE_SECONDS
from tests.support import png, serving, small_backbone, wait_for

HANG_SECONDS = 4 * PATIENCE_SECONDS
START = b"POST /predict HTTP/1.1\r\nHost: localhost\r\n"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    with serving(folder / "model", "--backbone", small_backbone(folder / "weights")) as url:
        assert requests.post(f"{url}/learn?label=dots", png("dots")).ok
        wait_for(lambda: requests.get(f"{url}/readyz").ok)
        yield url


def head(length, path=b"/predict", more=b""):
    return START.replace(b"/predict", path) + more + b"Content-Length: %d\r\n\r\n" % length


def connected(url, first):
    address = urlsplit(url)
    client = socket.create_connection((address.hostname, address.port), HANG_SECONDS)
    client.sendall(first)
    return client


def status(client):
    with HTTPResponse(client) as response:
        response.begin()
        return response.status


def until_dropped(url, first, drip=b""):
    """All that the server says before it hangs up on a client that sends `drip` each second."""
    said, deadline = b"", time.monotonic() + HANG_SECONDS
    with connected(url, first) as client, suppress(ConnectionError):
        client.settimeout(1)
        while True:
            assert time.monotonic() < deadline, f"still connected after {first[:99]}"
            try:
                if not (more := client.recv(2**16)):
                    break
                said += more
            except TimeoutError:
                client.sendall(drip)
    return said


def slow_upload(url):
    step, seconds = 2 * MIN_BYTES_PER_SECOND, PATIENCE_SECONDS + 4
    body = png("dots").ljust(step * seconds, b"\0")
    with connected(url, head(len(body))) as client:
        for at in range(0, len(body), step):
            time.sleep(1)
            client.sendall(body[at : at + step])
        return status(client)


def never_reading(url):
    """Asks for more than the sockets can hold. Says whether the server hangs up."""
    with connected(url, b"GET /openapi.json HTTP/1.1\r\nHost: localhost\r\n\r\n" * 800) as client:
        try:
            for _ in range(HANG_SECONDS):
                time.sleep(1)
                client.sendall(b"\r\n")
        except ConnectionError:
            return True
    return False


def test_stalled_uploads_keep_nobody_out(url):
    with ExitStack() as stack:
        for _ in range(MAX_POSTS + 20):
            stack.enter_context(connected(url, head(1000) + b"x"))
        assert requests.get(f"{url}/healthz").ok
        assert requests.post(f"{url}/predict", png("dots")).status_code == 200


def test_stalling_clients_are_dropped_and_a_slow_upload_is_not(url):
    """All at once, since each takes as long as the server's patience."""
    form = b"Content-Type: multipart/form-data; boundary=x\r\n"
    healthy = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
    cases = [  # what is sent first, what follows each second, and the status that comes back
        (b"", b"", b""),
        (START, b"", b""),
        (START + b"X: ", b"x", b""),
        (healthy + START + b"X: ", b"x", b"200"),
        (head(1000) + b"x", b"", b"408"),
        (head(1000), b"x", b"408"),
        (head(10**7) + bytes(10**6), b"x", b"408"),
        (head(1000, b"/forget") + b"{", b"", b"408"),
        (head(1000, more=form) + b"--x\r\n", b"", b"408"),
        (START + b"Transfer-Encoding: chunked\r\n\r\n", b"1\r\nx\r\n", b"408"),
        (head(1000, more=b"Origin: null\r\n"), b"x", b"403"),
    ]
    with ThreadPoolExecutor(len(cases) + 2) as pool:
        honest = pool.submit(slow_upload, url)
        deaf = pool.submit(never_reading, url) if hasattr(socket, "TCP_USER_TIMEOUT") else None
        said = pool.map(lambda case: until_dropped(url, *case[:2]), cases)
        assert [each[9:12] for each in said] == [wanted for *_, wanted in cases]
        assert honest.result() == 200
        assert deaf is None or deaf.result()


def test_endless_headers_are_refused(url):
    said = until_dropped(url, START + b"X: ", b"x" * MAX_HEAD_BYTES)
    assert b"headers are past the limit" in said


def test_a_body_past_the_limit_is_refused_whether_or_not_it_states_its_size(url):
    with connected(url, head(MAX_BODY_BYTES + 1)) as client:
        assert status(client) == 413
    for size, wanted in [(MAX_BODY_BYTES, 422), (MAX_BODY_BYTES + 1, 413)]:
        pieces = (bytes(min(2**20, size - at)) for at in range(0, size, 2**20))
        assert requests.post(f"{url}/predict", pieces).status_code == wanted
    assert requests.post(f"{url}/predict", png("dots")).ok
