"""Run the manual's examples unmodified, and check its links, commands and options."""

import os
import re
import subprocess
import sys
import tomllib
from contextlib import closing
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
import typer

from phasecast import Renderer
from phasecast.cli import build_application
from phasecast.evaluation.simulation import simulate_all_in_focus
from phasecast.lenses.design import create_task
from phasecast.methods.registry import Method
from phasecast.networks.weight_files import get_pretrained_path
from phasecast_client.driver import drive
from phasecast_client.screens import SCREENS, open_screen
from phasecast_server.jobs.context import JobContext
from phasecast_server.storage.repositories.jobs import JobRepository
from phasecast_server.storage.store import Store
from support.sample_data import (
    COLOUR_BENCH,
    GREY_BENCH,
    ROOT,
    encode_image_bytes,
    make_sample_image,
    make_sample_scene,
    read_doc_example,
)

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
COMMAND = typer.main.get_command(build_application())
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])


@pytest.mark.parametrize(
    ("page", "language", "index", "output_name"),
    [
        ("docs/getting-started/quickstart.md", "sh", 0, "hologram.png"),
        ("docs/reference/python-api.md", "python", 0, "hologram.png"),
        ("docs/reference/python-api.md", "python", 1, "hologram.png"),
        ("docs/guides/depth.md", "sh", 0, "sweep.gif"),
        ("docs/guides/depth.md", "python", 0, "hologram.png"),
        ("docs/guides/scene-types.md", "sh", 0, "hologram.png"),
        ("docs/guides/spot-arrays.md", "sh", 0, "hologram.png"),
        ("docs/guides/spot-arrays.md", "python", 0, "hologram.png"),
        ("docs/guides/lens-design.md", "python", 0, "edof/report.png"),
        ("docs/concepts/methods.md", "sh", 0, "comparison.png"),
        ("docs/guides/onnx-models.md", "sh", 0, "hologram.png"),
        ("docs/guides/alignment.md", "python", 0, "hologram.png"),
        ("docs/guides/ghost-imaging.md", "sh", 0, "object.npy"),
        ("docs/guides/ghost-imaging.md", "python", 0, "object.npy"),
    ],
)
@pytest.mark.large
def test_example_writes_output_file(open_server, tmp_path, page, language, index, output_name):
    image, nearness = make_sample_scene(COLOUR_BENCH)
    (tmp_path / "bench.toml").write_text(read_doc_example("docs/concepts/bench.md", "toml"))
    (tmp_path / "picture.png").write_bytes(encode_image_bytes(image))
    (tmp_path / "depth.png").write_bytes(encode_image_bytes((65535 * nearness).astype("uint16")))
    code = read_doc_example(page, language, index).replace("http://127.0.0.1:8000", open_server.url)
    argv = ["sh", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
    subprocess.run(argv, cwd=tmp_path, env={**os.environ, "PATH": PATH}, check=True)
    min_bytes = 4096 if output_name == "object.npy" else 100_000
    assert (tmp_path / output_name).stat().st_size > min_bytes


@pytest.mark.parametrize(
    "page", ["docs/guides/onnx-models.md", "docs/guides/video.md", "docs/guides/jobs.md"]
)
@pytest.mark.large
def test_example_sends_frame_to_display(open_server, tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "picture.png").write_bytes(encode_image_bytes(make_sample_scene(COLOUR_BENCH)[0]))
    (tmp_path / "mine.onnx").write_bytes(
        get_pretrained_path("tensor-holography", ".onnx").read_bytes()
    )
    previous_seq = open_server.client.put_display("lab", COLOUR_BENCH.to_dict()).seq
    exec(read_doc_example(page, "python").replace("http://127.0.0.1:8000", open_server.url))
    assert open_server.client.display("lab").seq > previous_seq


def test_authentication_example_authenticates_curl(server, tmp_path):
    (tmp_path / "token").write_text(server.token)
    code = read_doc_example("docs/operations/authentication.md", "sh").replace(
        "http://127.0.0.1:8000", server.url
    )
    environment = {**os.environ, "PATH": PATH, "PHASECAST_DATA": str(tmp_path), "no_proxy": "*"}
    subprocess.run(["sh", "-ec", code], cwd=tmp_path, env=environment, check=True)
    assert "version" in (tmp_path / "status.json").read_text()


def test_calibration_example_writes_frames(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(read_doc_example("docs/guides/calibration.md", "python"))
    assert (tmp_path / "frames/frame-63.png").exists()


def test_camera_example_overrides_task_defaults():
    camera = create_task(
        "edof", tomllib.loads(read_doc_example("docs/reference/lens-camera.md", "toml"))
    ).camera
    assert (camera.levels, camera.depths) == (8, 21)


def install_example_module(monkeypatch, name, index):
    module = ModuleType(name)
    exec(read_doc_example("docs/internals/architecture.md", "python", index), module.__dict__)
    monkeypatch.setitem(sys.modules, name, module)
    return module


def test_method_example_renders(monkeypatch):
    install_example_module(monkeypatch, "phasecast.methods.kinoform", 0)
    renderer = Renderer(GREY_BENCH, Method("kinoform", "The field's phase alone.", "kinoform"))
    spot = np.pad(np.full((2, 2), 255, np.uint8), ((20, 50), (90, 36)))
    intensity = simulate_all_in_focus(renderer.render(spot))[0]
    assert np.unravel_index(intensity.argmax(), intensity.shape) == pytest.approx(
        (20.5, 90.5), abs=1
    )


def test_screen_example_receives_frame(open_server, monkeypatch, tmp_path):
    install_example_module(monkeypatch, "phasecast_client.screens.arrays", 1)
    monkeypatch.setitem(SCREENS, "array", "arrays:ArrayScreen")
    open_server.client.put_display("arrays", GREY_BENCH.to_dict())
    open_server.client.show("arrays", make_sample_image(GREY_BENCH))
    with closing(
        drive(open_server.url, "arrays", open_screen(f"array:{tmp_path}/a.npy"))
    ) as frames:
        next(frames)
    expected = Renderer(GREY_BENCH).render(make_sample_image(GREY_BENCH)).levels[0]
    assert np.array_equal(np.load(tmp_path / "a.npy"), expected)


def test_job_example_resumes_after_interruption(monkeypatch, tmp_path):
    store = Store(tmp_path)
    job_repository = JobRepository(store)
    job = job_repository.add("count", {"steps": 5})
    job_repository.advance(job_repository.begin_attempt(job.id, job.attempt, "one"), step=3)
    context = JobContext(store, job_repository, None, "cpu", tmp_path, None)
    install_example_module(monkeypatch, "counting", 2).run(
        job_repository.begin_attempt(job.id, job.attempt, "other"), context
    )
    finished_job = job_repository.get(job.id)
    assert finished_job.state == "done"
    assert finished_job.step == 5
    assert finished_job.result == {"counted": 5}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_has_valid_links_commands_and_options(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", text):
        linked_file = page.parent / (target or page.name)
        assert linked_file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", linked_file.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
    for line in re.findall(r"(?:^ *|`)phasecast ([a-z][^`#&>\n]*)", text, re.MULTILINE):
        command = COMMAND
        argv = line.split()
        while argv and hasattr(command, "commands"):
            command = command.commands[argv.pop(0)]
        options = {
            name for param in command.params for name in (*param.opts, *param.secondary_opts)
        }
        assert {argument for argument in argv if re.match("--?[a-z]", argument)} <= options, line


def test_readme_links_to_every_page():
    targets = re.findall(r"\]\((docs/[^)#]+\.md)", (ROOT / "README.md").read_text())
    assert {ROOT / target for target in targets} == set(ROOT.glob("docs/**/*.md"))
