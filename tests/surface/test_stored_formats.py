"""The keys of the files and database rows that later releases must read."""

import io
import json
import re
import sqlite3
import tomllib
from contextlib import closing
from dataclasses import replace

import numpy as np
import onnx
import pytest
from PIL import Image
from safetensors import safe_open

from phasecast import (
    Bench,
    LensDesign,
    LensTuning,
    Renderer,
    Training,
    VirtualBench,
    calibrate,
    export,
    make_mask,
)
from phasecast.lenses.design import create_task
from phasecast.lenses.tasks import TASKS
from support.calibration import save_calibration_captures
from support.lenses import CAMERA
from support.processes import Server
from support.sample_data import (
    GREY_BENCH,
    VOLUME_BENCH,
    encode_image_bytes,
    make_sample_image,
    make_sample_scene,
)

SMALL_BENCH = Bench(64, 48, 8.0, (520.0,), 0.0, 48, 32, iris=0.7)
TABLE_NAMES = "calibrations datasets displays jobs lenses models nodes stamps tokens"
OPTIMISER_KEY = re.compile(r"(\d+)/\d+/(\w+)")


class CheckpointWrittenError(Exception):
    """Stops a run once its checkpoint exists."""


def list_key_paths(value, prefix=""):
    """Return the sorted paths of all keys in JSON data, such as `fits[].bench.width`."""
    paths = set()
    if isinstance(value, dict):
        for key, child in value.items():
            path = f"{prefix}.{key}" if prefix else key
            paths.update(list_key_paths(child, path) or [path])
    elif isinstance(value, list):
        for child in value:
            paths.update(list_key_paths(child, f"{prefix}[]"))
    return sorted(paths)


def describe_safetensors(path, json_tensor=None):
    """List a file's keys. Of a module's tensors it lists the prefix: test_tensor_names has them."""
    with safe_open(path, "np") as file:
        metadata = file.metadata() or {}
        for key in metadata.keys() & {"card", "camera"}:
            metadata[key] = json.loads(metadata[key])
        names = {OPTIMISER_KEY.sub(r"\1/INDEX/\2", name) for name in file.keys()}  # noqa: SIM118
        description = {
            "metadata": list_key_paths(metadata),
            "tensors": sorted({re.sub(r"\..*", ".*", name) for name in names}),
        }
        if json_tensor:
            document = json.loads(file.get_tensor(json_tensor).tobytes())
            description[json_tensor] = list_key_paths(document)
    return description


def describe_onnx(path):
    model = onnx.load(path)
    metadata = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    return {
        "metadata": list_key_paths(metadata),
        "inputs": [port.name for port in model.graph.input],
        "outputs": [port.name for port in model.graph.output],
    }


def connect_database(server):
    return closing(sqlite3.connect(server.data / "phasecast.sqlite", timeout=30, autocommit=True))


def query_column(database, query, *parameters):
    return sorted({row[0] for row in database.execute(query, parameters)})


def test_table_columns(server, assert_snapshot):
    query = "SELECT name || ' ' || type FROM pragma_table_info(?)"
    with connect_database(server) as database:
        tables = {name: query_column(database, query, name) for name in TABLE_NAMES.split()}
    assert_snapshot("table_columns", tables)


def test_display_row(server, assert_snapshot):
    server.client.put_display("surface-row", SMALL_BENCH.to_dict(), "double-phase")
    try:
        server.client.align("surface-row", flip_x=True, zernike_nm={5: 40})
        with connect_database(server) as database:
            query = "SELECT bench, alignment FROM displays WHERE name = 'surface-row'"
            bench, alignment = map(json.loads, database.execute(query).fetchone())
    finally:
        server.client.delete_display("surface-row")
    assert_snapshot("display_row", list_key_paths({"bench": bench, "alignment": alignment}))


def test_hologram_png_texts(assert_snapshot):
    hologram = Renderer(SMALL_BENCH, "double-phase").render(make_sample_image(SMALL_BENCH))
    png = replace(hologram, depth_reading="disparity", drive=True).to_png()
    assert_snapshot("hologram_png", dict(sorted(Image.open(io.BytesIO(png)).text.items())))


def test_calibration_file(tmp_path, assert_snapshot):
    path = tmp_path / "calibration.safetensors"
    VirtualBench(GREY_BENCH).make_true_calibration().save(path)
    assert_snapshot("calibration_file", describe_safetensors(path, "calibration"))


@pytest.mark.large
def test_calibration_checkpoint(tmp_path, assert_snapshot):
    def stop_at_checkpoint(*_):
        if any(tmp_path.glob("*.checkpoint")):
            raise CheckpointWrittenError

    captures = save_calibration_captures(VirtualBench(GREY_BENCH), tmp_path / "captures")
    with pytest.raises(CheckpointWrittenError):
        calibrate(GREY_BENCH, None, captures, report=stop_at_checkpoint, checkpoints=tmp_path)
    (path,) = tmp_path.glob("*.checkpoint")
    with safe_open(path, "np") as file:
        metadata = file.metadata()  # Resuming compares the values, which include a repr of Bench.
    description = describe_safetensors(path) | {"metadata": dict(sorted(metadata.items()))}
    assert_snapshot("calibration_checkpoint", {path.name: description})


@pytest.mark.large
@pytest.mark.parametrize("name", ["fast", "unrolled"])
def test_training_files(name, tmp_path, assert_snapshot):
    def describe_checkpoint(*_):
        (path,) = tmp_path.glob("*.checkpoint")
        files[path.name] = describe_safetensors(path)

    files = {}
    output = tmp_path / "weights.safetensors"
    if name == "fast":
        training = Training(name, output, SMALL_BENCH, steps=1)
    else:
        training = Training(name, output, mask=make_mask("random"), learn_mask=True, steps=1)
    training.run(describe_checkpoint)
    files[output.name] = describe_safetensors(output)
    export(output, tmp_path / "model.onnx")
    files["model.onnx"] = describe_onnx(tmp_path / "model.onnx")
    assert_snapshot(f"training_files_{name}", files)


@pytest.mark.large
def test_lens_files(tmp_path, assert_snapshot):
    directory = tmp_path / "lens"
    checkpoint_directory = tmp_path / "checkpoints"
    lens = LensDesign("edof", CAMERA, steps=1).run(checkpoint_directory=checkpoint_directory)
    lens.save(directory)
    decoder = onnx.load(directory / "decoder.onnx")
    assert "filters" in {tensor.name for tensor in decoder.graph.initializer}
    files = {
        "files": sorted(path.name for path in directory.iterdir()),
        "lens.safetensors": describe_safetensors(directory / "lens.safetensors", "notes"),
        "decoder.onnx": describe_onnx(directory / "decoder.onnx"),
        "camera.toml": sorted(tomllib.loads((directory / "camera.toml").read_text())),
        "tuned report": list_key_paths(
            LensTuning(lens, directory / "psf.npy", steps=1).run().report
        ),
    }
    for path in sorted(checkpoint_directory.iterdir()):
        files[path.name] = describe_safetensors(path)
    assert_snapshot("lens_files", files)


@pytest.mark.large
def test_lens_report_names(assert_snapshot):
    tasks = {name: create_task(name, None) for name in TASKS}
    names = {
        name: {"metric": task.metric, "baselines": sorted(task.make_baselines())}
        for name, task in tasks.items()
    }
    assert_snapshot("lens_report_names", names)


def run_each_job_kind(server, directory):
    """Run jobs of each kind to completion, and return their ids by label."""
    client = server.client
    picture, nearness = make_sample_scene(VOLUME_BENCH)
    (directory / "picture.png").write_bytes(encode_image_bytes(picture))
    (directory / "depth.png").write_bytes(encode_image_bytes((255 * nearness).astype(np.uint8)))
    captures = save_calibration_captures(VirtualBench(GREY_BENCH), directory / "captures")
    client.put_display("flat", GREY_BENCH.to_dict())
    client.put_display("deep", VOLUME_BENCH.to_dict())
    jobs = {"lens": client.jobs.wait(client.lenses.design("edof", CAMERA, steps=1).id)}
    with connect_database(server) as database:  # A part's workflow is deleted when it ends.
        database.executescript("""
            CREATE TABLE workflow_history AS SELECT name, queue_name FROM workflow_status;
            CREATE TRIGGER record_workflow AFTER INSERT ON workflow_status
            BEGIN INSERT INTO workflow_history VALUES (NEW.name, NEW.queue_name); END;
        """)
    jobs["lens tuning"] = client.lenses.tune(
        "edof", client.lenses.files("edof")["psf.npy"], steps=1
    )
    jobs["train"] = client.jobs.train("fast", bench=SMALL_BENCH.to_dict(), steps=1)
    jobs["render"] = client.jobs.render(
        directory / "picture.png", display="deep", depth=directory / "depth.png"
    )
    jobs["calibrate"] = client.calibrations.fit("flat", captures)
    return {label: client.jobs.wait(job.id).id for label, job in jobs.items()}


@pytest.mark.large
def test_job_rows_and_workflow_names(tmp_path, assert_snapshot):
    with Server(tmp_path / "data") as server:
        job_ids = run_each_job_kind(server, tmp_path)
    rows = {}
    with connect_database(server) as database:
        for label, job_id in sorted(job_ids.items()):
            query = "SELECT options, result, curve FROM jobs WHERE id = ?"
            options, result, curve = map(json.loads, database.execute(query, [job_id]).fetchone())
            if "workers" in result:
                result["workers"] = {}  # Its keys are host names.
            rows[label] = list_key_paths({"options": options, "result": result, "curve": curve})
        queries = {
            "workflows": "SELECT name || ' in queue ' || queue_name FROM workflow_history",
            "steps": "SELECT function_name FROM operation_outputs",
            "application": "SELECT application_name FROM workflow_status",
            "version": "SELECT application_version FROM workflow_status",
        }
        names = {label: query_column(database, query) for label, query in queries.items()}
    assert_snapshot("job_rows", rows)
    assert_snapshot("dbos_names", names)
