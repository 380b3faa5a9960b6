"""Save a data directory and a backup from the installed release, for later releases to open.

Run `PYTHONPATH=tests python tests/stored/make.py` once per release. Never edit older output.
"""

import shutil
import tempfile
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from phasecast import Bench, VirtualBench
from support.calibration import make_ground_truth_calibration
from support.lenses import design_small_lens
from support.onnx_graphs import build_onnx_graph
from support.processes import Server, wait_until
from support.sample_data import encode_image_bytes, make_sample_image

BENCH = Bench(64, 48, 8.0, (520.0,), 0.0, 48, 32, iris=0.7)


def populate_store(client, scratch_directory):
    (scratch_directory / "a.png").write_bytes(encode_image_bytes(make_sample_image(BENCH)))
    client.upload_model(
        "theirs", build_onnx_graph("Mul(x, three)"), inputs="amplitude", outputs="phase"
    )
    client.put_display("hosted", BENCH.to_dict(), "model:theirs")
    client.align("hosted", flip_x=True, zernike_nm={5: 40})
    client.put_display("lab", BENCH.to_dict())
    client.calibrations.upload("lab", make_ground_truth_calibration(VirtualBench(BENCH)).to_bytes())
    client.datasets.upload("cards", scratch_directory / "a.png")
    options = {"dataset": "cards", "display": "lab", "steps": 30, "checkpoint_every": 1}
    job_id = client.jobs.train("fast", **options).id
    wait_until(lambda: client.jobs.get(job_id).step > 2)
    client.jobs.cancel(job_id)
    client.jobs.wait(client.jobs.render(scratch_directory / "a.png", display="lab").id)
    client.lenses.upload(
        "edof", replace(design_small_lens(), sheet=design_small_lens().capture).to_bytes()
    )
    client.tokens.create("bench-pc", "drive", "lab")


if __name__ == "__main__":
    output_directory = Path(__file__).with_name(version("phasecast"))
    with tempfile.TemporaryDirectory() as scratch_directory:
        data_directory = Path(scratch_directory, "data")
        with Server(data_directory, token="correct-horse") as server:
            populate_store(server.client, Path(scratch_directory))
            with output_directory.with_name(f"{output_directory.name}.zip").open("xb") as file:
                server.client.backup(file)
        transient_files = shutil.ignore_patterns(
            "*.lock", "*.id", "live", "reserve", "*.scratch", ".*.part"
        )
        shutil.copytree(data_directory, output_directory, ignore=transient_files)
