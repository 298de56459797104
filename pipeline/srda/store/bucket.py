"""A store in S3-compatible storage. Address and credentials come from the usual AWS settings."""

import re
import time
import uuid
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from srda_schemas import SrdaError


class _PastEnd(OSError):
    pass


_ERRORS = {
    "InvalidRange": _PastEnd,
    "NoSuchKey": FileNotFoundError,
    "404": FileNotFoundError,  # a HEAD's answer has no body to name it
    "PreconditionFailed": FileExistsError,
    "ConditionalRequestConflict": BlockingIOError,  # another write was under way: try again
}
_LOGIN = re.compile(r"""(?<=://)[^\s"]*@|[^\s"/]*:[^\s"]*@""")  # USER:PASSWORD@ in a URL
_CONFLICT_WAITS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)


class Bucket:
    locks = False
    poll_seconds = 0.25
    lease_seconds = 15.0

    def __init__(self, url: str) -> None:
        self._url = url
        self._bucket, _, prefix = url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix}/" if prefix else ""
        if re.match(r"s3://([^/]*@|[^/]*:.*@)", url):  # a secret key may hold slashes
            raise SrdaError("an s3:// URL takes no credentials; use the usual AWS settings")
        config = Config(
            connect_timeout=3,
            read_timeout=30,
            retries={"mode": "standard"},
            # Other stores refuse the newer checksum headers, and every file carries its own.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        with self._explaining():
            self._client = boto3.Session().client("s3", config=config)

    def list(self, folder: str) -> list[str]:
        prefix = f"{self._prefix}{folder}/"
        with self._explaining():
            pages = self._client.get_paginator("list_objects_v2")
            found = pages.paginate(Bucket=self._bucket, Prefix=prefix).search("Contents[].Key")
            return [key.removeprefix(prefix) for key in found if key]

    def read(self, name: str) -> bytes:
        with self._explaining():
            return self._client.get_object(**self._place(name))["Body"].read()

    def read_part(self, name: str, start: int, end: int) -> bytes:
        with suppress(_PastEnd), self._explaining():
            found = self._client.get_object(Range=f"bytes={start}-{end - 1}", **self._place(name))
            return found["Body"].read()
        return b""

    def write(self, files: Mapping[str, bytes]) -> None:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(partial(self.put, replace=True), files, files.values()))

    def put(self, name: str, data: bytes, *, replace: bool = False) -> None:
        condition = {} if replace else {"IfNoneMatch": "*"}

        def send() -> None:
            with self._explaining():
                self._client.put_object(Body=data, **self._place(name), **condition)

        try:
            for seconds in _CONFLICT_WAITS:
                with suppress(BlockingIOError):
                    return send()
                time.sleep(seconds)
            send()
        except FileExistsError:
            # The client repeats a request whose answer was lost, and so can meet its own object.
            if self.read(name) != data:
                raise

    def delete(self, name: str) -> None:
        with self._explaining():
            self._client.delete_object(**self._place(name))

    def stamp(self, name: str) -> object:
        with suppress(FileNotFoundError), self._explaining():
            return self._client.head_object(**self._place(name))["ETag"]
        return None

    def reserve(self, size: int) -> None:
        """A bucket does not fill up."""

    @contextmanager
    def exclusive(self) -> Iterator[bool]:
        """A server that ignored the condition would let two writers overwrite each other."""
        probe = f"drafts/{uuid.uuid4().hex}.draft"
        self.put(probe, b"first")
        try:
            with suppress(FileExistsError):
                self.put(probe, b"second")
                raise SrdaError(f"the server of {self._url} ignores If-None-Match; upgrade it")
        finally:
            self.delete(probe)
        yield True

    def _place(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + name}

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError, ValueError) as error:  # ValueError: a bad endpoint
            code = error.response["Error"].get("Code") if isinstance(error, ClientError) else ""
            advice = "check the bucket, AWS_ENDPOINT_URL and the credentials"
            # The client's errors quote the endpoint, and so would a traceback of the cause.
            said = _LOGIN.sub("", str(error))
            raise _ERRORS.get(code, OSError)(f"{self._url}: {said}; {advice}") from None
