"""The settings of a server or a worker."""

import ipaddress
import json
import os
import re
import secrets
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, Self

import typer
from filelock import BaseFileLock, FileLock, Timeout
from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from phasecast.errors import PhasecastError
from phasecast.io.files import open_atomic_writer
from phasecast_client.api.connection import TOKEN_FORMAT_MESSAGE, TOKEN_PATTERN


class Settings(BaseSettings):
    """Settings. Each field that is not passed is read from the variable PHASECAST_<FIELD>."""

    model_config = SettingsConfigDict(
        env_prefix="PHASECAST_", env_ignore_empty=True, frozen=True, allow_inf_nan=False
    )

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    data: Path = Field(default_factory=lambda: Path(typer.get_app_dir("phasecast")))
    device: str = "auto"
    token: SecretStr = SecretStr("")
    no_token: bool = False
    tls_cert: Path | None = None
    tls_key: Path | None = None
    database: SecretStr = SecretStr("")
    files: str = ""
    advertise: str = ""
    lease_s: float = Field(15, ge=1, le=3600)
    max_stored_gb: float = Field(100, gt=0)
    max_memory_gb: float | None = Field(None, ge=1, le=1e6)
    model_timeout_s: float = Field(60, gt=0, le=86400)
    work_timeout_s: float = Field(1800, gt=0, le=86400)
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @field_validator("log_level", mode="before")
    @classmethod
    def _normalise_log_level(cls, level: str) -> str:
        return level.strip().lower()

    @classmethod
    def from_options(cls, **options: Any) -> Self:
        """Create settings from a command's `options` and the environment.

        An option that is None was omitted, and falls back to its environment variable.
        """
        try:
            settings = cls(**{key: value for key, value in options.items() if value is not None})
        except ValidationError as error:
            first_error = error.errors()[0]
            name = str(first_error["loc"][0])
            source = f"--{name}" if options.get(name) is not None else f"PHASECAST_{name.upper()}"
            raise PhasecastError(f"{source}: {first_error['msg']}.") from None
        _reject_misspelt_variables()
        if bool(settings.database.get_secret_value()) != bool(settings.files):
            raise PhasecastError(
                "A shared store needs both PHASECAST_DATABASE, a Postgres URL, and "
                "PHASECAST_FILES, a directory or an s3:// URL that every machine can access."
            )
        return settings

    def serialise_for_worker(self) -> str:
        """Serialise every setting except the token as one line of JSON."""
        overrides = {"token": "", "database": self.database.get_secret_value()}
        return json.dumps(self.model_dump(mode="json") | overrides)

    def create_data_directory(self) -> None:
        """Create the data directory with mode 0700, unless it exists."""
        with _convert_os_errors():
            self.data.mkdir(0o700, parents=True, exist_ok=True)

    def lock_data_directory(self) -> BaseFileLock:
        """Acquire and return the data directory's exclusive lock, without blocking."""
        self.create_data_directory()
        with _convert_os_errors():
            try:
                lock = FileLock(self.data / "server.lock", thread_local=False)
                return lock.acquire(blocking=False).lock
            except Timeout as error:
                raise PhasecastError(
                    f"Another server uses {self.data}. Stop it, or change --data."
                ) from error

    def validate_tls_files(self) -> None:
        """Raise PhasecastError if `tls_cert` or `tls_key` is set and the pair cannot be loaded."""
        if self.tls_cert or self.tls_key:
            try:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain(self.tls_cert or "", self.tls_key, password="")
            except OSError as error:
                raise PhasecastError(
                    f"Cannot use the certificate {self.tls_cert or '(none)'} with the key "
                    f"{self.tls_key or '(none)'}: "
                    f"{error.strerror}. Give both as PEM files, with no password."
                ) from error

    @property
    def token_file(self) -> Path:
        """The path of the stored token."""
        return self.data / "token"

    @property
    def is_token_set(self) -> bool:
        """Whether `token` is set to a non-blank value."""
        return bool(self.token.get_secret_value().strip())

    def resolve_token(self) -> str | None:
        """Return PHASECAST_TOKEN, or else the stored token, which the first call creates.

        Returns None with `no_token`.
        """
        if self.no_token:
            if not is_loopback(self.host):
                raise PhasecastError(
                    f"--no-token needs a loopback --host, such as 127.0.0.1, not {self.host!r}."
                )
            if self.is_token_set:
                raise PhasecastError("--no-token contradicts PHASECAST_TOKEN. Remove one of them.")
            return None
        token = self.token.get_secret_value().strip() or self._read_or_create_token()
        if not re.fullmatch(TOKEN_PATTERN, token):
            raise PhasecastError(TOKEN_FORMAT_MESSAGE)
        return token

    def _read_or_create_token(self) -> str:
        self.create_data_directory()
        with _convert_os_errors(), FileLock(self.data / "token.lock"):
            with suppress(FileNotFoundError):
                if token := self.token_file.read_text("utf-8-sig", "replace").strip():
                    return token
            token = secrets.token_urlsafe(32)
            with open_atomic_writer(self.token_file, private=True) as file:
                file.write(f"{token}\n".encode())
        return token


@contextmanager
def _convert_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PhasecastError(f"Cannot use {error.filename}: {error.strerror}.") from error


def _reject_misspelt_variables() -> None:
    """Raise PhasecastError for a variable whose name nearly matches a setting's.

    Ignoring it could leave a server without its token or its database.
    """
    valid_names = [*Settings.model_fields, "url", "ca_file"]
    for variable in os.environ:
        prefix, _, name = variable.lower().partition("_")
        matches = get_close_matches(name, valid_names, 1, 0.85) if prefix == "phasecast" else []
        if matches and name not in valid_names:
            raise PhasecastError(
                f"{variable} is not a setting. Did you mean PHASECAST_{matches[0].upper()}?"
            )


def is_loopback(host: str) -> bool:
    """Return whether `host` is a loopback IP address or "localhost"."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
