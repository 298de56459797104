"""The one config file that every Kafka client reads."""

import json
import os
import ssl
import tomllib
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, SecretStr, ValidationError, model_validator

from srda_producers.link_config import LinkConfig
from srda_producers.overrides import AdminOverrides, ConsumerOverrides, ProducerOverrides
from srda_producers.registry import Registry
from srda_producers.tokens import ClientCredentials, TokenProvider, checked, read_token
from srda_schemas import Codec, SrdaError
from srda_schemas.codec import Record

ENVIRONMENT_VARIABLE = "SRDA_KAFKA_CONFIG"

_PASSWORD = ("sasl_username", "sasl_password")
_GRANT = ("sasl_oauth_token_url", "sasl_oauth_client_id", "sasl_oauth_client_secret")
# By mechanism, how the names of its settings begin.
_SETTINGS: dict[str, tuple[str, ...]] = {
    "PLAIN": _PASSWORD,
    "SCRAM-SHA-256": _PASSWORD,
    "SCRAM-SHA-512": _PASSWORD,
    "OAUTHBEARER": ("sasl_oauth_",),
    "GSSAPI": ("sasl_kerberos_",),
    "AWS_MSK_IAM": (),
}


class KafkaConfig(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    ssl_cafile: str | None = None
    ssl_certfile: str | None = None
    ssl_keyfile: str | None = None
    ssl_password: SecretStr | None = None
    sasl_mechanism: str = "PLAIN"
    sasl_username: str | None = None
    sasl_password: SecretStr | None = None
    sasl_oauth_token_file: str | None = None
    sasl_oauth_token_url: SecretStr | None = None  # a URL may hold a password
    sasl_oauth_client_id: str | None = None
    sasl_oauth_client_secret: SecretStr | None = None
    sasl_oauth_scope: str | None = None
    sasl_oauth_cafile: str | None = None
    sasl_oauth_extensions: dict[str, str] = {}
    sasl_kerberos_service_name: str = "kafka"
    sasl_kerberos_domain_name: str | None = None
    schemas: list[str] = []
    schema_registry: SecretStr | None = None
    schema_registry_token: SecretStr | None = None
    schema_registry_token_file: str | None = None
    schema_registry_cafile: str | None = None
    schema_registry_certfile: str | None = None
    schema_registry_keyfile: str | None = None
    links: LinkConfig = LinkConfig()
    producer: ProducerOverrides = ProducerOverrides()
    consumer: ConsumerOverrides = ConsumerOverrides()
    admin: AdminOverrides = AdminOverrides()

    # Settings that would be ignored are refused, or the user would go on believing in them.
    @model_validator(mode="after")
    def _fits_the_protocol(self) -> Self:
        for prefix in ("SSL", "SASL"):
            if self._given(prefix.lower()) and prefix not in self.security_protocol:
                raise ValueError(
                    f"{prefix.lower()}_ settings need a security_protocol with {prefix}"
                )
        return self

    @model_validator(mode="after")
    def _fits_the_mechanism(self) -> Self:
        mechanism, given = self.sasl_mechanism, self._given("sasl_") - {"sasl_mechanism"}
        if "SASL" not in self.security_protocol:
            return self
        if mechanism not in _SETTINGS:
            raise ValueError(f"sasl_mechanism must be one of {', '.join(_SETTINGS)}")
        if unused := given - self._given(*_SETTINGS[mechanism]):
            raise ValueError(f"sasl_mechanism {mechanism} does not use {min(unused)}")
        if _SETTINGS[mechanism] == _PASSWORD and not (self.sasl_username and self.sasl_password):
            raise ValueError(f"{mechanism} needs sasl_username and sasl_password")
        if mechanism == "AWS_MSK_IAM" and self.security_protocol != "SASL_SSL":
            raise ValueError("AWS_MSK_IAM needs the security_protocol SASL_SSL")
        if mechanism == "OAUTHBEARER":
            from_file = given - {"sasl_oauth_extensions"} == {"sasl_oauth_token_file"}
            granted = all(getattr(self, name) for name in _GRANT)
            if not (from_file if self.sasl_oauth_token_file else granted):
                raise ValueError(
                    f"OAUTHBEARER needs either sasl_oauth_token_file, or {', '.join(_GRANT)}"
                )
            if self.sasl_oauth_token_url:
                _require_privacy("sasl_oauth_token_url", self.sasl_oauth_token_url)
        return self

    @model_validator(mode="after")
    def _fits_the_registry(self) -> Self:
        if given := self._given("schema_registry_"):
            if not self.schema_registry:
                raise ValueError(f"{min(given)} needs schema_registry")
            _require_privacy("schema_registry", self.schema_registry)
        if self.schema_registry_token and self.schema_registry_token_file:
            raise ValueError("give schema_registry_token or schema_registry_token_file, not both")
        if self.schema_registry_keyfile and not self.schema_registry_certfile:
            raise ValueError("schema_registry_keyfile needs schema_registry_certfile")
        return self

    @classmethod
    def load(cls, path: str | os.PathLike[str] | None = None) -> Self:
        """Read `path`, else the file that SRDA_KAFKA_CONFIG names, else give the defaults."""
        path = path or os.environ.get(ENVIRONMENT_VARIABLE)
        if not path:
            return cls()
        try:
            config = cls.model_validate(tomllib.loads(Path(path).read_text("utf-8-sig")))
        except ValidationError as error:
            first = error.errors()[0]  # its input stays out of the message: it may be a secret
            problem = ": ".join([*map(str, first["loc"]), first["msg"]])
            raise SrdaError(f"Kafka config {path}: {problem}") from None
        except (OSError, ValueError) as error:
            raise SrdaError(f"Kafka config {path} must be a UTF-8 TOML file: {error}") from None
        folder = Path(path).absolute().parent
        files: dict[str, Any] = {"schemas": [str(folder / name) for name in config.schemas]}
        for key, name in config:
            if key.endswith("file") and name:
                files[key] = str(folder / name)
        if cafile := config.links.cafile:
            files["links"] = config.links.model_copy(update={"cafile": str(folder / cafile)})
        return config.model_copy(update=files)

    def client_options(self) -> dict[str, Any]:
        """Security arguments for any kafka-python client."""
        options: dict[str, Any] = {"security_protocol": self.security_protocol}
        if "SSL" in self.security_protocol:
            options["ssl_context"] = self._ssl_context()
        if "SASL" in self.security_protocol:
            options |= {"sasl_mechanism": self.sasl_mechanism} | self._login()
        return options

    def codec(self, kind: type[Record]) -> Codec[Record]:
        registry = self._registry(self.schema_registry).schema if self.schema_registry else None
        try:
            schemas = [json.loads(Path(name).read_bytes()) for name in self.schemas]
            return Codec(kind, schemas, registry)
        except Exception as error:  # fastavro has no one error type
            raise SrdaError(f"cannot read the Avro schemas {self.schemas}: {error}") from error

    def _given(self, *prefixes: str) -> set[str]:
        return {name for name in self.model_fields_set if name.startswith(prefixes)}

    def _ssl_context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ssl_cafile)
            if self.ssl_certfile:
                context.load_cert_chain(
                    self.ssl_certfile, self.ssl_keyfile, _revealed(self.ssl_password)
                )
        except OSError as error:
            raise SrdaError(f"cannot load the Kafka config's ssl_ files: {error}") from error
        return context

    def _login(self) -> dict[str, Any]:
        """What a login lacks is said here, since the client would only time out."""
        if self.sasl_mechanism == "OAUTHBEARER":
            provider = TokenProvider(self._oauth_tokens(), self.sasl_oauth_extensions)
            return {"sasl_oauth_token_provider": provider}
        if self.sasl_mechanism == "AWS_MSK_IAM":
            _require_aws_identity()
            return {}
        if self.sasl_mechanism == "GSSAPI":
            if not find_spec("gssapi"):
                raise SrdaError("GSSAPI needs the gssapi package: `pip install gssapi`")
            return self.model_dump(
                include={"sasl_kerberos_service_name", "sasl_kerberos_domain_name"}
            )
        return {
            "sasl_plain_username": self.sasl_username,
            "sasl_plain_password": _revealed(self.sasl_password),
        }

    def _oauth_tokens(self) -> Callable[[], str]:
        if self.sasl_oauth_token_file:
            return partial(read_token, self.sasl_oauth_token_file)
        return ClientCredentials(
            _revealed(self.sasl_oauth_token_url),
            self.sasl_oauth_client_id or "",
            _revealed(self.sasl_oauth_client_secret),
            self.sasl_oauth_scope,
            self.sasl_oauth_cafile,
        )

    def _registry(self, url: SecretStr) -> Registry:
        token = None
        if self.schema_registry_token_file:
            token = partial(read_token, self.schema_registry_token_file)
        elif self.schema_registry_token:
            token = partial(checked, _revealed(self.schema_registry_token), "schema_registry_token")
        return Registry(
            _revealed(url),
            token,
            self.schema_registry_cafile,
            self.schema_registry_certfile,
            self.schema_registry_keyfile,
        )


def _revealed(secret: SecretStr | None) -> str:
    return secret.get_secret_value() if secret else ""


def _require_privacy(name: str, url: SecretStr) -> None:
    try:
        parts = urlsplit(_revealed(url))
    except ValueError:  # its message may quote the URL
        raise ValueError(f"{name} is not a URL") from None
    if parts.scheme != "https" and parts.hostname not in ("localhost", "127.0.0.1", "::1"):
        raise ValueError(f"{name} must begin with https://, or secrets would travel in the clear")


def _require_aws_identity() -> None:
    import botocore.exceptions  # slow to import
    import botocore.session

    try:
        session = botocore.session.Session()
        if not session.get_config_variable("region"):
            raise SrdaError("AWS_MSK_IAM needs the cluster's region: set AWS_DEFAULT_REGION")
        if not session.get_credentials():
            raise SrdaError("AWS_MSK_IAM found no AWS credentials; set them as for the AWS CLI")
    except botocore.exceptions.BotoCoreError as error:
        raise SrdaError(f"AWS_MSK_IAM cannot load AWS credentials: {error}") from None
