"""Calibrations on a server: live capture, stored versions, and use in rendering."""

import io
import subprocess
import zipfile
from contextlib import contextmanager
from dataclasses import replace

import cv2
import numpy as np
import pytest

from phasecast import Calibration, Hologram, Renderer, VirtualBench
from phasecast.calibration import patterns
from phasecast_client import RefusedError
from support.calibration import (
    make_ground_truth_calibration,
    make_virtual_benches,
    measure_observed_psnr_db,
    save_calibration_captures,
)
from support.processes import Server, build_cli_argv, run_cli, start_driver_command, wait_until
from support.sample_data import COLOUR_BENCH, GREY_BENCH, make_sample_image


def receive_current_frame(client, display):
    with client.stream(display) as stream:
        return stream.receive(30)


@contextmanager
def run_virtual_driver(server, display):
    argv = build_cli_argv(
        "phasecast", "calibrate", "virtual", "--display", display, "--url", server.url
    )
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: server.client.display(display).drivers)
            yield
        finally:
            process.kill()


@pytest.mark.large
def test_live_calibration_recovers_after_the_server_is_killed(tmp_path):
    data_directory = tmp_path / "data"
    image = make_sample_image(GREY_BENCH)
    virtual_bench = VirtualBench(GREY_BENCH)
    with Server(data_directory) as first_server:
        first_server.client.put_display("lab", GREY_BENCH.to_dict(), "fine")
        with pytest.raises(RefusedError, match="No drivers of lab have a camera"):
            first_server.client.jobs.calibrate("lab")
        with run_virtual_driver(first_server, "lab"):
            job_id = first_server.client.jobs.calibrate("lab").id
            wait_until(lambda: first_server.client.jobs.get(job_id).step)
            with pytest.raises(RefusedError, match="display is reserved for the calibration"):
                first_server.client.show_pattern("lab", "flat")
            first_server.process.kill()
            first_server.process.wait()
            assert 0 < len([*data_directory.glob("jobs/*/*.png")]) < 64

            with Server(data_directory, port=first_server.http.base_url.port) as server:
                client = server.client
                wait_until(lambda: client.jobs.get(job_id).state == "running")
                client.show("lab", image)
                before = receive_current_frame(client, "lab")
                assert client.jobs.wait(job_id).result == {"version": 1}
                after = receive_current_frame(client, "lab")
                assert (before.kind, after.kind) == ("ideal", "drive")
                calibrated_psnr_db = measure_observed_psnr_db(
                    virtual_bench.compute_intensity(after.levels), image, register_affine=True
                )
                assert (
                    calibrated_psnr_db
                    > measure_observed_psnr_db(
                        virtual_bench.compute_intensity(before.levels), image
                    )
                    + 10
                )

                scores = client.calibrations.refine("lab", image, 8)
                assert (len(scores), max(scores) > scores[0]) == (8, True)
                assert (
                    measure_observed_psnr_db(
                        virtual_bench.compute_intensity(
                            receive_current_frame(client, "lab").levels
                        ),
                        image,
                        True,
                    )
                    > calibrated_psnr_db
                )
                assert client.calibrations.report("lab", 1).startswith(b"\x89PNG")


@pytest.mark.large
def test_virtual_camera_captures_the_average_of_the_subframes(open_server):
    client = open_server.client
    bench = replace(GREY_BENCH, subframe_count=3)
    levels = np.stack([patterns.make_frame(bench, index)[None] for index in (10, 30, 50)])
    client.put_display("averaged", bench.to_dict(), "double-phase")
    with run_virtual_driver(open_server, "averaged"):
        client.show_levels("averaged", levels, raw=True, wait=True)
        file = client.calibrations.capture("averaged")
    capture = cv2.imdecode(np.frombuffer(file, "u1"), cv2.IMREAD_UNCHANGED)
    singles = list(map(VirtualBench(bench).capture, levels))
    average_error, *single_errors = (
        np.median(abs(capture - expected.astype(float)))
        for expected in (np.mean(singles, 0), *singles)
    )
    assert average_error < min(single_errors) / 3


@pytest.mark.large
def test_versions_are_stored_per_wavelength_and_can_be_rolled_back(tmp_path):
    data_directory = tmp_path / "data"
    image = make_sample_image(COLOUR_BENCH)
    virtual_benches = make_virtual_benches(COLOUR_BENCH)
    new_green_bench = VirtualBench(COLOUR_BENCH.split_by_colour()[1], 9)
    first_calibration = make_ground_truth_calibration(*virtual_benches)
    second_calibration = make_ground_truth_calibration(
        virtual_benches[0], new_green_bench, virtual_benches[2]
    )

    def is_showing(client, calibration):
        expected = Renderer(COLOUR_BENCH, calibration=calibration).render(image)
        frame = receive_current_frame(client, "lab")
        return (frame.kind == "drive") == expected.drive and (frame.levels == expected.levels).all()

    with Server(data_directory) as server:
        client = server.client
        calibrations = client.calibrations
        client.put_display("lab", COLOUR_BENCH.to_dict())
        client.show("lab", image)
        calibrations.upload("lab", make_ground_truth_calibration(*virtual_benches[:2]).to_bytes())
        assert is_showing(client, None)  # Blue has no calibration yet.
        calibrations.upload("lab", make_ground_truth_calibration(virtual_benches[2]).to_bytes())
        assert is_showing(client, first_calibration)
        records = calibrations.upload(
            "lab", make_ground_truth_calibration(new_green_bench).to_bytes()
        )
        assert [(record.wavelength_nm, record.active) for record in records] == [
            (638, True),
            (520, False),
            (450, True),
            (520, True),
        ]
        assert is_showing(client, second_calibration)
        hologram = Hologram.load(client.hologram(image, display="lab"), COLOUR_BENCH)
        client.show_levels("lab", hologram.to_png())
        assert is_showing(client, second_calibration)
        simulated = cv2.imdecode(np.frombuffer(client.simulate(display="lab"), "u1"), 1)[..., ::-1]
        assert abs(simulated - image.astype(int)).mean() < 25
        for call, expected_message in (
            (
                lambda: calibrations.upload(
                    "lab", make_ground_truth_calibration(new_green_bench, error=0.5).to_bytes()
                ),
                "not predict",
            ),
            (lambda: calibrations.upload("lab", b"PK"), "damaged"),
            (lambda: calibrations.delete("lab", 4), "is active"),
            (lambda: calibrations.activate("lab", 9), "no calibration 9"),
            (lambda: client.align("lab", carrier_x_mrad=2), "Deactivate it first"),
        ):
            with pytest.raises(RefusedError, match=expected_message):
                call()

    with Server(data_directory) as server:
        client = server.client
        calibrations = client.calibrations
        client.align("lab", flip_x=True)
        client.show("lab", image)
        client.align("lab", flip_x=False)
        assert is_showing(client, second_calibration)
        stdout = run_cli("calibrate", "rollback", "--display", "lab", "--url", server.url).stdout
        assert "2  520 nm  error 1.0%  active" in stdout
        assert is_showing(client, first_calibration)
        assert (
            Calibration.load(calibrations.download("lab", 4))
            .fits[0]
            .imperfections.beam.equal(new_green_bench.imperfections.beam)
        )
        assert not client.put_display("lab", replace(COLOUR_BENCH, bits=10).to_dict()).calibrated
        assert client.put_display("lab", COLOUR_BENCH.to_dict()).calibrated
        client.show("lab", image)
        calibrations.deactivate("lab")
        assert is_showing(client, None)
        calibrations.delete("lab", 4)
        assert (
            calibrations.upload("lab", make_ground_truth_calibration(new_green_bench).to_bytes())[
                -1
            ].version
            == 5
        )
        client.delete_display("lab")
        client.put_display("lab", COLOUR_BENCH.to_dict())
        assert calibrations.all("lab") == []


@pytest.mark.large
def test_uploaded_captures_start_a_job_unless_some_are_missing(server, tmp_path):
    client = server.client
    client.put_display("by-hand", GREY_BENCH.to_dict())
    with zipfile.ZipFile(io.BytesIO(client.calibrations.frames("by-hand"))) as frames:
        assert len(frames.namelist()) == 64
        assert Hologram.load(frames.read("frame-63.png"), GREY_BENCH).drive
    capture_directory = save_calibration_captures(VirtualBench(GREY_BENCH), tmp_path / "taken")
    with pytest.raises(RefusedError, match="Missing: frame-10"):
        client.calibrations.fit("by-hand", *capture_directory.glob("frame-0*"))
    job = client.calibrations.fit("by-hand", capture_directory)
    assert next(update for update in client.jobs.watch(job.id) if update.curve).state == "running"
    client.jobs.cancel(job.id)
    client.jobs.delete(job.id)
    assert client.calibrations.all("by-hand") == []


def test_opencv_camera_skips_stale_frames_and_its_failure_does_not_stop_the_driver(
    server, tmp_path
):
    for index in range(13):
        cv2.imwrite(
            str(tmp_path / f"{index:02}.png"), np.full((20, 30, 3), (0, 10 * index, 0), "u1")
        )
    client = server.client
    client.put_display("camera", GREY_BENCH.to_dict())
    argv = "--screen", f"folder:{tmp_path / 'frames'}", "--camera", f"opencv:{tmp_path}/%02d.png"
    with start_driver_command(server, "camera", *argv):
        # Each capture first discards five stale frames from the camera's buffer.
        for expected in (50, 110):
            captured = cv2.imdecode(np.frombuffer(client.calibrations.capture("camera"), "u1"), -1)
            assert (captured.shape, captured.max()) == ((20, 30), expected)
        with pytest.raises(RefusedError, match=r"returned no frame.*503"):
            client.calibrations.capture("camera")
        assert client.show("camera", make_sample_image(GREY_BENCH), wait=True) == 1
