import io
import zipfile

import numpy as np
import pytest
from playwright.sync_api import expect

from phasecast import Hologram, Reconstructor, make_mask, simulate
from phasecast.ghost.masks.timing_marks import add_timing_marks
from phasecast_client import ClientError, RefusedError
from support.ghost import (
    BLOCKS,
    DIGITS,
    measure_pixel_error_percent,
    simulate_reference_signals,
    simulate_reference_trace,
)
from support.sample_data import GREY_BENCH

SHIFTS = range(-3, 4)


def simulate_display(server, display):
    return simulate(
        Hologram.load(server.http.get(f"/v1/displays/{display}/hologram").content, GREY_BENCH)
    )


def test_posted_signals_match_library_and_are_shown_on_display(server):
    ghost = server.client.ghost
    mask = make_mask("learned")
    assert np.array_equal(ghost.mask(kind="learned"), mask)
    signals = simulate_reference_signals([DIGITS[1], BLOCKS], mask)
    server.client.put_display("ghost", GREY_BENCH.to_dict())
    result = ghost.reconstruct(signals, mask, display="ghost")
    assert [finding["method"] for finding in result.findings] == ["unrolled", "tv"]
    assert np.allclose(result.pictures, Reconstructor(mask)(signals).pictures, atol=0.02)
    intensity = (simulate_display(server, "ghost")[4:68, 32:96] / 255) ** 2.2
    simulated_image = intensity.reshape(32, 2, 32, 2).mean((1, 3))
    assert np.corrcoef(simulated_image.ravel(), result.pictures[1].ravel())[0, 1] > 0.9

    trace = ghost.simulate(mask, DIGITS[1], samples_per_column=3.3, backward=True)
    (finding,) = ghost.reconstruct(trace, kind="learned", sample_rate_hz=33).findings
    assert (finding["direction"], round(finding["columns_per_s"])) == ("backward", 10)
    assert ghost.reconstruct(signals.T, mask, detectors=2).pictures.shape == (1, 64, 32)
    for request, expected_message in (
        (lambda: ghost.reconstruct(signals.T, mask), "2 channels"),
        (lambda: ghost.reconstruct(signals[:, 1:], mask), "127 samples, but the mask takes 128"),
        (lambda: ghost.reconstruct(signals, mask, method="m.onnx"), "no method"),
        (lambda: ghost.reconstruct(signals, mask, kind="random"), "Give one of"),
        (lambda: ghost.mask(kind="random", display="ghost"), "255 columns"),
    ):
        with pytest.raises(RefusedError, match=expected_message):
            request()


def test_pattern_set_export_and_sequence_evaluation_and_limits(server):
    client = server.client
    form = {"kind": "hadamard-sequency", "size": 4, "measurements": 3}
    client.put_display("patterns", GREY_BENCH.to_dict())
    options = {"paired": True, "format": "png", "display": "patterns"}
    response = server.http.post("/v1/ghost/masks", data=form | options)
    assert len(zipfile.ZipFile(io.BytesIO(response.content)).namelist()) == 6
    assert client.sequence("patterns").frames == 6
    client.align("patterns", flip_x=True)
    assert client.play_sequence("patterns", fps=2000).frames == 6
    (score,) = client.ghost.evaluate(DIGITS[:5], kind=["random"], method=["tv"], rate=[0.25])
    assert score["wrong_percent"] < 1
    parameters = {"wavelength_nm": 500, "distance_mm": 100, "sample_rate_hz": 1e6, "pixel_um": 50}
    assert client.ghost.limits(**parameters, speed_m_s=1)["imaging_time_ms"] == pytest.approx(7.95)


def test_stream_returns_image_after_each_object_transit(server):
    mask = make_mask("heuristic", 32, 256)
    with server.client.ghost.stream(mask) as stream:
        for digit, speed in zip(DIGITS, (2.2, 11.0), strict=False):
            for chunk in np.array_split(
                simulate_reference_trace(digit, add_timing_marks(mask), speed), 9
            ):
                stream.send(chunk)
            image, finding = stream.receive(30)
            assert finding["samples_per_column"] == pytest.approx(speed, rel=0.01)
            assert measure_pixel_error_percent(image, digit, SHIFTS) < 1
        stream.send(simulate_reference_trace(DIGITS[0], add_timing_marks(mask), 3)[:700])
        (truncated,) = stream.finish()
        assert "idle time" in truncated.finding["error"]
    with pytest.raises(ClientError, match="sliding mask"):
        server.client.ghost.stream(kind="fourier")


@pytest.mark.large
def test_trained_decoder_is_selected_for_its_mask(server):
    client = server.client
    initial_mask = make_mask("random", 8, 20)
    job = client.jobs.train("unrolled", name="eight", mask=initial_mask, learn_mask=True, steps=70)
    method = client.jobs.wait(job.id).result["method"]
    mask = client.ghost.mask(model=method)
    signal = np.zeros(20)
    assert not np.array_equal(mask, initial_mask)
    assert client.ghost.reconstruct(signal, mask).findings[0]["method"] == method
    with pytest.raises(RefusedError, match="another mask"):
        client.ghost.reconstruct(signal, initial_mask, method=method)
    with pytest.raises(RefusedError, match="makes no hologram"):
        client.put_display("wrong", GREY_BENCH.to_dict(), method)
    client.delete_model("eight")


def test_console_simulates_objects_and_shows_their_speed(open_server, page):
    page.goto(open_server.url)
    page.get_by_role("button", name="Simulate").click()
    expect(page.locator("#ghost-pictures canvas")).to_have_count(4)
    expect(page.locator("#ghost-pictures")).to_contain_text("samples a column")
    white_pixel_count = page.evaluate(
        "document.querySelector('#ghost-pictures canvas').getContext('2d')"
        ".getImageData(0, 0, 32, 32).data.filter((v, i) => i % 4 == 0 && v > 127).length"
    )
    assert 40 < white_pixel_count < 400
    page.evaluate(
        """const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File(["1\\n2\\n4\\n"], "short.csv"));
        const field = document.querySelector("#ghost [name=trace] + span");
        field.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));"""
    )
    expect(page.locator("#ghost-problems")).to_contain_text("3 samples, but the mask takes 128")
