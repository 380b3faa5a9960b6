"""Where models are stored: uploaded and trained ONNX models, versioned. All calls block."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import sqlalchemy as sql

from phasecast.errors import MethodError, ModelError
from phasecast.methods.registry import Method, find_method
from phasecast.networks.depth_conventions import DEPTH_CONVENTIONS
from phasecast.networks.model_card import ModelCard
from phasecast.onnx_models.model import Model
from phasecast_client.api.ghost import encode_mask_rows
from phasecast_server.errors import ConflictError, NotFoundError
from phasecast_server.storage.repositories.job_references import require_unused_by_jobs
from phasecast_server.storage.schema import DISPLAYS, MODELS, select_next_version
from phasecast_server.storage.store import Store

MAX_VERSIONS = 256
MODEL_PREFIX = "model:"

_IS_NOT_DELETED = MODELS.c.file.is_not(None)


@dataclass(frozen=True)
class ModelVersion:
    """One version of a stored model."""

    name: str
    version: int
    method: str  # the method name that selects it: model:NAME@VERSION
    bytes: int
    sha256: str
    card: dict[str, Any]
    psnr_db: float | None = None  # of the validation render, in the response to an upload


class ModelRepository:
    """Stored models. `timeout_s` limits one inference of a model that is loaded from here."""

    def __init__(self, store: Store, timeout_s: float = 60) -> None:
        self._store = store
        self.timeout_s = timeout_s

    def list_versions(
        self, name: str | None = None, version: str | None = None
    ) -> list[ModelVersion]:
        """Return all versions, those of the model `name`, or one `version`: a number or "latest".

        Raises NotFoundError if `name` is given and nothing matches.
        """
        columns = [column for column in MODELS.c if column.name not in ("file", "weights")]
        query = (
            sql.select(*columns).where(_IS_NOT_DELETED).order_by(MODELS.c.name, MODELS.c.version)
        )
        with self._store.begin_transaction() as connection:
            matches = [
                _parse_row(row)
                for row in connection.execute(query)
                if name in (None, row.name) and version in (None, "latest", str(row.version))
            ]
        if name is not None and not matches:
            requested = name[:64]
            if version not in (None, "latest"):
                requested += f"@{str(version)[:12]}"
            raise NotFoundError(f"There is no model {requested!r}. GET /v1/models lists them.")
        return matches[-1:] if version else matches

    def add(
        self,
        name: str,
        model: Model,
        weights: bytes | None = None,
        outer_connection: sql.Connection | None = None,
    ) -> ModelVersion:
        """Store `model` as the next version of `name`. With `weights`, it can be fine-tuned."""
        metadata: dict[str, Any] = {
            "bytes": len(model.data),
            "sha256": hashlib.sha256(model.data).hexdigest(),
            "card": model.card.to_dict(),
        }
        version = select_next_version(MODELS, MODELS.c.name == name)
        insert = MODELS.insert().values(
            name=name, version=version, file=model.data, weights=weights, **metadata
        )
        with self._store.begin_exclusive(outer_connection) as connection:
            count_query = sql.select(sql.func.count()).where(_IS_NOT_DELETED)
            if connection.execute(count_query).scalar_one() >= MAX_VERSIONS:
                raise ConflictError(f"The limit of {MAX_VERSIONS} models is reached. Delete one.")
            self._store.require_quota(len(model.data) + len(weights or b""), connection)
            version_number = connection.execute(insert.returning(MODELS.c.version)).scalar_one()
        return ModelVersion(
            name, version_number, f"{MODEL_PREFIX}{name}@{version_number}", **metadata
        )

    def read_weights(self, method: str, network: str) -> bytes:
        """Return the weights of the model `method`, which a job must have trained as `network`."""
        if not is_stored_model(method):
            raise MethodError(
                f"start_from must be shipped or {MODEL_PREFIX}NAME, not {method[:40]!r}."
            )
        record = self.get_version(method)
        with self._store.begin_transaction() as connection:
            data = connection.scalar(sql.select(MODELS.c.weights).where(*_match_row(record)))
        if data is None or record.card["network"] != network:
            raise MethodError(
                f"{record.method} was not trained as {network} by a job of this server."
            )
        return data

    def read_file(self, record: ModelVersion) -> bytes:
        """Return the ONNX file of `record`."""
        with self._store.begin_transaction() as connection:
            data = connection.scalar(sql.select(MODELS.c.file).where(*_match_row(record)))
        if data is None:
            raise NotFoundError(f"{record.method} has been deleted.")
        return data

    def delete(self, records: list[ModelVersion]) -> None:
        """Delete the files of `records`. The rows remain, so a version number is never reused."""
        methods = [record.method for record in records]
        display_query = DISPLAYS.select().where(DISPLAYS.c.method.in_(methods))
        with self._store.begin_exclusive() as connection:
            if display := connection.execute(display_query).first():
                raise ConflictError(
                    f"The display {display.name} uses {display.method}. Change it first."
                )
            for record in records:
                for option in ("method", "depth_model"):
                    require_unused_by_jobs(connection, option, [record.method], record.method)
                connection.execute(
                    MODELS.update().where(*_match_row(record)).values(file=None, weights=None)
                )

    def resolve_method_name(self, method: str) -> str:
        """Return the full name of `method`, with model:NAME resolved to its latest version."""
        return (
            self.get_version(method).method
            if is_stored_model(method)
            else self.load_method(method).name
        )

    def load_method(self, method: str) -> Method:
        """Return the built-in or stored `method`. The name is never interpreted as a path."""
        if is_stored_model(method):
            return Method.from_model(self.load_model(method))
        try:
            return find_method(method)
        except MethodError as error:
            raise MethodError(f"{error} An uploaded model is {MODEL_PREFIX}NAME.") from None

    def load_model(self, method: str) -> Model:
        """Load the stored model that `method` names."""
        record = self.get_version(method)
        card = ModelCard.from_json(json.dumps(record.card))
        return Model(record.method, self.read_file(record), card, self.timeout_s)

    def get_version(self, method: str) -> ModelVersion:
        """Return the version that `method` names: model:NAME or model:NAME@VERSION."""
        if not is_stored_model(method):
            raise MethodError(
                f"A stored model's name must be {MODEL_PREFIX}NAME, not {method[:40]!r}."
            )
        name, _, version = method.strip()[len(MODEL_PREFIX) :].partition("@")
        return self.list_versions(name.strip(), version.strip() or "latest")[0]

    def get_depth_version(self, name: str) -> ModelVersion:
        """Return the version of the depth model `name`, whose prefix model: is optional."""
        record = self.get_version(name if is_stored_model(name) else MODEL_PREFIX + name)
        if record.card["inputs"][0] not in DEPTH_CONVENTIONS:
            raise ModelError(f"depth_model is {record.method}, which is not a depth model.")
        return record

    def find_decoder(self, mask: np.ndarray) -> str | None:
        """Return the method name of the last listed ghost decoder for `mask`, or None."""
        decoders = [record for record in self.list_versions() if "mask" in record.card]
        if mask.ndim != 2 or not decoders:
            return None
        rows = encode_mask_rows(mask)
        for record in reversed(decoders):
            if record.card["mask"] == rows:
                return record.method
        return None


def is_stored_model(method: str) -> bool:
    """Return whether `method` names a stored model instead of a built-in method."""
    return method.strip().lower().startswith(MODEL_PREFIX)


def _parse_row(row: sql.Row[Any]) -> ModelVersion:
    method = f"{MODEL_PREFIX}{row.name}@{row.version}"
    return ModelVersion(row.name, row.version, method, row.bytes, row.sha256, row.card)


def _match_row(record: ModelVersion) -> tuple[sql.ColumnElement[bool], ...]:
    return MODELS.c.name == record.name, MODELS.c.version == record.version
