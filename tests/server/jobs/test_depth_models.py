"""A stored depth model in frame requests, live input, sequences and render jobs."""

import numpy as np
import pytest
from playwright.sync_api import expect

from phasecast import DepthEstimator, Hologram, Model, Renderer
from phasecast_client import ClientError, RefusedError
from support.depth_networks import build_depth_network, draw_approaching_object, draw_room
from support.processes import run_cli
from support.sample_data import VOLUME_BENCH, encode_image_bytes
from support.videos import encode_video

pytestmark = pytest.mark.large

NETWORK = build_depth_network(size="70, 70")
SHAPE = VOLUME_BENCH.roi_shape
FRAMES = draw_approaching_object(3, SHAPE)


def render_expected_levels(frames):
    depths = DepthEstimator(Model.load(NETWORK), "cpu").estimate_each(frames)
    renderer = Renderer(VOLUME_BENCH)
    return [renderer.render(*scene).levels for scene in zip(frames, depths, strict=True)]


def receive_levels(stream):
    stream.acknowledge(frame := stream.receive(60))
    return frame.levels


@pytest.fixture(scope="module")
def client(open_server):
    stored = open_server.client.upload_model("monocular", NETWORK)
    assert stored.card["inputs"] + stored.card["outputs"] == ["depth-anything", "disparity"]
    yield open_server.client
    open_server.client.delete_model("monocular")


def test_posted_and_live_frames_match_the_library(client):
    expected_levels = render_expected_levels(FRAMES)
    client.put_display("estimated", VOLUME_BENCH.to_dict())
    with client.stream("estimated") as stream, client.feed("estimated") as feed:
        for frame, expected in zip(FRAMES, expected_levels, strict=True):
            client.show("estimated", frame, depth_model="monocular")
            assert np.array_equal(receive_levels(stream), expected)
            feed.send(frame, depth_model="model:monocular@1")
            assert np.array_equal(receive_levels(stream), expected)
        for name, expected_message in (("absent", "no model 'absent'"), (3, "must be the name")):
            feed.send(FRAMES[0], depth_model=name)
            with pytest.raises(ClientError, match=expected_message):
                feed.finish()
    data = client.hologram(FRAMES[0], VOLUME_BENCH.to_dict(), depth_model="monocular")
    assert np.array_equal(Hologram.load(data, VOLUME_BENCH).levels, expected_levels[0])
    with pytest.raises(RefusedError, match="makes no hologram"):
        client.set_method("estimated", "model:monocular")
    with pytest.raises(RefusedError, match="Give only one"):
        client.show("estimated", FRAMES[0], FRAMES[0][..., 0], depth_model="monocular")


def test_console_offers_the_model_for_depth_and_not_as_a_method(client, page):
    client.put_display("estimated-console", VOLUME_BENCH.to_dict())
    page.goto(f"{client.url}/#estimated-console")
    expect(page.locator("#command")).to_contain_text("estimated-console")
    page.get_by_label("Depth model").select_option("monocular@1")
    expect(page.locator("#method")).not_to_contain_text("monocular")
    image = {"name": "a.png", "mimeType": "image/png", "buffer": encode_image_bytes(FRAMES[0])}
    page.locator("#source [name=picture]").set_input_files(image)
    expect(page.locator("#reading")).to_contain_text("estimated by a depth-anything model")


def test_job_matches_one_pass_across_chunks_and_a_scene_cut(client, tmp_path):
    frames = [*draw_approaching_object(31, SHAPE), *[draw_room(1, shape=SHAPE, seed=1)] * 2]
    path = encode_video(tmp_path / "film.mkv", frames)
    job = client.jobs.render(path, VOLUME_BENCH.to_dict(), depth_model="monocular")
    with pytest.raises(RefusedError, match=f"The job {job.id} uses"):
        client.delete_model("monocular")
    job = client.jobs.wait(job.id)
    assert job.result["chunk"] == 2
    files = client.jobs.download(job.id, tmp_path / "output")
    levels = [Hologram.load(file, VOLUME_BENCH).levels for file in files]
    assert np.array_equal(levels, render_expected_levels(frames))
    assert np.array_equal(levels[31], render_expected_levels(frames[31:32])[0])
    with pytest.raises(RefusedError, match="need a metric depth model"):
        client.jobs.render(path, VOLUME_BENCH.to_dict(), depth_model="monocular", depth_near=1)


def test_commands_upload_a_model_file_once(open_server, tmp_path):
    client = open_server.client
    client.put_display("estimated-play", VOLUME_BENCH.to_dict())
    (tmp_path / "model.onnx").write_bytes(NETWORK)
    encode_video(tmp_path / "film.mkv", FRAMES)
    arguments = "film.mkv", "--display", "estimated-play", "--depth-model", "model.onnx"
    options = {"cwd": tmp_path, "PHASECAST_URL": open_server.url}
    assert "Playing 3 frames" in run_cli("play", *arguments, "--ahead", **options).stdout
    with client.stream("estimated-play") as stream:
        assert np.array_equal(receive_levels(stream), render_expected_levels(FRAMES)[-1])
    result = run_cli("jobs", "render", *arguments, **options)
    assert "estimated by a depth-anything model" in result.stdout
    (stored,) = (model for model in client.models() if model.name.startswith("depth-"))
    client.delete_model(stored.name)
