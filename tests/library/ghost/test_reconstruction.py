import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.io import savemat

from phasecast import (
    Model,
    PhasecastError,
    Reconstructor,
    Renderer,
    Training,
    evaluate_ghost,
    make_mask,
    read_recording,
)
from phasecast.ghost.evaluation import compute_cnr
from phasecast.ghost.masks.timing_marks import TimingMarks, add_timing_marks
from phasecast.ghost.traces.mains_hum import estimate_hum
from phasecast.io.arrays import encode_npy
from support.ghost import (
    BLOCKS,
    DIGITS,
    draw_shapes,
    measure_pixel_error_percent,
    simulate_reference_signals,
    simulate_reference_trace,
)
from support.processes import assert_cli_error, run_cli
from support.sample_data import GREY_BENCH

SHIFTS = range(-3, 4)


@pytest.mark.parametrize(
    ("kind", "count", "method", "max_error_percent"),
    [
        ("learned", 64, "unrolled", 3.5),
        ("learned", 128, "unrolled", 1),
        ("learned", 256, "unrolled", 0.1),
        ("heuristic", 64, "dlgi", 7),
        ("heuristic", 128, "dlgi", 5),
        ("heuristic", 256, "dlgi", 3),
        ("heuristic", 256, "tv", 0.5),
        ("heuristic", 256, "linear", 5),
        ("random", 1024, "omp", 0.5),
        ("random", 1024, "correlation", 10),
    ],
)
def test_each_method_reconstructs_held_out_digits(kind, count, method, max_error_percent):
    mask = make_mask(kind, 32, count)
    result = Reconstructor(mask, method)(simulate_reference_signals(DIGITS, mask))
    assert (result.pictures.min(), result.pictures.max() <= 1) == (pytest.approx(0, abs=1e-3), True)
    assert (
        measure_pixel_error_percent(result.pictures, DIGITS)
        < max_error_percent
        < measure_pixel_error_percent(0 * DIGITS, DIGITS)
    )


@pytest.mark.parametrize(
    ("kind", "network", "default"),
    [("learned", "unrolled", "unrolled"), ("heuristic", "dlgi", "tv")],
)
def test_non_digit_falls_back_to_tv_unless_method_is_explicit(kind, network, default):
    mask, objects = make_mask(kind), np.stack([DIGITS[1], BLOCKS])
    default_result, explicit_result = (
        Reconstructor(mask, method)(simulate_reference_signals(objects, mask))
        for method in (None, network)
    )
    assert (default_result.methods, explicit_result.methods) == ([default, "tv"], [network] * 2)
    assert explicit_result.residuals[1] > 2 * explicit_result.residuals[0]
    assert measure_pixel_error_percent(
        default_result.pictures[1], BLOCKS
    ) < 0.6 * measure_pixel_error_percent(explicit_result.pictures[1], BLOCKS)


@pytest.mark.parametrize("kind", ["learned", "heuristic"])
def test_default_method_does_not_draw_shapes_as_digits(kind):
    mask = make_mask(kind, 32, 64)
    shapes = draw_shapes(60)
    signals = simulate_reference_signals(shapes, mask)
    default, tv = (Reconstructor(mask, method)(signals).pictures for method in (None, "tv"))
    for image, tv_image, shape in zip(default, tv, shapes, strict=True):
        assert (
            measure_pixel_error_percent(image, shape)
            < measure_pixel_error_percent(tv_image, shape) + 1
        )


def test_default_method_outperforms_tv_on_digits():
    mask = make_mask("learned", 32, 64)
    signals = simulate_reference_signals(DIGITS, mask)
    default, tv = (Reconstructor(mask, method)(signals).pictures for method in (None, "tv"))
    assert measure_pixel_error_percent(default, DIGITS) < 0.8 * measure_pixel_error_percent(
        tv, DIGITS
    )


@pytest.mark.parametrize(
    ("file_format", "selection"), [("csv", "CH1"), ("npy", "1"), ("mat", "scope:1")]
)
def test_trigger_channel_is_not_treated_as_detector(tmp_path, file_format, selection):
    mask = make_mask("learned")
    reconstruct = Reconstructor(mask)
    trace = simulate_reference_trace(DIGITS[0], add_timing_marks(mask), 3)
    channels = np.c_[trace, 5.0 * (np.arange(len(trace)) < 40)]
    np.savetxt(tmp_path / "scope.csv", channels, delimiter=",", header="CH1,CH2", comments="")
    np.save(tmp_path / "scope.npy", channels)
    savemat(tmp_path / "scope.mat", {"scope": channels})
    path = tmp_path / f"scope.{file_format}"
    for options in ({}, {"detectors": 3}):
        with pytest.raises(PhasecastError, match=r"2 channels.*--variable.*--detectors 2"):
            reconstruct(read_recording(path, **options))
    images = reconstruct(read_recording(path, selection)).pictures
    assert measure_pixel_error_percent(images, DIGITS[0], SHIFTS) < 1


@pytest.mark.parametrize("options", [{"detectors": 2}, {"variable": "1,2"}])
def test_declared_channels_are_stacked_as_detectors(options):
    mask = make_mask("learned")
    recording = read_recording(
        encode_npy(simulate_reference_signals(DIGITS[:2], mask).T), **options
    )
    assert (
        measure_pixel_error_percent(
            Reconstructor(mask)(recording).pictures, DIGITS[:2].reshape(64, 32)
        )
        < 1
    )


@settings(max_examples=10)
@given(st.sampled_from(["unrolled", "tv", "linear"]), st.sampled_from([-1e-4, 3e-14, 40, 1e12]))
def test_reconstruction_is_invariant_to_detector_gain(method, gain):
    mask = make_mask("learned", 32, 256)
    signals, reconstruct = simulate_reference_signals(DIGITS[:4], mask), Reconstructor(mask, method)
    scaled, unscaled = reconstruct(gain * signals), reconstruct(signals)
    assert abs(scaled.pictures - unscaled.pictures).mean() < 0.03
    assert scaled.residuals == pytest.approx(unscaled.residuals, abs=0.1)


@pytest.mark.parametrize("kind", ["hadamard-natural", "hadamard-cake-cutting", "fourier"])
@pytest.mark.parametrize("method", ["linear", "tv"])
def test_complete_paired_set_recovers_grey_object_under_ambient_light(kind, method):
    patterns, grey = make_mask(kind, 16, 256, paired=True), 0.1 + 0.6 * BLOCKS[::2, ::2]
    signal = np.tensordot(patterns, grey) + 500
    assert abs(Reconstructor(patterns, method)(signal).pictures[0] - grey).max() < 0.02


def test_signed_patterns_accept_differential_or_separate_signals_and_raster_is_unpaired():
    rng, grey = np.random.default_rng(0), 0.9 * BLOCKS[::4, 4:28:2]
    signed = rng.normal(size=(96, 8, 12))
    separate_signal = np.stack(
        [np.tensordot(part.clip(0), grey) for part in (signed, -signed)], 1
    ).ravel()
    for patterns, signal in (
        (signed, np.tensordot(signed, grey)),
        (signed, separate_signal),
        (np.eye(96).reshape(96, 8, 12), grey.ravel()),
    ):
        assert abs(Reconstructor(patterns, noise=0)(signal).pictures[0] - grey).max() < 0.02


@settings(max_examples=25)
@given(
    st.floats(1.5, 20), st.booleans(), st.booleans(), st.integers(0, 39), st.sampled_from([64, 256])
)
def test_timing_marks_recover_speed_direction_and_start(
    speed, backward, inverted, digit_index, count
):
    mask, digit = make_mask("learned", 32, count), DIGITS[digit_index]
    trace = simulate_reference_trace(digit, add_timing_marks(mask), speed, seed=digit_index)
    reconstruct = Reconstructor(mask, "unrolled")
    result = reconstruct((-trace if inverted else trace)[:: -1 if backward else 1])
    (transit,) = result.transits
    assert (transit.is_forward, transit.has_marks) == (not backward, True)
    assert transit.samples_per_column == pytest.approx(speed, rel=0.01)
    start = 200 + speed * (32 + sum(TimingMarks.from_mask_size(32)))
    start = len(trace) - 1 - start - speed * (count - 1) if backward else start
    assert transit.start_sample == pytest.approx(start, abs=3.5 * speed)
    baseline_error_percent = measure_pixel_error_percent(
        reconstruct(simulate_reference_signals([digit], mask)).pictures, digit
    )
    assert (
        measure_pixel_error_percent(result.pictures, digit, SHIFTS)
        < 1.5 * baseline_error_percent + 1.5
    )


@pytest.mark.parametrize(("speed", "backward"), [(1.7, True), (8.3, False)])
def test_blind_timing_recovers_ramped_and_gated_traces(speed, backward):
    mask = make_mask("learned")
    signal = simulate_reference_signals(DIGITS[:1], mask)[0]
    gated = 2 + np.interp(np.arange(-90.4, 128 * speed + 90) / speed, np.arange(128), signal, 0, 0)
    for trace in (simulate_reference_trace(DIGITS[0], mask, speed), gated):
        result = Reconstructor(mask)(trace[:: -1 if backward else 1])
        (transit,) = result.transits
        assert (transit.is_forward, transit.has_marks) == (not backward, False)
        assert transit.samples_per_column == pytest.approx(speed, rel=0.01)
        assert measure_pixel_error_percent(result.pictures, DIGITS[0], SHIFTS) < 2.5


def test_oversampled_drifting_trace_is_reconstructed_from_three_detectors():
    mask, strips = make_mask("heuristic", 32, 256), np.stack([BLOCKS, 0 * BLOCKS, DIGITS[0]])
    trace = np.stack(
        [
            simulate_reference_trace(s, add_timing_marks(mask), 170.3, idle_samples=9000, seed=i)
            for i, s in enumerate(strips)
        ],
        1,
    )
    result = Reconstructor(mask)(trace + np.linspace(0, 0.003, len(trace))[:, None])
    assert result.transits[0].samples_per_column == pytest.approx(170.3, rel=0.002)
    assert measure_pixel_error_percent(result.pictures, strips.reshape(96, 32), SHIFTS) < 1.5


@settings(max_examples=5)
@given(st.integers(20, 5000))
def test_streaming_segmentation_is_independent_of_chunk_size(chunk_size):
    mask, speeds = make_mask("learned"), (19.0, 1.6, 6.0)
    parts = [
        simulate_reference_trace(digit, add_timing_marks(mask), speed, 150)
        for digit, speed in zip(DIGITS, speeds, strict=False)
    ]
    trace = np.concatenate([parts[0], parts[1][::-1], parts[2]])[:, None]
    segmenter = Reconstructor(mask).create_segmenter()
    transits = []
    for start in range(0, len(trace), chunk_size):
        transits += segmenter.feed_samples(trace[start : start + chunk_size])
    assert [transit.samples_per_column for transit in transits] == pytest.approx(speeds, rel=0.01)
    assert [transit.is_forward for transit in transits] == [True, False, True]
    assert transits[2].start_sample == pytest.approx(
        len(parts[0]) + len(parts[1]) + 150 + 6 * 78, abs=20
    )
    assert segmenter.finish() == []


def make_three_transit_trace(printed_mask, speeds, idle):
    return np.concatenate(
        [
            simulate_reference_trace(digit, printed_mask, speed, idle)
            for digit, speed in zip(DIGITS, speeds, strict=False)
        ]
    )


@pytest.mark.parametrize(
    ("speeds", "with_marks", "idle"), [((100, 40, 70), True, 2000), ((4.3, 3.1, 5.7), False, 1500)]
)
def test_offline_segmentation_handles_oversampled_and_unmarked_traces(speeds, with_marks, idle):
    mask = make_mask("learned")
    result = Reconstructor(mask)(
        make_three_transit_trace(add_timing_marks(mask) if with_marks else mask, speeds, idle)
    )
    assert [transit.samples_per_column for transit in result.transits] == pytest.approx(
        speeds, rel=0.02
    )
    assert measure_pixel_error_percent(result.pictures, DIGITS[:3], SHIFTS) < 5


@pytest.mark.parametrize("start_index", [200, 260, 400, 700, 1000, 1300])
def test_trace_starting_mid_transit_retains_later_transits(start_index):
    mask = make_mask("learned")
    result = Reconstructor(mask)(
        make_three_transit_trace(add_timing_marks(mask), (4.3, 3.1, 5.7), 150)[start_index:]
    )
    assert [transit.samples_per_column for transit in result.transits][-2:] == pytest.approx(
        [3.1, 5.7], 0.01
    )


@pytest.mark.parametrize("glitch_index", [50, 800, 1550])
def test_noisy_trace_with_glitch_is_reconstructed_with_default_options(glitch_index):
    mask = make_mask("learned")
    trace = make_three_transit_trace(add_timing_marks(mask), (4.3, 3.1, 5.7), 150)
    trace += np.random.default_rng(glitch_index).normal(0, 0.015 * np.ptp(trace), len(trace))
    trace[glitch_index] -= 2 * np.ptp(trace)
    assert measure_pixel_error_percent(Reconstructor(mask)(trace).pictures, DIGITS[:3], SHIFTS) < 5


@pytest.mark.parametrize(("cycles", "idle"), [(14.3, 150), (8.6, 1500), (211.2, 1500)])
@pytest.mark.large
def test_mains_hum_is_removed_before_reconstruction(cycles, idle):
    mask = make_mask("learned")
    trace = make_three_transit_trace(add_timing_marks(mask), (4.3, 3.1, 5.7), idle)
    angle = 1 + np.linspace(0, 2 * np.pi * cycles, len(trace))
    hum = 0.03 * np.ptp(trace) * (np.sin(angle) + 0.2 * np.cos(3 * angle))
    assert (estimate_hum(trace + hum) - hum).std() < 0.1 * hum.std()
    assert (
        measure_pixel_error_percent(Reconstructor(mask)(trace + hum).pictures, DIGITS[:3], SHIFTS)
        < 5
    )


@pytest.mark.parametrize("speed", [1.5, 8, 40])
@pytest.mark.parametrize("count", [1, 3, 8])
def test_periodic_transits_are_not_detected_as_hum(count, speed):
    trace = simulate_reference_trace(DIGITS[0], add_timing_marks(make_mask("learned")), speed)
    assert not estimate_hum(np.tile(trace, count)).any()


def test_explicit_decoder_reports_white_noise_as_inconsistent():
    white_noise = 50 + np.random.default_rng(0).normal(0, 5, 128)
    assert not Reconstructor(make_mask("learned"), "unrolled")(white_noise).is_consistent.any()


@pytest.mark.parametrize(
    ("signals", "expected_message"),
    [
        (np.ones(127), "has 127 samples, but the mask takes 128"),
        (np.ones((50, 130)), "has 130 samples, but the mask takes 128"),
        (np.random.default_rng(0).normal(size=3000), "no light.*has 3000 samples.* takes 128"),
        (np.r_[np.zeros(99), np.ones(60), np.zeros(99)], "for 62 samples, is not a transit"),
        (np.full(128, 5.0), "No image is consistent"),
        (np.full(128, np.nan), "NaN"),
    ],
)
def test_invalid_signal_is_rejected(signals, expected_message):
    with pytest.raises(PhasecastError, match=expected_message):
        Reconstructor(make_mask("learned"))(signals)


def test_large_uniform_object_falls_back_to_tv():
    mask, disc = make_mask("learned"), np.hypot(*np.mgrid[-15.5:16, -15.5:16]) < 15
    result = Reconstructor(mask)(simulate_reference_signals([disc, np.ones((32, 32))], mask))
    assert result.methods == ["tv", "tv"]
    assert (result.pictures[:, 8:24, 8:24] > 0.5).all()


def test_mismatched_trace_is_rejected_and_truncated_transit_does_not_affect_others():
    mask = make_mask("learned")
    trace, reconstruct = (
        simulate_reference_trace(DIGITS[1], add_timing_marks(mask), 4.3),
        Reconstructor(mask),
    )
    overlapping = np.pad(trace, (0, 700), "edge") + np.pad(trace, (700, 0), "edge")
    for invalid_trace in (
        simulate_reference_trace(DIGITS[1], add_timing_marks(make_mask("heuristic")), 4.3),
        overlapping,
    ):
        with pytest.raises(PhasecastError, match="No image is consistent"):
            reconstruct(invalid_trace)
    result = reconstruct(np.r_[trace, trace[:700]])
    assert (len(result.pictures), len(result.problems)) == (1, 1)


def test_zero_signal_gives_black_image():
    assert not Reconstructor(make_mask("learned"))(np.zeros((2, 128))).pictures.any()


def test_pretrained_decoder_rejects_mask_that_differs_in_one_pixel():
    mask = make_mask("heuristic")
    mask[5, 5] ^= 1
    with pytest.raises(PhasecastError, match="another mask"):
        Reconstructor(mask, "dlgi")
    assert Reconstructor(mask).method == "tv"


@pytest.mark.large
def test_decoder_trains_for_custom_mask_and_runs_as_onnx(tmp_path):
    initial_mask, small_digits = (
        make_mask("random", 12, 30),
        np.stack([Image.fromarray(digit).resize((12, 12)) for digit in DIGITS]) > 0.5,
    )
    Training("dlgi", tmp_path / "m.onnx", mask=initial_mask, steps=70).run()
    model = Model.load(tmp_path / "m.onnx")
    mask = model.card.get_mask_array()
    assert np.array_equal(mask, initial_mask)
    images = Reconstructor(mask, model)(simulate_reference_signals(small_digits, mask)).pictures
    assert measure_pixel_error_percent(images, small_digits) < 0.6 * measure_pixel_error_percent(
        0 * small_digits, small_digits
    )
    for invalid_call, expected_message in (
        (lambda: Reconstructor(1 - mask, model), "another mask"),
        (lambda: Renderer(GREY_BENCH, model), "makes no hologram"),
    ):
        with pytest.raises(PhasecastError, match=expected_message):
            invalid_call()


def test_cnr_matches_closed_form_and_increases_with_sampling_rate():
    noisy = BLOCKS + np.random.default_rng(0).normal(0, 0.1, (9, 32, 32))
    assert compute_cnr(noisy, np.stack([BLOCKS] * 9)).mean() == pytest.approx(
        1 / 0.02**0.5, rel=0.03
    )
    scores = evaluate_ghost(DIGITS[:10], ["heuristic", "learned"], ["linear", "dlgi"], [0.125, 0.5])
    cnr_by_case = {(score.mask, score.method, score.rate): score.cnr for score in scores}
    assert len(cnr_by_case) == 4
    assert cnr_by_case["heuristic", "linear", 0.5] > cnr_by_case["heuristic", "linear", 0.125]


@pytest.mark.large
def test_cli_generates_mask_and_reconstructs_image_and_speed(tmp_path):
    def run_ghost_command(*argv):
        process = run_cli("ghost", *argv, cwd=tmp_path)
        assert process.returncode == 0, process.stderr
        return process.stdout

    for name in ("mask.npy", "print.png"):
        run_ghost_command(
            "mask", "--kind", "heuristic", "--measurements", 256, "--scale", 2, "-o", name
        )
    assert np.array_equal(np.load(tmp_path / "mask.npy"), make_mask("heuristic", 32, 256))
    printed_mask = np.asarray(Image.open(tmp_path / "print.png"))[::2, ::2] / 255
    rows = enumerate(simulate_reference_trace(BLOCKS, printed_mask, 4.2)[::-1])
    text = "Model;Scope 4\nTime (ms);CH1\n" + "".join(f"{i / 500:.3f};{v:.4f}\r\n" for i, v in rows)
    (tmp_path / "trace.csv").write_text(text.replace(".", ","))
    argv = "reconstruct", "trace.csv", "--mask", "mask.npy", "-o", "out.npy"
    (metadata,) = json.loads(run_ghost_command(*argv, "--pixel-um", 50, "--json"))
    assert (metadata["method"], metadata["direction"]) == ("tv", "backward")
    assert metadata["speed_m_s"] == pytest.approx(500_000 / 4.2 * 50e-6, rel=0.01)
    assert measure_pixel_error_percent(np.load(tmp_path / "out.npy"), BLOCKS, SHIFTS) < 1
    assert_cli_error(run_cli("ghost", *argv, "--method", "unrolled", cwd=tmp_path), "another mask")
