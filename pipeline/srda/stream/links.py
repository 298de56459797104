"""Fetch the images that records link to, under the prefixes that the operator allows."""

import errno
import os
import ssl
import stat
import time
from collections.abc import Callable, Iterable
from concurrent.futures import wait
from contextlib import closing, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

import urllib3
from urllib3.exceptions import ConnectTimeoutError, HTTPError, SSLError

from srda_producers.link_config import Link, LinkConfig
from srda_producers.outage import Outage, raise_if_stopped, started
from srda_schemas import BadRecord, SrdaError

AT_ONCE = 32
MAX_REDIRECTS = 5
CONNECT_SECONDS = 3
MAX_PAUSE_SECONDS = 2  # between tries

_BLOCK_BYTES = 2**17
_DISK_FAULTS = (errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EMFILE, errno.ENOTCONN)
# The client must follow no redirect by itself, and unpack nothing past the limit on size.
_ONE_REQUEST: dict[str, Any] = dict.fromkeys(
    ["redirect", "retries", "preload_content", "decode_content"], False
)
_BUSY = (408, 425, 429)
_BAD_LOGIN = ("ExpiredToken", "InvalidAccessKeyId", "SignatureDoesNotMatch", "RequestTimeTooSkewed")

Fetched = dict[str, bytes | BadRecord]


class Failing(Exception):
    """The server is there but did not give this file, which may be the fault of either."""


class Unreachable(ConnectionError):
    """No link to that place can work just now, so the record is not to blame."""


class Links:
    def __init__(self, config: LinkConfig) -> None:
        self._config = config
        self._prefixes = [Link.parse(each) for each in config.allow]
        self._outage = Outage("a linked image's server")
        schemes = {each.scheme for each in self._prefixes}
        # Made now, so that bad settings show at the start, and threads do not race to make them.
        if schemes & {"http", "https"}:
            _ = self._web
        if "s3" in schemes:
            _ = self._s3

    def fetch(self, links: Iterable[str]) -> Fetched:
        """Each link's bytes, or why there are none. Give it about AT_ONCE at a time.

        It waits for a server that is unreachable, unless `stopping_when` tells it to raise Stopped.
        """
        fetched: Fetched = {}
        failing_since: dict[str, float] = {}
        pending, pause = set(links), 0.1
        while pending:
            with self._outage.attempt():
                self._try(pending, fetched, failing_since)
            if pending := pending - fetched.keys():
                raise_if_stopped("a linked image")
                time.sleep(pause := min(2 * pause, MAX_PAUSE_SECONDS))
        return fetched

    def _try(self, links: set[str], fetched: Fetched, failing_since: dict[str, float]) -> None:
        start, seconds, unreachable = time.monotonic(), self._config.timeout_seconds, None
        calls = {link: started(partial(self._read, link, start + seconds)) for link in links}
        while wait(calls.values(), 0.2).not_done and time.monotonic() < start + seconds:
            raise_if_stopped("a linked image")
        for link, call in calls.items():
            try:
                if not call.done():
                    raise Failing(f"it took over {seconds:g} s")
                fetched[link] = call.result()
            except BadRecord as error:
                fetched[link] = error
            except ValueError:  # from a client that cannot spell it
                fetched[link] = BadRecord("its link is not valid")
            except Unreachable as error:
                unreachable = error
                failing_since.pop(link, None)
            except Failing as error:
                lasted = time.monotonic() - failing_since.setdefault(link, start)
                if lasted >= self._config.retry_seconds:
                    fetched[link] = BadRecord(f"its link kept failing ({error}); send it again")
        if unreachable:
            raise unreachable

    def _read(self, text: str, deadline: float) -> bytes:
        if not self._prefixes:
            raise BadRecord("it holds a link, and the Kafka config allows none under [links]")
        link = Link.parse(text)
        if not self._prefixes_of(link):
            raise BadRecord("its link is outside the prefixes that the Kafka config allows")
        read = {"file": self._from_disk, "s3": self._from_s3}.get(link.scheme, self._from_web)
        return read(link, deadline)

    def _prefixes_of(self, link: Link) -> list[Link]:
        return [each for each in self._prefixes if link.is_under(each)]

    def _from_disk(self, link: Link, deadline: float) -> bytes:
        folders = (_real(each) for each in self._prefixes if each.scheme == "file")
        try:
            path = (real := _real(link)).path
            if not any(map(real.is_under, folders)):
                raise BadRecord("its link is a symbolic link out of the allowed folders")
            # Opening a pipe would block, and the file may have become a symbolic link meanwhile.
            flags = os.O_NONBLOCK | os.O_NOFOLLOW
            with open(path, "rb", opener=lambda name, mode: os.open(name, mode | flags)) as file:
                if not stat.S_ISREG((status := os.fstat(file.fileno())).st_mode):
                    raise BadRecord("its link is not a regular file")
                return self._body(file.read, status.st_size, deadline)
        except FileNotFoundError:
            if not any(Path(each.path).exists() for each in self._prefixes_of(link)):
                raise Unreachable(f"{self._prefixes_of(link)[0]} is not there") from None
            raise BadRecord("its link's file does not exist") from None
        except OSError as error:
            if error.errno in _DISK_FAULTS:
                raise Failing(error.strerror) from None
            raise BadRecord(f"its link cannot be read: {error.strerror}") from None

    def _from_web(self, link: Link, deadline: float) -> bytes:
        for _ in range(MAX_REDIRECTS + 1):
            url = f"{link}?{link.query}" if link.query else str(link)
            try:
                with closing(self._get(link, url)) as response:
                    if response.status == 200:
                        return self._body(response.read1, response.length_remaining or 0, deadline)
                    if not (target := response.get_redirect_location()):
                        raise _refusal(response.status)
            except HTTPError as error:  # its message may quote a signed URL
                raise Failing(type(error).__name__) from None
            link = self._redirected(url, target)
        raise BadRecord(f"its link redirects more than {MAX_REDIRECTS} times")

    def _get(self, link: Link, url: str) -> Any:
        try:
            return self._web.request("GET", url, **_ONE_REQUEST)
        except (ConnectTimeoutError, SSLError) as error:  # a refused connection is one too
            raise Unreachable(f"{link.scheme}://{link.host}: {error.__cause__ or error}") from None

    def _redirected(self, url: str, target: str) -> Link:
        with suppress(ValueError):
            link = Link.parse(urljoin(url, target))
            # A web server must not steer srda to its own disk, or to a bucket with its credentials.
            if link.scheme in ("http", "https") and self._prefixes_of(link):
                return link
        raise BadRecord("its link redirects outside the prefixes that the Kafka config allows")

    def _from_s3(self, link: Link, deadline: float) -> bytes:
        from botocore import exceptions as boto

        try:
            found = self._s3.get_object(Bucket=link.host, Key=link.path[1:])
            with closing(found["Body"]) as body:
                return self._body(body.read, found.get("ContentLength", 0), deadline)
        except boto.ClientError as error:
            if (code := error.response.get("Error", {}).get("Code")) in _BAD_LOGIN:
                raise Unreachable(f"s3://{link.host}: {code}") from None
            raise _refusal(error.response["ResponseMetadata"]["HTTPStatusCode"]) from None
        except boto.ParamValidationError:
            raise BadRecord("its link names no object") from None
        except (boto.HTTPClientError, boto.IncompleteReadError, HTTPError) as error:
            raise Failing(type(error).__name__) from None
        except boto.BotoCoreError as error:  # no connection, or no credentials
            raise Unreachable(f"s3://{link.host}: {type(error).__name__}") from None

    def _body(self, read: Callable[[int], bytes], stated: int, deadline: float) -> bytes:
        blocks: list[bytes] = []
        size, limit = 0, self._config.max_bytes
        while max(stated, size) <= limit:
            if not (block := read(_BLOCK_BYTES)):
                return b"".join(blocks)
            if time.monotonic() > deadline:
                raise Failing(f"it took over {self._config.timeout_seconds:g} s")
            blocks.append(block)
            size += len(block)
        raise BadRecord(f"its link's file is past the limit of {limit:,} bytes")

    @cached_property
    def _web(self) -> urllib3.PoolManager:
        try:
            tls = ssl.create_default_context(cafile=self._config.cafile)
        except OSError as error:
            raise SrdaError(f"cannot load the cafile under [links]: {error}") from error
        seconds = self._config.timeout_seconds
        timeout = urllib3.Timeout(connect=min(CONNECT_SECONDS, seconds / 2), read=seconds)
        return urllib3.PoolManager(maxsize=AT_ONCE, ssl_context=tls, timeout=timeout)

    @cached_property
    def _s3(self) -> Any:
        import boto3  # slow to import
        from botocore.config import Config

        seconds = self._config.timeout_seconds
        config = Config(
            connect_timeout=min(CONNECT_SECONDS, seconds / 2),
            read_timeout=seconds,
            retries={"total_max_attempts": 1},
            max_pool_connections=AT_ONCE,
            response_checksum_validation="when_required",
        )
        return boto3.Session().client("s3", config=config)


def _real(link: Link) -> Link:
    return link._replace(path=os.path.realpath(link.path))


def _refusal(status: int) -> Exception:
    if status >= 500 or status in _BUSY:
        return Failing(f"HTTP {status}")
    return BadRecord(f"its link's server answered HTTP {status}")
