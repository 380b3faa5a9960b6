import io
import json
import re
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from websockets.sync.client import connect

from phasecast import Alignment, Bench, Hologram, Renderer, read_picture, simulate
from phasecast.evaluation.simulation import simulate_all_in_focus
from phasecast_client import RefusedError
from support.plm import MIRROR_LEVELS, MIRROR_TURNS, decode_video, write_device_file
from support.processes import start_driver_command, wait_until
from support.reference_optics import compute_intensity, convert_to_amplitude
from support.sample_data import make_sample_image

BENCH = Bench(96, 64, 10.8, (520.0,), 8.0, 72, 48, iris=0.7)
PLM_BENCH = replace(BENCH, subframe_count=8, phase_levels_turns=tuple(MIRROR_TURNS))
ALIGNMENT = Alignment(sign=-1, zernike_nm={5: 90})
IMAGE = make_sample_image(BENCH)


@pytest.fixture
def display(server, request):
    """The name of a new display with PLM_BENCH."""
    name = f"subframes-{abs(hash(request.node.name))}"
    server.client.put_display(name, PLM_BENCH.to_dict())
    yield name
    server.client.delete_display(name)


def receive_current_levels(client, display):
    with client.stream(display) as stream:
        return stream.receive(30).levels


def connect_raw_driver(server, display, query=""):
    url = server.get_stream_url(display) + query
    return connect(url, additional_headers=server.headers, proxy=None)


def receive_raw_frame(connection):
    message = connection.recv(30)
    header_end = 4 + int.from_bytes(message[:4], "little")
    header = json.loads(message[4:header_end])
    connection.send(json.dumps({"shown": header["seq"]}))
    return header, np.frombuffer(message, np.uint8, offset=header_end)


def test_plm_preset_has_its_phase_levels(server):
    bench = server.http.get("/v1/panels/plm-67/bench?wavelength_nm=520").json()
    assert bench["phase_levels_turns"] == pytest.approx(MIRROR_TURNS)
    assert not server.http.get("/v1/panels/pluto/bench?wavelength_nm=520").json()[
        "phase_levels_turns"
    ]


def test_every_route_delivers_the_librarys_subframes(server, display):
    client = server.client
    expected = Renderer(PLM_BENCH).render(IMAGE).levels
    file = client.hologram(IMAGE, display=display)
    assert np.array_equal(Hologram.load(file, PLM_BENCH).levels, expected)
    with client.stream(display) as stream, client.feed(display) as feed:

        def receive_levels():
            stream.acknowledge(frame := stream.receive(30))
            return frame.levels

        for send_frame in (
            lambda: client.show(display, IMAGE),
            lambda: client.show_levels(display, file),
            lambda: client.show_levels(display, expected),
            lambda: feed.send(IMAGE),
            lambda: feed.send_levels(expected),
            lambda: client.add_to_sequence(display, IMAGE) and client.play_sequence(display),
        ):
            send_frame()
            assert np.array_equal(receive_levels(), expected)
        client.show_levels(display, expected[3])
        assert np.array_equal(receive_levels(), [expected[3]] * 8)
    with pytest.raises(RefusedError, match=r"\(4, 1, 64, 96\)"):
        client.show_levels(display, expected[:4])


def test_preview_has_all_subframes_or_one(server, display):
    levels = Renderer(PLM_BENCH).render(IMAGE).levels
    server.client.show_levels(display, levels)
    path = f"/v1/displays/{display}/hologram"
    assert np.array_equal(Hologram.load(server.http.get(path).content, PLM_BENCH).levels, levels)
    preview = Image.open(io.BytesIO(server.http.get(f"{path}?subframe=5&every=3").content))
    assert np.array_equal(preview, levels[5, 0, ::3, ::3])
    assert "from 0 to 7" in server.http.get(f"{path}?subframe=8").json()["detail"]


def test_wire_format_is_packed_only_if_declared(server, display):
    levels = MIRROR_LEVELS[np.random.default_rng(0).integers(16, size=PLM_BENCH.levels_shape)]
    with (
        connect_raw_driver(server, display, "?subframes=1") as plain,
        connect_raw_driver(server, display, "?subframes=1&packed=1") as packed,
    ):
        server.client.show_levels(display, levels, wait=False)
        header, data = receive_raw_frame(plain)
        assert (header["subframes"], header["shape"]) == (8, [8, 1, 64, 96])
        assert (header["dtype"], data.tobytes()) == ("uint8", levels.tobytes())
        header, data = receive_raw_frame(packed)
        assert header["dtype"] == "uint4"
        indices = np.stack([data & 15, data >> 4], -1).reshape(header["shape"])
        assert np.array_equal(np.take(header["palettes"][0], indices), levels)


def test_driver_without_support_gets_an_error_instead_of_subframes(server, display):
    client = server.client
    with connect_raw_driver(server, display) as connection:
        with pytest.raises(RefusedError, match="has not declared") as error:
            client.show(display, IMAGE, wait=True)
        assert error.value.outcome == "refused"
        assert "?subframes=1" in json.loads(connection.recv(30))["error"]
        client.show_pattern(display, "flat")
        header, _ = receive_raw_frame(connection)
        assert (header["shape"], "subframes" in header) == ([1, 64, 96], False)
        assert client.display(display).activity["drivers"][0]["error"] is None


def test_blank_frame_has_the_new_benchs_subframes(server, display):
    server.client.show_levels(display, np.ones(PLM_BENCH.levels_shape, np.uint8))
    server.client.put_display(display, replace(PLM_BENCH, subframe_count=3).to_dict())
    assert np.array_equal(receive_current_levels(server.client, display), np.zeros((3, 1, 64, 96)))


def test_display_whose_frame_exceeds_a_message_is_rejected(server):
    bench = Bench(1920, 1080, 8, (638, 520, 450), 300, subframe_count=24)
    with pytest.raises(RefusedError, match="128 MiB, which is 21 subframes"):
        server.client.put_display("oversized", bench.to_dict())


def test_drivers_rounding_warning_is_reported_until_the_bench_has_levels(server, display, tmp_path):
    client = server.client
    client.put_display(display, BENCH.to_dict())
    panel = write_device_file(tmp_path, BENCH.shape)
    with start_driver_command(server, display, "--screen", f"folder:{tmp_path}", "--panel", panel):
        client.show(display, IMAGE, wait=True)
        turns = json.loads(client.display(display).warning.split(" = ")[1].rstrip("."))
        assert turns == pytest.approx(MIRROR_TURNS, abs=1e-4)
        client.put_display(display, BENCH.to_dict() | {"phase_levels_turns": turns})
        wait_until(lambda: client.display(display).warning is None)


def compute_psnr_db(intensity, image):
    """Return the PSNR of amplitude, at each colour's least-squares gain."""
    simulated = np.sqrt(intensity)
    target = convert_to_amplitude(image)
    gains = (simulated * target).sum((1, 2)) / (simulated**2).sum((1, 2))
    return -10 * np.log10(np.mean((gains[:, None, None] * simulated - target) ** 2))


@pytest.mark.parametrize(
    ("subframe_count", "wavelengths_nm", "method"),
    [
        (8, (520,), "fast"),
        pytest.param(1, (520,), "gradient", marks=pytest.mark.large),
        pytest.param(24, (520,), "fine", marks=pytest.mark.large),
        pytest.param(8, (638, 520, 450), "fast", marks=pytest.mark.large),
    ],
)
def test_decoded_plm_video_scores_as_simulated(
    server, display, tmp_path, subframe_count, wavelengths_nm, method
):
    bench = replace(PLM_BENCH, subframe_count=subframe_count, wavelengths_nm=wavelengths_nm)
    image = make_sample_image(bench)
    server.client.put_display(display, bench.to_dict(), method)
    panel = write_device_file(tmp_path, bench.shape)
    with start_driver_command(server, display, "--screen", f"folder:{tmp_path}", "--panel", panel):
        server.client.show(display, image, wait=True)
        assert server.client.display(display).warning is None
    (video_file,) = tmp_path.glob("*.png")
    video = np.asarray(Image.open(video_file).convert("RGB")).transpose(2, 0, 1)
    turns = MIRROR_TURNS[decode_video(video)].reshape(bench.colour_count, -1, *bench.shape)
    intensities = [compute_intensity(bench, 256 * plane) for plane in turns.swapaxes(0, 1)]
    decoded_db = compute_psnr_db(np.mean(intensities, 0), image)
    simulated = simulate_all_in_focus(Renderer(bench, method).render(image))
    assert decoded_db == pytest.approx(compute_psnr_db(simulated, image), abs=0.1)
    assert decoded_db > 20


@pytest.mark.large
def test_render_job_has_subframes_and_is_aligned_once(server, display, tmp_path):
    client = server.client
    client.align(display, **ALIGNMENT.to_dict())
    Image.fromarray(IMAGE).save(tmp_path / "0.png")
    job = client.jobs.wait(client.jobs.render(tmp_path / "0.png", display=display).id)
    expected = Renderer(PLM_BENCH, alignment=ALIGNMENT).render(IMAGE)
    client.load_sequence(display, job.id)
    client.play_sequence(display)
    assert np.array_equal(receive_current_levels(client, display), expected.levels)
    with zipfile.ZipFile(
        io.BytesIO(server.http.get(f"/v1/jobs/{job.id}/holograms").content)
    ) as archive:
        file = archive.read("frame-000000.png")
    client.show_levels(display, file)
    assert np.array_equal(receive_current_levels(client, display), expected.levels)
    assert np.array_equal(read_picture(client.simulate(file, display=display)), simulate(expected))
    client.align(display, sign=1)
    with pytest.raises(RefusedError, match="phase correction"):
        client.load_sequence(display, job.id)
    with pytest.raises(RefusedError, match="another sign"):
        client.show_levels(display, file)
    client.jobs.delete(job.id)


@pytest.mark.large
def test_plm_display_without_levels_is_reported_and_fixed_in_console(open_server, page):
    client = open_server.client
    bench = Bench(960, 540, 10.8, (520,), 123.0, iris=0.7)
    warning = client.put_display("unrounded", bench.to_dict(), "double-phase").warning
    assert "phase_levels_turns = [0, 0.01181," in warning
    assert warning in [result["cure"] for result in client.doctor()]
    page.goto(f"{open_server.url}/#unrounded")
    expect(page.locator("#warning")).to_contain_text(warning)
    page.get_by_role("button", name="Use the PLM's levels").click()
    expect(page.locator("#warning")).to_be_hidden()
    state = client.display("unrounded")
    assert state.bench["phase_levels_turns"] == pytest.approx(MIRROR_TURNS)
    assert (state.bench["distance_mm"], state.method) == (123, "double-phase")


@pytest.mark.large
def test_console_edits_subframes_and_levels_and_previews_each_subframe(open_server, page):
    client = open_server.client
    bench = replace(PLM_BENCH, subframe_count=1, wavelengths_nm=(638, 520, 450))
    client.put_display("multiplexed", bench.to_dict())
    page.goto(f"{open_server.url}/#multiplexed")
    page.get_by_text("Bench…").click()
    expect(page.get_by_label("Phase levels")).to_have_value(re.compile(r"^0, 0\.0118125, "))
    page.get_by_label("Phase levels").fill("0, 0.5; 0, 0.25, 0.5; [0, 0.75]")
    page.get_by_label("Subframes").fill("4")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#subframes output")).to_have_text("1 of 4")
    stored_bench = client.display("multiplexed").bench
    assert stored_bench["phase_levels_turns"] == [[0, 0.5], [0, 0.25, 0.5], [0, 0.75]]
    levels = np.zeros((4, 3, *bench.shape), np.uint8)
    levels[1, 0] = 128
    client.show_levels("multiplexed", levels)
    expect(page.locator("#hologram img")).to_be_visible()
    page.get_by_label("Subframe of the hologram").press("ArrowRight")
    page.wait_for_function(
        """() => {
            const context = new OffscreenCanvas(1, 1).getContext("2d");
            context.drawImage(document.querySelector("#hologram img"), 0, 0);
            return context.getImageData(0, 0, 1, 1).data[0] === 128;
        }"""
    )
    expect(page.locator("#view:not(.stale) canvas")).to_be_visible()
