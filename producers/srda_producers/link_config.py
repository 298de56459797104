"""The `[links]` table of the Kafka config, and whether it allows a link."""

import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from pydantic import (
    BaseModel,
    ConfigDict,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
)
from urllib3.util import parse_url

from srda_schemas import BadRecord

_PORTS = {"https": 443, "http": 80}
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
# Servers differ in what they take for a step upwards: some also split at `\`, or drop `;x`.
_UPWARDS = re.compile(r"(^|[/\\])\.\.[. ]*([/\\;?#]|$)")
_DECODINGS = 4  # each proxy on the way may undo one layer of percent signs


class Link(NamedTuple):
    """In one spelling, which is both what is checked and what is fetched."""

    scheme: str  # https, http, s3 or file
    host: str  # with its port, or a bucket
    path: str
    query: str = ""

    @classmethod
    def parse(cls, text: str) -> "Link":
        """Raises BadRecord, whose message quotes nothing: a link may hold a secret.

        >>> str(Link.parse("HTTPS://Example.com:443/a/../b c.png?signature=secret"))
        'https://example.com/b%20c.png'
        """
        scheme, found, rest = text.partition("://")
        if _CONTROL.search(text):
            raise BadRecord("its link holds control characters")
        if Path(text).is_absolute():
            return cls("file", "", os.path.normpath(text))
        if scheme == "file" and rest.startswith("/"):
            return cls.parse(unquote(rest))
        if scheme == "s3" and found:
            bucket, _, key = rest.partition("/")
            if not re.fullmatch(r"[\w.-]+", bucket, re.ASCII):
                raise BadRecord("its link names no bucket, or holds a login")
            link = cls(scheme, bucket, f"/{key}")
        elif scheme.lower() in _PORTS:
            link = cls._of_url(text)
        else:
            raise BadRecord("its link is not an https://, http:// or s3:// URL, or a full path")
        path = link.path
        for _ in range(_DECODINGS):
            path = unquote(path)
        if _UPWARDS.search(path) or _CONTROL.search(path) or path != unquote(path):
            raise BadRecord("its link hides a step out of its folder")
        return link

    @classmethod
    def _of_url(cls, text: str) -> "Link":
        try:
            url = parse_url(text)
        except ValueError:
            raise BadRecord("its link is not a valid URL") from None
        if url.auth is not None or not url.host or not url.scheme:
            raise BadRecord("its link names no host, or holds a login")
        port = "" if url.port in (None, _PORTS[url.scheme]) else f":{url.port}"
        return cls(url.scheme, url.host + port, url.path or "/", url.query or "")

    def is_under(self, prefix: "Link") -> bool:
        """By whole folders, so /photos does not cover /photos-private."""
        same_server = (self.scheme, self.host) == (prefix.scheme, prefix.host)
        return same_server and f"{self.path}/".startswith(f"{prefix.path.rstrip('/')}/")

    def __str__(self) -> str:
        """Without the query, which may be a signature."""
        return self.path if self.scheme == "file" else f"{self.scheme}://{self.host}{self.path}"


class LinkConfig(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    allow: list[str] = []
    max_bytes: PositiveInt = 32 * 2**20
    timeout_seconds: PositiveFloat = 20  # for one try, redirects included
    retry_seconds: NonNegativeFloat = 60  # for a link whose server is there, but fails
    cafile: str | None = None

    @field_validator("allow")
    @classmethod
    def _prefixes(cls, prefixes: list[str]) -> list[str]:
        for number, prefix in enumerate(prefixes, 1):
            try:
                if Link.parse(prefix).query or "*" in prefix:
                    raise BadRecord("its link has a query or a *, and must be a plain folder")
            except BadRecord as error:
                raise ValueError(str(error).replace("its link", f"prefix {number}")) from None
        return prefixes
