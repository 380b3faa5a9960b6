"""The differentiable camera, tested against closed forms."""

import re

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import j1

from phasecast import PhasecastError
from phasecast.lenses import fabrication
from phasecast.lenses.camera import Camera
from phasecast.lenses.decoder_network import (
    TILE_PX,
    apply_filters,
    convert_to_kernels,
    decode_in_blocks,
)
from phasecast.lenses.psf import Doe, PsfModel, make_aperture
from phasecast.lenses.sensor import apply_blur, simulate_readout
from phasecast.lenses.surfaces import (
    SURFACES,
    compute_lens_height_um,
    compute_pupil_grid,
    make_plain_lens,
)
from phasecast.lenses.wiener import ScenePrior

FINE_CAMERA = Camera.parse(
    {"aperture_mm": 2, "pixel_um": 1.5, "psf_px": 101, "nearest_m": 0.5, "feature_um": 20}
)
SMALL_CAMERA = Camera.parse({"aperture_mm": 1.5, "psf_px": 31, "feature_um": 50, "depths": 3})


def simulate_psfs(camera, doe=None, nearness=(0.5,)):
    return PsfModel(camera, torch.device("cpu"))(
        doe or make_plain_lens(camera)(), torch.tensor(nearness)
    )


def test_plain_lens_in_focus_gives_airy_pattern():
    axis_um = (np.arange(101 * 4) - 201.5) * 1.5 / 4
    radius_um = np.hypot(axis_um[:, None], axis_um)
    for psf, nm in zip(
        simulate_psfs(FINE_CAMERA).patches[0], FINE_CAMERA.wavelengths_nm, strict=True
    ):
        width_um = nm / 1e3 * FINE_CAMERA.sensor_distance_mm / 2
        x = np.pi * radius_um / width_um
        airy = (2 * j1(x) / x) ** 2 * np.pi / 4 * (1.5 / width_um) ** 2
        expected = airy.reshape(101, 4, 101, 4).mean((1, 3))
        assert psf.numpy() == pytest.approx(expected, abs=0.01 * expected.max())


def test_defocus_follows_sinc_squared_on_axis_and_geometric_blur():
    nearness = np.linspace(0.5, 1, 11)
    green = simulate_psfs(FINE_CAMERA, nearness=nearness).patches[:, 1].numpy()
    waves = 1e-3**2 / 2 * (nearness - 0.5) * 2 / 550e-9
    assert green[:, 50, 50] / green[0, 50, 50] == pytest.approx(np.sinc(waves) ** 2, abs=0.01)
    wide_camera = Camera.parse({})
    psf = simulate_psfs(wide_camera, nearness=[0.0]).patches[0, 1].numpy()
    axis_um = (np.arange(63) - 31) * 4.5
    radius_um = np.hypot(axis_um[:, None], axis_um)
    # The thin lens's blur disc is f·D·Δ(1/z) across. Half that diameter holds 1/4 of the energy.
    assert psf[radius_um < 5 * wide_camera.sensor_distance_mm / 4].sum() == pytest.approx(
        0.25, abs=0.02
    )


@settings(max_examples=10)
@given(st.integers(0, 999), st.floats(0, 1), st.floats(0.3, 1))
def test_doe_conserves_transmitted_energy(seed, nearness, radius):
    """With a patch as wide as the PSF's period at 550 nm, the veil is zero."""
    period_um = 0.55 * 1e3 * SMALL_CAMERA.sensor_distance_mm / 50
    full_period_camera = SMALL_CAMERA.model_copy(update={"psf_px": 87, "pixel_um": period_um / 87})
    heights = torch.rand(30, 30, generator=torch.Generator().manual_seed(seed))
    opening = (make_aperture(SMALL_CAMERA, radius) > 0.5).float()
    patches, veil = simulate_psfs(full_period_camera, Doe(heights, opening), [nearness])
    assert float(patches[0, 1].sum()) == pytest.approx(
        float(opening.sum() / make_aperture(SMALL_CAMERA).sum()), rel=1e-3
    )
    assert abs(float(veil[0, 1])) < 1e-3
    cropped = simulate_psfs(SMALL_CAMERA, Doe(heights, opening, True), [nearness])
    assert cropped.compute_transfer(64)[0, :, 0, 0].real == pytest.approx(
        float(patches[0, 1].sum()), rel=1e-3
    )


def test_prism_deflects_blue_most_and_grating_red_most():
    camera = FINE_CAMERA.model_copy(
        update={"max_height_um": FINE_CAMERA.compute_wave_height_um(550), "levels": 16}
    )
    slope = 2e-3
    axis_um = (torch.arange(101) - 50) * 1.5
    prism = Doe(slope * 1e3 * compute_pupil_grid(camera)[1], make_aperture(camera))
    grating = fabrication.etch_doe(prism._replace(is_etched=True), camera, None)
    refracted_um, diffracted_um = (
        axis_um[simulate_psfs(camera, p).patches[0, :, 50].argmax(1)] for p in (prism, grating)
    )
    nm = np.array(camera.wavelengths_nm)
    distance_um = 1e3 * camera.sensor_distance_mm
    index = 1.5375 + 8290.45 / nm**2 - 2.11046e8 / nm**4
    assert refracted_um.numpy() == pytest.approx((index - 1) * slope * distance_um, abs=1)
    assert diffracted_um.numpy() == pytest.approx(
        nm / 550 * (index[1] - 1) * slope * distance_um, abs=1
    )


@pytest.mark.parametrize("levels", [2, 4, 16])
def test_etched_lens_efficiency_matches_level_count(levels):
    fields = {"lens": "none", "aperture_mm": 0.8, "focal_length_mm": 25, "nearest_m": 1e6}
    camera = Camera.parse(
        fields, {"feature_um": 2, "max_height_um": FINE_CAMERA.compute_wave_height_um(550)}
    )
    smooth = Doe(compute_lens_height_um(camera), make_aperture(camera))
    stepped = fabrication.etch_doe(smooth._replace(is_etched=True), camera, levels)
    assert len(stepped.height_um.unique()) == levels
    peak, ideal = (float(simulate_psfs(camera, p).patches[0, 1].max()) for p in (stepped, smooth))
    assert peak / ideal == pytest.approx(np.sinc(1 / levels) ** 2, abs=0.03)


def test_height_errors_follow_marechal_approximation():
    flat = Doe(0 * make_aperture(FINE_CAMERA), make_aperture(FINE_CAMERA), True)
    rough_doe = fabrication.add_height_errors(flat, 60, np.random.default_rng(0))
    strehl = (
        simulate_psfs(FINE_CAMERA, rough_doe).patches[0, 1].max()
        / simulate_psfs(FINE_CAMERA, flat).patches[0, 1].max()
    )
    assert float(strehl) == pytest.approx(
        np.exp(-((2 * np.pi * 0.06 / FINE_CAMERA.compute_wave_height_um(550)) ** 2)), abs=0.01
    )


@pytest.mark.parametrize("kind", SURFACES)
def test_each_surface_learns_to_correct_defocus(kind):
    torch.manual_seed(0)
    camera = Camera.parse(SMALL_CAMERA.model_dump(), {"aperture_mm": 2})
    surface = SURFACES[kind](camera, 0 * make_aperture(camera))
    rng = np.random.default_rng(0)
    peaks = []
    optimiser = torch.optim.Adam(surface.parameters(), 0.02)
    for _ in range(40):
        doe = fabrication.fabricate_doe(surface(), camera, rng)
        peaks.append(simulate_psfs(camera, doe, [0.8]).patches[0, 1, 15, 15])
        optimiser.zero_grad()
        (-peaks[-1].log()).backward()
        optimiser.step()
    assert peaks[-1] > 2.5 * peaks[0]
    assert 0 <= doe.opening.min() <= doe.opening.max() <= 1


def test_sensor_adds_shot_and_read_noise_clips_and_quantises():
    camera = Camera.parse({"full_well_e": 1000, "read_noise_e": 10, "bits": 10})
    intensity = torch.tensor([0.1, 0.6, 2.0], requires_grad=True)
    readout = simulate_readout(
        intensity[:, None].expand(3, 50_000), camera, np.random.default_rng(0)
    )
    assert readout.detach().var(1).numpy() * 1000**2 == pytest.approx([200, 700, 0], rel=0.03)
    assert torch.allclose(readout * 1023, (readout * 1023).round(), atol=1e-3)
    readout.mean(1).sum().backward()
    assert intensity.grad.tolist() == pytest.approx([1, 1, 0], abs=0.01)


def test_closed_form_error_matches_wiener_filter():
    intensity = torch.randn(64, 1, TILE_PX, TILE_PX, generator=torch.Generator().manual_seed(0))
    intensity = (0.5 + 0.1 * intensity).expand(-1, 3, -1, -1)
    prior = ScenePrior(intensity, SMALL_CAMERA)
    transfer = simulate_psfs(SMALL_CAMERA, nearness=[0.5, 1]).compute_transfer(TILE_PX)
    filters = prior.compute_wiener_filter(transfer, torch.eye(3))
    expected = prior.compute_wiener_errors(transfer, torch.eye(3))
    for depth in (0, 1):
        blurred_images = apply_blur(intensity[:8], torch.full([8], depth), transfer, torch.eye(3))
        prediction = apply_filters(
            simulate_readout(blurred_images, SMALL_CAMERA, np.random.default_rng(0)), filters
        )[:, 3:]
        error = float((prediction - intensity[:8]).square().mean())
        assert error == pytest.approx(float(expected[depth]), rel=0.04)


@pytest.mark.parametrize("shape", [(1, 1), (40, 2300), (1110, 33)])
def test_capture_of_any_size_decodes_without_seams(shape):
    captures = torch.rand(1, 3, *shape)
    identity = torch.eye(3)[..., None, None].expand(3, 3, TILE_PX, TILE_PX // 2 + 1) + 0j
    assert torch.allclose(
        decode_in_blocks(captures, convert_to_kernels(identity), lambda x: x[:, 3:]),
        captures,
        atol=1e-5,
    )


@pytest.mark.parametrize(
    ("fields", "key"),
    [
        ({"feature_um": 60}, "feature_um"),
        ({"psf_px": 21}, "psf_px"),
        ({"psf_px": 64}, "psf_px"),
        ({"feature_um": 2}, "feature_um"),
    ],
)
def test_aliasing_error_suggests_a_valid_value(fields, key):
    with pytest.raises(PhasecastError, match=f"Set {key} to") as error_info:
        Camera.parse(fields)
    assert Camera.parse({key: float(re.search(r"to ([\d.]*\d)", str(error_info.value))[1])})


def test_camera_keys_are_case_insensitive_and_unknown_keys_get_a_suggestion():
    bk7_camera = Camera.parse({"Material ": "BK7", "farthest_m": np.inf})
    assert bk7_camera.compute_refractive_index(587.6) == pytest.approx(1.5168, abs=2e-4)
    silica_camera = Camera.parse({"material": "fused-silica"})
    assert silica_camera.compute_refractive_index(587.6) == pytest.approx(1.4585, abs=5e-4)
    with pytest.raises(PhasecastError, match="Did you mean aperture_mm"):
        Camera.parse({"aperture_m": 0.005})


def test_veil_is_removed_using_the_global_mean():
    intensity = torch.linspace(0, 1, 512).expand(1, 3, 64, 512)
    filters = 2 * torch.eye(3)[..., None, None].repeat(1, 1, TILE_PX, TILE_PX // 2 + 1) + 0j
    filters[..., 0, 0] /= 2
    prediction = decode_in_blocks(
        intensity / 2 + intensity.mean() / 2, convert_to_kernels(filters), lambda x: x[:, 3:]
    )
    assert torch.allclose(prediction, intensity, atol=1e-4)
