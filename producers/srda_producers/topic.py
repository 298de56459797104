"""A Kafka topic: its URL, its clients and its metadata."""

import logging
import math
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar
from uuid import UUID

from kafka import KafkaAdminClient, TopicPartition, errors
from kafka.admin import ConfigResource, OffsetSpec

from srda_producers.clients import Consumer
from srda_producers.config import KafkaConfig
from srda_producers.outage import Result, within
from srda_producers.overrides import Overrides
from srda_schemas import SrdaError, content_id
from srda_schemas.headers import is_field

CONNECT_SECONDS = 5
DEFAULT_PARTITIONS = 8
POLICY_SECONDS = 10  # for which a topic's cleanup policy is taken to be unchanged
FORMAT_1_ID = "None"  # what format 1 holds for any topic to which the broker gave no id

_DEFAULTS = {
    "bootstrap_timeout_ms": CONNECT_SECONDS * 1000,
    "reconnect_backoff_max_ms": 1000,
    "client_id": "srda",
    # Azure Event Hubs drops a connection, unannounced, that has been idle for 240 s.
    "connections_max_idle_ms": 180_000,
    "metadata_max_age_ms": 180_000,
}

Client = TypeVar("Client")
_URL = re.compile(r"kafka://(?P<servers>[^/@\s]+)/(?P<name>[A-Za-z0-9._-]{1,249})")

# At debug level these print the client's settings and its login, passwords included.
for _logger in ("admin.client", "net.connection", "protocol.parser"):
    logging.getLogger(f"kafka.{_logger}").addFilter(lambda line: line.levelno > logging.DEBUG)


def is_topic(source: object) -> bool:
    return isinstance(source, str) and source.startswith("kafka://")


class TopicInfo(NamedTuple):
    id: str
    partitions: list[int]
    leaderless: bool = False  # some partition cannot be read or written just now


class Topic:
    def __init__(self, url: str, config: str | os.PathLike[str] | None = None) -> None:
        match = _URL.fullmatch(url)
        if not match:
            raise SrdaError(
                "a topic's URL is kafka://HOST:PORT/TOPIC; credentials go in the Kafka config file"
            )
        self.servers: str = match["servers"]
        self.name: str = match["name"]
        self.config = KafkaConfig.load(config)
        self._security = self.config.client_options()
        self._admin = self.connect(KafkaAdminClient, self.config.admin)
        self._compacted, self._policy_until = False, -math.inf

    def __str__(self) -> str:
        return f"topic {self.name} at {self.servers}"

    def connect(self, kind: Callable[..., Client], overrides: Overrides, **options: Any) -> Client:
        options = _DEFAULTS | options | overrides.given() | self._security
        try:
            return kind(bootstrap_servers=self.servers.split(","), **options)
        except errors.KafkaConfigurationError as error:
            raise SrdaError(f"the Kafka config's settings do not fit: {error}") from error
        except (errors.KafkaError, OSError, ValueError) as error:
            raise SrdaError(
                f"cannot connect to Kafka at {self.servers} ({error}); check the address and "
                "the TLS and SASL settings, or start a broker with `srda broker`"
            ) from error

    def consumer(self, fetch_bytes: int = 2**24, **options: Any) -> Any:
        """One that neither commits nor skips by itself, and passes over aborted records."""
        return self.connect(
            Consumer,
            self.config.consumer,
            enable_auto_commit=False,
            auto_offset_reset="none",
            isolation_level="read_committed",
            allow_auto_create_topics=False,
            fetch_max_bytes=fetch_bytes,
            metrics_enabled=False,
            **options,
        )

    def describe(self) -> TopicInfo | None:
        """None if the topic does not exist."""
        (found,) = self._ask(self._admin.describe_topics, [self.name])
        error = errors.for_code(found["error_code"])
        if error is errors.UnknownTopicOrPartitionError:
            return None
        if error is not errors.NoError:
            raise error(self.name)
        partitions = sorted(each["partition_index"] for each in found["partitions"])
        leaderless = any(each["leader_id"] < 0 for each in found["partitions"])
        id = found.get("topic_id")  # absent before Kafka 2.8, and zero on some services
        known = id and UUID(str(id)).int
        return TopicInfo(str(id) if known else self._substitute_id, partitions, leaderless)

    def former_ids(self) -> list[str]:
        """What a topic of this name was known by while its broker gave no ids, the latest first."""
        return [self._substitute_id, FORMAT_1_ID]

    @cached_property
    def _substitute_id(self) -> str:
        """Not from the address, which differs from client to client."""
        cluster = self._ask(self._admin.describe_cluster).get("cluster_id")
        return f"named-{content_id(f'{cluster}/{self.name}'.encode())}"

    def end_offsets(self) -> tuple[str, list[int]]:
        """The topic's id, and by partition the offset after all that was sent, committed or not."""
        if (info := self.describe()) is None:
            raise errors.UnknownTopicOrPartitionError(self.name)
        ends = self._offsets(info.partitions, OffsetSpec.LATEST, "read_uncommitted")
        return info.id, list(ends.values())

    def first_offsets(self, partitions: list[int]) -> dict[int, int]:
        return self._offsets(partitions, OffsetSpec.EARLIEST, "read_uncommitted")

    def stable_offsets(self, partitions: list[int]) -> dict[int, int]:
        """How far each can be read: to its end, or to its first transaction that is still open."""
        return self._offsets(partitions, OffsetSpec.LATEST, "read_committed")

    def _offsets(self, partitions: list[int], which: Any, isolation: str) -> dict[int, int]:
        wanted = {TopicPartition(self.name, number): which for number in partitions}
        found = self._ask(self._admin.list_partition_offsets, wanted, isolation)
        return {part.partition: found[part].offset for part in wanted}

    def is_tombstone(self, message: Any) -> bool:
        """Whether a message of this topic only tells compaction to drop its key."""
        if message.value is not None or any(is_field(name) for name, _ in message.headers):
            return False
        return message.key is not None and self.compacted()

    def compacted(self) -> bool:
        """False too if the broker will not tell this user."""
        if time.monotonic() > self._policy_until:
            wanted, policy = [ConfigResource("topic", self.name, ["cleanup.policy"])], ""
            with suppress(errors.UnsupportedVersionError, KeyError):
                found = self._ask(self._admin.describe_configs, wanted, config_filter="all")
                policy = found["topic"][self.name]["cleanup.policy"]["value"] or ""
            self._compacted = "compact" in policy
            self._policy_until = time.monotonic() + POLICY_SECONDS
        return self._compacted

    def _ask(self, call: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
        """A broker that is silent would hold the admin client for half a minute or more."""
        milliseconds = self.config.admin.request_timeout_ms or CONNECT_SECONDS * 1000
        return within(milliseconds / 1000, partial(call, *arguments, **options))

    def create(self, partitions: int = DEFAULT_PARTITIONS) -> None:
        """Create the topic unless it exists."""
        with self.explaining():
            if self.describe() is None:
                with suppress(errors.TopicAlreadyExistsError):
                    self._admin.create_topics({self.name: {"num_partitions": partitions}})
                self._admin.wait_for_topics([self.name])

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Turn the client's errors into one line that names the topic."""
        try:
            yield
        except (errors.KafkaError, ConnectionError) as error:
            raise SrdaError(
                f"Kafka at {self.servers} failed on topic {self.name}: {error}; "
                "check the broker and the topic's settings, then run this again"
            ) from error

    def close(self) -> None:
        self._admin.close()
