import json
from dataclasses import replace

import numpy as np
import pytest

from phasecast import Alignment, Bench, Hologram, Pattern, Renderer
from phasecast.optics.stray_light import require_clearance
from phasecast_client import RefusedError
from support.processes import Server, run_cli
from support.sample_data import GREY_BENCH, VOLUME_BENCH, make_sample_image, make_sample_scene


def receive_frame(stream):
    frame = stream.receive(30)
    stream.acknowledge(frame)
    return frame


def test_each_alignment_change_is_applied_to_the_current_image(server):
    client = server.client
    image, nearness = make_sample_scene(VOLUME_BENCH)
    client.put_display("aligned", VOLUME_BENCH.to_dict())
    client.show("aligned", image, nearness, depth_values="disparity")
    with client.stream("aligned") as stream:
        first_frame = receive_frame(stream)
        alignment = Alignment()
        for change in (
            {"carrier_x_mrad": 3},
            {"sign": -1},
            {"flip_y": True},
            {"rotation_deg": 90},
            {"focus_mm": 2.5},
            {"zernike_nm": {6: 80}},
        ):
            client.align("aligned", **change)
            alignment = replace(alignment, **change)
            scene = map(alignment.oriented, (image, nearness))
            expected = alignment.apply(Renderer(alignment.focused(VOLUME_BENCH)).render(*scene))
            assert np.array_equal(receive_frame(stream).levels, expected.levels), change
        saved = Hologram.load(
            server.http.get("/v1/displays/aligned/hologram").content, VOLUME_BENCH
        )
        assert np.array_equal(saved.levels, expected.levels)
        client.reset_alignment("aligned")
        assert np.array_equal(receive_frame(stream).levels, first_frame.levels)


def test_patterns_are_aligned_and_raw_frames_are_not(server):
    client = server.client
    levels = Renderer(GREY_BENCH).render(make_sample_image(GREY_BENCH)).levels
    client.put_display("patterned", GREY_BENCH.to_dict())
    client.align("patterned", sign=-1)
    with client.stream("patterned") as stream:
        client.show_pattern("patterned", "vortex", charge=2)
        assert np.array_equal(
            receive_frame(stream).levels, -Pattern("vortex", charge=2).hologram(GREY_BENCH).levels
        )
        client.show_levels("patterned", levels)
        assert np.array_equal(receive_frame(stream).levels, -levels)
        client.show_levels("patterned", levels, raw=True)
        frame = receive_frame(stream)
        assert (frame.kind, np.array_equal(frame.levels, levels)) == ("drive", True)
        client.align("patterned", carrier_y_mrad=1)
        assert stream.receive(0.2) is None


def test_rejected_change_leaves_the_display_unchanged(server):
    client = server.client
    client.put_display("firm", GREY_BENCH.to_dict())
    client.show("firm", make_sample_image(GREY_BENCH))
    before = client.align("firm", carrier_x_mrad=30)
    for call, expected_message in (
        (lambda: client.align("firm", carrier_y_mrad=40, flip_x=True), r"works is 32\.49 mrad"),
        (lambda: client.align("firm", focus_mm=-27), "forms no image"),
        (lambda: client.align("firm", focus_mm=float("nan")), "finite"),
        (lambda: client.align("firm", rotation_deg=45), "0, 90, 180 or 270"),
        (lambda: client.align("firm", flip=True), "flip"),
        (
            lambda: client.put_display("firm", replace(GREY_BENCH, pitch_um=9, iris=0.7).to_dict()),
            "alignment",
        ),
        (lambda: client.show_pattern("firm", "grating", period_px=1.5), "works is 2"),
        (lambda: client.show_levels("firm", np.zeros((160, 96), np.uint8)), r"\(1, 160, 96\)"),
    ):
        with pytest.raises(RefusedError, match=expected_message):
            call()
    after = client.display("firm")
    assert (after.seq, after.alignment, after.bench) == (before.seq, before.alignment, before.bench)


@pytest.mark.parametrize("change", [{"pitch_um": 7.0}, {"wavelengths_nm": (450.0,), "iris": 0.9}])
def test_hologram_and_carrier_are_recomputed_for_a_changed_bench(server, change):
    client = server.client
    bench = replace(GREY_BENCH, **change)
    for display_bench in (GREY_BENCH, bench):
        client.put_display("follows", display_bench.to_dict())
        client.align("follows", carrier_x_mrad=5)
        client.show("follows", make_sample_image(GREY_BENCH))
    expected = Alignment(carrier_x_mrad=5).apply(
        Renderer(bench).render(make_sample_image(GREY_BENCH))
    )
    with client.stream("follows") as stream:
        assert np.array_equal(stream.receive(30).levels, expected.levels)


def test_default_bench_of_every_preset_clears_stray_light(server):
    for panel in server.http.get("/v1/panels").json():
        response = server.http.get(
            f"/v1/panels/{panel['name']}/bench", params={"wavelength_nm": [638, 520, 450]}
        )
        bench = Bench.parse(response.json())
        require_clearance(bench)
        assert (bench.width, bench.pitch_um) == (panel["width"], panel["pitch_um"])


@pytest.mark.large
def test_alignment_from_the_cli_persists_across_a_restart(tmp_path):
    def run_for_display(command_line):
        return run_cli(*command_line.split(), "--display", "lab", PHASECAST_URL=server.url).stdout

    with Server(tmp_path / "data") as server:
        server.client.put_display("lab", GREY_BENCH.to_dict())
        run_for_display("align --sign -1 --flip-x --zernike-nm 5=40 --zernike-nm 7=9")
        run_for_display("align --zernike-nm 7=0")
    with Server(tmp_path / "data") as server:
        assert Alignment(**json.loads(run_for_display("align"))) == Alignment(
            -1, True, zernike_nm={5: 40}
        )
        assert run_for_display("pattern f") == "Sent as frame 1.\n"


def test_bench_command_updates_the_bench_and_keeps_the_method(server, tmp_path):
    environment = {"PHASECAST_URL": server.url, "PHASECAST_TOKEN": server.token}
    server.client.put_display("edited", GREY_BENCH.to_dict(), "layers")
    edited_bench = replace(GREY_BENCH, distance_mm=33)
    (tmp_path / "bench.toml").write_text(edited_bench.to_toml())
    run_cli("bench", tmp_path / "bench.toml", "--display", "edited", **environment)
    display = server.client.display("edited")
    assert (Bench.parse(display.bench), display.method) == (edited_bench, "layers")
