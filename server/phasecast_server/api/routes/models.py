"""Routes for uploaded ONNX models."""

from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, File, Form, Response, UploadFile

from phasecast.onnx_models.model import Model
from phasecast_server.api.bench_input import BenchFieldDep
from phasecast_server.api.dependencies import (
    BINARY_MEDIA_TYPE,
    EngineDep,
    ModelRepositoryDep,
    make_attachment_response,
    restrict_form_fields,
    validate_name,
)
from phasecast_server.processes.isolated_tasks import validate_in_subprocess
from phasecast_server.storage.repositories.models import ModelVersion

router = APIRouter(prefix="/models", tags=["models"])


@router.post(
    "",
    status_code=201,
    dependencies=[
        restrict_form_fields("model", "name", "inputs", "outputs", "bench", "plane", "multiple")
    ],
)
async def upload_model(
    engine: EngineDep,
    models: ModelRepositoryDep,
    model: Annotated[UploadFile, File(description="One ONNX file.")],
    name: Annotated[str, Form(description="An existing name gets a new version.")],
    training_bench: BenchFieldDep,
    inputs: Annotated[str | None, Form(description="Such as amplitude, or srgb,nearness.")] = None,
    outputs: Annotated[str | None, Form(description="Such as phase, or real,imaginary.")] = None,
    plane: Annotated[str | None, Form(description="The output plane: panel or picture.")] = None,
    multiple: Annotated[
        int | None, Form(description="Input sizes must be multiples of this.")
    ] = None,
) -> ModelVersion:
    """Validate a model by running it once, and store it. A Phasecast export needs only a name."""
    validate_name(name)

    def store_model() -> ModelVersion:
        loaded = Model.load(
            model.file,
            inputs=inputs,
            outputs=outputs,
            bench=training_bench,
            plane=plane,
            multiple=multiple,
        )
        psnr_db = validate_in_subprocess(loaded, str(engine.device.torch), models.timeout_s)
        return replace(models.add(name, loaded), psnr_db=psnr_db)

    return await engine.run_in_background(store_model)


@router.get("")
def list_models(models: ModelRepositoryDep) -> list[ModelVersion]:
    """List every version of every model."""
    return models.list_versions()


@router.get("/{name}")
def list_versions(name: str, models: ModelRepositoryDep) -> list[ModelVersion]:
    """List the versions of one model."""
    return models.list_versions(name)


@router.get(
    "/{name}/{version}",
    response_class=Response,
    responses={200: {"content": {BINARY_MEDIA_TYPE: {}}}},
)
def download_model(name: str, version: str, models: ModelRepositoryDep) -> Response:
    """Download a model file as it was uploaded. `version` is a number or `latest`."""
    (model_version,) = models.list_versions(name, version)
    return make_attachment_response(
        models.read_file(model_version), f"{model_version.name}-{model_version.version}.onnx"
    )


@router.delete("/{name}", status_code=204)
def delete_model(name: str, models: ModelRepositoryDep) -> None:
    """Delete every version of a model, unless a display uses one."""
    models.delete(models.list_versions(name))


@router.delete("/{name}/{version}", status_code=204)
def delete_version(name: str, version: str, models: ModelRepositoryDep) -> None:
    """Delete one version of a model, unless a display uses it."""
    models.delete(models.list_versions(name, version))
