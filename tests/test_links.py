"""Links in place of images, against servers on loopback."""

import json
import os
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from posixpath import normpath
from urllib.parse import unquote

import boto3
import pytest
import trustme
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from srda.local.java import free_port
from srda.stream.links import Links
from srda_producers.config import KafkaConfig
from srda_producers.link_config import LinkConfig
from srda_producers.outage import Stopped, stopping_when
from srda_schemas import BadRecord, SrdaError
from tests.stand_ins import file_server, tls_for_loopback


def fetch(link, *allow, **settings):
    return Links(LinkConfig(allow=list(map(str, allow)), **settings)).fetch([str(link)])[str(link)]


def assert_refused(found, reason=""):
    assert isinstance(found, BadRecord) and reason in str(found), found


@pytest.fixture
def site():
    """Gives its URL, the paths that it was asked for, and its answers by path for a test to set."""
    asked, pages = [], {}

    def answer(path):
        asked.append(path)
        page = pages.get(path, (200, {}, b"image"))
        return page() if callable(page) else page

    with file_server(answer) as url:
        yield url, asked, pages


def test_by_default_no_link_is_followed(site, tmp_path):
    url, asked, _ = site
    (tmp_path / "a.png").write_bytes(b"image")
    for link in (f"{url}/a.png", tmp_path / "a.png"):
        assert_refused(Links(KafkaConfig().links).fetch([str(link)])[str(link)], "allows none")
    assert not asked


def test_a_link_outside_the_list_makes_no_request(site):
    url, asked, _ = site
    host = url.removeprefix("http://")
    paths = [
        "/private/a",
        "/photos-private/a",
        "/Photos/a",
        "?/photos/a",
        "#/photos/a",
        "//photos/a",
    ]
    steps = ["../", "%2e%2e/", "..%2f", "%252e%252e%252f", "..\\", "..%5c", "..;/", "x/../../"]
    steps += [".\t./", "..%00/", "%" + "25" * 9 + "2e./"]
    with file_server(asked.append) as other:
        links = [url + path for path in paths] + [f"{url}/photos/{up}private/a" for up in steps]
        links += [f"{other}/photos/a", f"https://{host}/photos/a", f"ftp://{host}/photos/a"]
        links += [f"{url}@{other[7:]}/photos/a", f"{other}\\@{host}/photos/a", "photos/a"]
        links += [f"http://user:secret@{host}/photos/a"]
        for found in _web(url).fetch(links).values():
            assert_refused(found)
            assert "secret" not in str(found)
    assert not asked
    assert fetch(f"{url}/photos/x/../café 1..png?sign=a%2Fb", f"{url}/photos") == b"image"
    assert asked == ["/photos/caf%C3%A9%201..png?sign=a%2Fb"]


_PIECES = ["/", "\\", ".", "..", "%2e", "%2F", "%25", "%", "?", "#", ";", "@", " ", "é", "photos"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(rest=st.lists(st.sampled_from(_PIECES), max_size=8).map("".join))
def test_no_spelling_leads_out_of_a_prefix_or_stops_the_reader(site, tmp_path, rest):
    url, asked, _ = site
    (tmp_path / "photos").mkdir(exist_ok=True)
    (tmp_path / "é").write_bytes(b"secret")
    assert_refused(fetch(f"{tmp_path}/photos/{rest}", tmp_path / "photos"))
    if _web(url).fetch([link := f"{url}/photos{rest}"])[link] == b"image":
        path = unquote(unquote(asked[-1].partition("?")[0])).replace("\\", "/")
        assert f"{normpath(path)}/".startswith("/photos/")


@cache
def _web(url):
    return Links(LinkConfig(allow=[f"{url}/photos"]))


def test_redirects_are_held_to_the_list(site, tmp_path):
    url, asked, pages = site
    (tmp_path / "a").write_bytes(b"image")
    for target in ("/private/a", "../private/a", "%2e%2e%2fprivate/a", (tmp_path / "a").as_uri()):
        pages["/photos/a"] = 302, {"Location": target}, b""
        assert_refused(fetch(f"{url}/photos/a", f"{url}/photos/", tmp_path), "redirects outside")
    assert set(asked) == {"/photos/a"}
    pages["/photos/a"] = 307, {"Location": "b"}, b""
    assert fetch(f"{url}/photos/a", f"{url}/photos/") == b"image"
    pages["/photos/b"] = 301, {"Location": "a"}, b""
    assert_refused(fetch(f"{url}/photos/a", f"{url}/photos/"), "more than 5 times")


def test_paths_are_held_to_the_list(tmp_path):
    (photos := tmp_path / "photos").mkdir()
    for name in ("photos/a b.png", "secret.png", "photos-private.png"):
        (tmp_path / name).write_bytes(b"image")
    (photos / "out.png").symlink_to(tmp_path / "secret.png")
    (photos / "up").symlink_to(tmp_path)
    (mounted := tmp_path / "mounted").symlink_to(photos)
    os.mkfifo(photos / "pipe")
    assert fetch(photos / "a b.png", photos) == b"image"
    assert fetch((mounted / "a b.png").as_uri(), mounted) == b"image"
    for name in ("../secret.png", "../photos-private.png", "out.png", "up/secret.png", "\0", ""):
        assert_refused(fetch(f"{photos}/{name}", photos))
    assert_refused(fetch(f"{photos.as_uri()}/%2e%2e/secret.png", photos), "outside")
    assert_refused(fetch(photos / "pipe", photos), "not a regular file")
    assert_refused(fetch(photos / "gone.png", photos), "does not exist")
    assert_refused(fetch(photos / "a b.png", photos, max_bytes=4), "limit of 4 bytes")


def test_objects_in_a_bucket(bucket):
    prefix = bucket.removeprefix("s3://models/")
    for key in ("photos/a+é %20.png", "secret.png"):
        boto3.Session().client("s3").put_object(
            Bucket="models", Key=f"{prefix}/{key}", Body=b"image"
        )
    links = Links(LinkConfig(allow=[f"{bucket}/photos"]))
    names = ["photos/a+é %20.png", "secret.png", "photos/../secret.png", "photos/gone.png"]
    found = links.fetch([f"{bucket}/{name}" for name in names])
    assert found[f"{bucket}/{names[0]}"] == b"image"
    for name, reason in zip(names[1:], ["outside", "step out", "404"], strict=True):
        assert_refused(found[f"{bucket}/{name}"], reason)


def test_https_trusts_the_authority_in_the_config(tmp_path):
    (authority := trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    with file_server(lambda _: (200, {}, b"image"), tls_for_loopback(authority)) as url:
        (config := tmp_path / "kafka.toml").write_text(
            f'[links]\nallow = ["{url}"]\ncafile = "ca.pem"'
        )
        assert Links(KafkaConfig.load(config).links).fetch([url]) == {url: b"image"}
        with stopping_when(lambda: True), pytest.raises(Stopped):
            fetch(url, url)


def test_size_and_time_are_limited(site):
    url, _, pages = site

    def endless(block, pause):
        while not time.sleep(pause):
            yield block

    pages["/stated"] = 200, {"Content-Length": str(2**40)}, iter(())
    pages["/endless"] = 200, {}, endless(bytes(9999), 0)
    pages["/dripping"] = 200, {}, endless(b"x", 0.05)
    pages["/silent"] = lambda: time.sleep(2) or (200, {}, b"")
    for path in ("stated", "endless"):
        assert_refused(fetch(f"{url}/{path}", url, max_bytes=99_999), "limit of 99,999 bytes")
    for path in ("dripping", "silent"):
        found = fetch(f"{url}/{path}", url, timeout_seconds=0.3, retry_seconds=0)
        assert_refused(found, "kept failing")


def test_a_failure_is_tried_again_unless_it_is_final(site):
    url, asked, pages = site
    cut_short = 200, {"Content-Length": "5"}, iter([b"im"])
    pages["/flaky"] = iter([(503, {}, b""), cut_short, (200, {}, b"image")]).__next__
    pages["/gone?secret"], pages["/broken"] = (404, {}, b""), (500, {}, b"")
    found = Links(LinkConfig(allow=[url])).fetch([f"{url}/flaky", f"{url}/gone?secret"])
    assert found[f"{url}/flaky"] == b"image"
    assert str(found[f"{url}/gone?secret"]) == "its link's server answered HTTP 404"
    assert Counter(asked) == {"/flaky": 3, "/gone?secret": 1}
    assert_refused(fetch(f"{url}/broken", url, retry_seconds=0.1), "kept failing (HTTP 500)")


def test_a_server_or_a_folder_that_is_away_is_waited_for(tmp_path):
    tried, mount = threading.Event(), tmp_path / "mount"

    def patiently(*links):
        settings = LinkConfig(allow=[url, str(mount)], retry_seconds=0)
        with stopping_when(lambda: tried.set() or False):
            return Links(settings).fetch(links)

    url = f"http://127.0.0.1:{(port := free_port())}"
    with ThreadPoolExecutor(1) as pool:
        found = pool.submit(patiently, f"{url}/a", f"{mount}/a")
        assert tried.wait(30)
        (tmp_path / "new").mkdir()
        (tmp_path / "new/a").write_bytes(b"file")
        (tmp_path / "new").rename(mount)
        with file_server(lambda _: (200, {}, b"page"), port=port):
            assert found.result() == {f"{url}/a": b"page", f"{mount}/a": b"file"}


@pytest.mark.parametrize(
    "prefix", ["photos", "https://", "https://*.example.com", "s3://a:secret@b"]
)
def test_a_prefix_that_is_no_folder_is_refused(prefix, tmp_path):
    (config := tmp_path / "kafka.toml").write_text(f"[links]\nallow = [{json.dumps(prefix)}]")
    with pytest.raises(SrdaError, match="prefix 1") as refusal:
        KafkaConfig.load(config)
    assert "secret" not in str(refusal.value)
