import sqlite3
from contextlib import closing

import numpy as np
import pytest
import safetensors.numpy
import sqlalchemy
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from phasecast import Alignment, Bench, PhasecastError, Renderer
from phasecast_server.render_config import RenderConfig
from phasecast_server.storage.repositories.calibrations import CalibrationRepository
from phasecast_server.storage.repositories.datasets import DatasetRepository
from phasecast_server.storage.repositories.displays import DisplayRepository
from phasecast_server.storage.repositories.jobs import JobRepository
from phasecast_server.storage.repositories.models import ModelRepository
from phasecast_server.storage.schema import SCHEMA
from phasecast_server.storage.store import Store
from support.onnx_graphs import build_onnx_graph
from support.sample_data import COLOUR_BENCH, GREY_BENCH

# Never edit this: every later release must open it.
SCHEMA_0001 = """
CREATE TABLE alembic_version (
    version_num VARCHAR(32) NOT NULL, CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num));
INSERT INTO alembic_version VALUES ('0001');
CREATE TABLE displays (
    name VARCHAR(64) NOT NULL, bench JSON NOT NULL, method VARCHAR(128) NOT NULL,
    PRIMARY KEY (name));
INSERT INTO displays VALUES ('lab', '{"width": 160, "height": 96, "pitch_um": 8.0,
    "wavelengths_nm": [520.0], "distance_mm": 28.0, "roi_width": 128, "roi_height": 72,
    "iris": 0.7, "depth_range_mm": 6.0, "bits": 10}', 'fine');
"""
SCHEMA_0002 = """
UPDATE alembic_version SET version_num = '0002';
CREATE TABLE models (
    name VARCHAR(64) NOT NULL, version INTEGER NOT NULL, card JSON NOT NULL,
    sha256 VARCHAR(64) NOT NULL, bytes INTEGER NOT NULL, file BLOB, PRIMARY KEY (name, version));
INSERT INTO models VALUES ('gone', 1, '{}', '', 1, NULL);
INSERT INTO models VALUES ('mine', 2, '{"inputs": ["amplitude"], "outputs": ["phase"], "bench":
    {"width": 160, "height": 96, "pitch_um": 8.0, "wavelengths_nm": [520.0], "distance_mm": 28.0,
    "roi_width": 128, "roi_height": 72, "iris": 1.0, "depth_range_mm": 0.0, "bits": 8},
    "plane": "panel", "multiple": 1, "tolerance": 0.005, "portable": false, "blur_px": 0,
    "network": "", "size": "shipped", "format": 1}', '', 1, x'FILE');
"""
SCHEMA_0003 = """
UPDATE alembic_version SET version_num = '0003';
ALTER TABLE displays ADD COLUMN alignment JSON DEFAULT '{}' NOT NULL;
UPDATE displays SET alignment = '{"sign": -1, "flip_x": true, "flip_y": false, "rotation_deg": 90,
    "focus_mm": 1.5, "carrier_x_mrad": 2, "carrier_y_mrad": -3, "zernike_nm": {"5": 40}}';
"""
SCHEMA_0004 = """
UPDATE alembic_version SET version_num = '0004';
ALTER TABLE models ADD COLUMN weights BLOB;
CREATE TABLE jobs (
    id VARCHAR(32) NOT NULL, kind VARCHAR(32) NOT NULL, options JSON NOT NULL,
    created FLOAT NOT NULL, state VARCHAR(16) NOT NULL, attempt INTEGER NOT NULL,
    step INTEGER NOT NULL, steps INTEGER NOT NULL, curve JSON NOT NULL, result JSON NOT NULL,
    error TEXT, PRIMARY KEY (id));
INSERT INTO jobs VALUES ('0123456789ab', 'train', '{"network": "fast"}', 1.5, 'cancelled', 2, 7, 9,
    '[{"step": 7, "loss": 0.5, "db": 20}]', '{}', NULL);
CREATE TABLE datasets (
    name VARCHAR(64) NOT NULL, id VARCHAR(32) NOT NULL, pictures INTEGER NOT NULL,
    pairs INTEGER NOT NULL, bytes BIGINT NOT NULL, skipped JSON NOT NULL, PRIMARY KEY (name));
INSERT INTO datasets VALUES ('mine', 'abc', 2, 1, 99, '{"a.txt": "It is not a picture."}');
CREATE TABLE calibrations (
    display VARCHAR(64) NOT NULL, version INTEGER NOT NULL, id VARCHAR(32) NOT NULL,
    created FLOAT NOT NULL, active BOOLEAN NOT NULL, bench JSON NOT NULL, report JSON NOT NULL,
    file BLOB, PRIMARY KEY (display, version), UNIQUE (id));
INSERT INTO calibrations VALUES ('lab', 3, 'def', 2.5, 1, 'BENCH', 'REPORT', x'FILE');
"""
BENCH_1 = """{"width": 32, "height": 16, "pitch_um": 8.0, "wavelengths_nm": [520.0],
    "distance_mm": 0.0, "roi_width": 32, "roi_height": 16, "iris": 0.7, "depth_range_mm": 0.0,
    "bits": 8}"""
REPORT_1 = """{"wavelength_nm": 520.0, "held_out_error": 0.01, "ideal_error": 0.7,
    "left_out": {"frame-03": "dark"}, "white": 0.6, "wavefront_waves": 0.1, "phase_range_pi": 4,
    "crosstalk": 0, "undiffracted": 0, "distance_error_mm": 0, "variation_waves": 0,
    "camera_scale": 1.5, "camera_turn_deg": 90, "camera_mirrored": true}"""


def make_format_1_calibration():
    """Return the calibration of an ideal bench whose panel has a phase range of two turns."""
    metadata = f"""{{"format": 1, "fits": [{{"bench": {BENCH_1}, "report": {REPORT_1},
        "sensor": [40, 50], "dark": 60, "gamma": 1}}]}}"""
    zero_shapes = {"wavefront": (16, 32), "undiffracted": (16, 32, 2), "distance_error_mm": ()}
    zero_shapes |= {"pupil": 25, "variation": (3, 5), "pixel_map": (2, 33, 33)}
    arrays = {name: np.zeros(shape, "f4") for name, shape in zero_shapes.items()}
    arrays |= {"beam": np.ones((16, 32), "f4"), "crosstalk": np.diag([1, 0, 0]).astype("f4")}
    arrays |= {"response": np.linspace(-2, 2, 256, dtype="f4") * np.pi, "sheet": np.ones(3, "u1")}
    tensors = {f"0/{name}": array for name, array in arrays.items()}
    return safetensors.numpy.save(tensors | {"calibration": np.frombuffer(metadata.encode(), "u1")})


def run_sql_script(directory, script):
    with closing(sqlite3.connect(directory / "phasecast.sqlite")) as database:
        database.executescript(script)


def read_render_configs(directory):
    return {
        record.name: record.render_config
        for record in DisplayRepository(Store(directory)).list_records()
    }


def read_alignments(directory):
    return {
        record.name: record.alignment
        for record in DisplayRepository(Store(directory)).list_records()
    }


def test_display_changes_persist_after_reopening(tmp_path):
    directory = tmp_path / "odd ?%s name"
    directory.mkdir()
    displays = DisplayRepository(Store(directory))
    for name, bench in (("a", GREY_BENCH), ("b", GREY_BENCH), ("a", COLOUR_BENCH)):
        displays.save(name, RenderConfig(bench, "fast"))
    displays.delete("b")
    assert read_render_configs(directory) == {"a": RenderConfig(COLOUR_BENCH, "fast")}


def test_schema_0001_migrates_without_data_loss(tmp_path):
    run_sql_script(tmp_path, SCHEMA_0001)
    bench = Bench(160, 96, 8.0, (520.0,), 28.0, 128, 72, 0.7, 6.0, 10)
    assert read_render_configs(tmp_path) == {"lab": RenderConfig(bench, "fine")}
    assert read_alignments(tmp_path) == {"lab": Alignment()}


def test_schema_0002_migrates_without_data_loss(tmp_path):
    file = build_onnx_graph("Mul(x, three)")
    run_sql_script(tmp_path, SCHEMA_0001 + SCHEMA_0002.replace("FILE", file.hex()))
    models = ModelRepository(Store(tmp_path))
    assert [record.method for record in models.list_versions()] == ["model:mine@2"]
    model = models.load_method("model:mine").model
    assert (model.data, model.card.bench.distance_mm) == (file, 28)
    assert Renderer(GREY_BENCH, model).render(np.full((72, 128), 255, np.uint8)).levels.max() == 122
    assert models.add("gone", model).version == 2


def test_schema_0003_migrates_without_data_loss(tmp_path):
    run_sql_script(tmp_path, SCHEMA_0001 + SCHEMA_0002.replace("FILE", "00") + SCHEMA_0003)
    assert read_alignments(tmp_path) == {"lab": Alignment(-1, True, False, 90, 1.5, 2, -3, {5: 40})}


def test_schema_0004_and_calibration_format_1_migrate_without_data_loss(tmp_path):
    schema_0004 = SCHEMA_0004.replace("BENCH", BENCH_1).replace("REPORT", REPORT_1)
    schema_0004 = schema_0004.replace("FILE", make_format_1_calibration().hex())
    run_sql_script(
        tmp_path, SCHEMA_0001 + SCHEMA_0002.replace("FILE", "00") + SCHEMA_0003 + schema_0004
    )
    store = Store(tmp_path)
    job = JobRepository(store).get("0123456789ab")
    dataset = DatasetRepository(store).get("mine")
    assert (job.state, job.step, job.curve[0]["db"], dataset.pairs) == ("cancelled", 7, 20, 1)
    (record,) = CalibrationRepository(store).list_records("lab")
    assert (record.version, record.active, record.report["left_out"]) == (
        3,
        True,
        {"frame-03": "dark"},
    )
    renderer = Renderer(record.bench, calibration=CalibrationRepository(store).load([record.id]))
    levels = renderer.render(np.zeros((16, 32), np.uint8)).levels[0, 6:10, 14:18]
    # Black is two phases that are half a turn apart: a quarter of this panel's levels.
    assert np.abs(np.diff(levels.astype(int))).mean() == pytest.approx(64, abs=3)


def test_migrations_produce_the_declared_schema(tmp_path):
    Store(tmp_path)
    with sqlalchemy.create_engine(f"sqlite:///{tmp_path}/phasecast.sqlite").connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), SCHEMA) == []


def test_newer_or_corrupt_database_is_rejected_and_not_modified(tmp_path):
    file = tmp_path / "phasecast.sqlite"
    run_sql_script(tmp_path, SCHEMA_0001.replace("0001", "9999"))
    for data, expected_message in (
        (file.read_bytes(), "later release"),
        (b"no database" * 99, "not a database"),
    ):
        file.write_bytes(data)
        with pytest.raises(PhasecastError, match=expected_message):
            Store(tmp_path)
        assert file.read_bytes() == data


def test_delete_orphans_keeps_user_directories(tmp_path):
    store = Store(tmp_path)
    for directory in (
        "datasets/photos",
        "jobs/last-tuesday",
        f"datasets/{'a' * 32}",
        f"jobs/{'a' * 12}",
    ):
        store.file_store.write(f"{directory}/a.png", b"x")
    JobRepository(store).delete_orphans()
    DatasetRepository(store).delete_orphans()
    assert {file.parent.name for file in tmp_path.rglob("a.png")} == {"photos", "last-tuesday"}
