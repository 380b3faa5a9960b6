"""Complete designs, their files, and decoding and tuning with them."""

import io
import json

import gdstk
import numpy as np
import pytest
import torch
from PIL import Image

from phasecast import Bench, Decoder, Lens, LensDesign, LensTuning, PhasecastError
from phasecast.lenses.captures import read_capture, read_psfs
from phasecast.lenses.exports import FILES
from phasecast.lenses.psf import PsfModel
from phasecast.lenses.surfaces import compute_pupil_grid
from phasecast.lenses.training_images import split_images
from support.lenses import CAMERA, design_small_lens
from support.processes import assert_cli_error, run_cli
from support.sample_data import encode_image_bytes, encode_tiff_stack, format_flat_toml


@pytest.mark.large
def test_report_shows_learned_doe_outperforming_plain_lens():
    report = Lens.load(design_small_lens().to_bytes()).report
    assert report == json.loads(FILES["report.json"](design_small_lens()))
    assert (report["metric"], report["higher_is_better"]) == ("worst_depth_psnr_db", True)
    assert report["scores"].keys() == {"learned", "plain", "cubic", "stopped-down"}
    assert report["scores"]["learned"] > report["scores"]["plain"] + 1
    scores = {(row["levels"], row["height_error_nm"]): row["score"] for row in report["tolerances"]}
    assert scores[4, 20] < scores[16, 20] > scores[16, 80]


def test_fabrication_files_describe_the_same_surface(tmp_path):
    lens = design_small_lens()
    camera = lens.camera
    heights = np.load(io.BytesIO(FILES["height_um.npy"](lens)))
    assert len(np.unique(heights)) <= 16
    tiff = np.asarray(Image.open(io.BytesIO(FILES["height.tiff"](lens))))
    assert tiff / 65535 * camera.max_height_um == pytest.approx(heights, abs=1e-4)
    (tmp_path / "masks.gds").write_bytes(FILES["masks.gds"](lens))
    (cell,) = gdstk.read_gds(tmp_path / "masks.gds").cells
    y, x = (500 * camera.aperture_mm * axis.numpy().ravel() for axis in compute_pupil_grid(camera))
    in_layer = [
        np.array(gdstk.inside(np.column_stack([x, -y]), cell.get_polygons(layer=n, datatype=0)))
        for n in range(5)
    ]
    etch_steps = sum(2**bit * in_layer[bit + 1] for bit in range(4))
    assert ((15 - etch_steps) / 16 * camera.max_height_um)[in_layer[0]] == pytest.approx(
        heights.ravel()[in_layer[0]]
    )


def test_hologram_of_doe_reproduces_its_psf():
    lens = design_small_lens()
    bench = Bench(256, 256, 15.0, (550.0,), 0.0)
    field = np.exp(2j * np.pi * lens.hologram(bench).levels[0] / 256)
    sensor_um = (np.arange(31 * 3) - 46) * 1.5
    propagator = np.exp(
        -2j
        * np.pi
        * np.outer(sensor_um, np.arange(256) * 15)
        / 550
        / lens.camera.sensor_distance_mm
    )
    psf = (abs(propagator @ field @ propagator.T) ** 2).reshape(31, 3, 31, 3).sum((1, 3))
    assert np.corrcoef(psf.ravel(), lens.psfs.patches[1, 1].ravel())[0, 1] > 0.99
    with pytest.raises(PhasecastError, match="aperture_mm"):
        lens.hologram(Bench(256, 256, 8.0, (550.0,), 0.0))


@pytest.mark.large
def test_fine_tuning_recovers_most_of_the_loss_from_fabrication_error():
    lens = design_small_lens()
    y, x = compute_pupil_grid(lens.camera)
    fabricated = lens.plate._replace(
        height_um=0.85 * lens.plate.height_um + 0.5 * x * (x * x + y * y)
    )
    psfs = PsfModel(lens.camera, torch.device("cpu"))(fabricated, torch.linspace(0, 1, 3)).patches
    psf_images = np.pad(psfs.permute(0, 2, 3, 1).numpy(), ((0, 0), (20, 20), (20, 20), (0, 0)))
    tuned = LensTuning(lens, (200 + 1e5 * psf_images).astype("u2"), steps=10).run()
    designed, untuned, learned = tuned.report["scores"].values()
    assert designed - untuned > 1
    assert learned - untuned > (designed - untuned) / 2


def test_captures_and_psfs_read_identically_in_every_format():
    light = np.linspace(0, 1, 48).reshape(4, 4, 3)
    camera = design_small_lens().camera
    for capture, white_level in (
        (light, None),
        (np.rint(light * 65535).astype("u2"), None),
        (np.rint(light * 4095).astype("u2"), 4095),
    ):
        actual = read_capture(capture, 12, white_level)
        assert actual == pytest.approx(light.transpose(2, 0, 1), abs=2e-4)
    assert read_capture(encode_image_bytes(np.full((2, 2, 3), 188, "u1")), 12) == pytest.approx(
        0.5, abs=0.005
    )
    pages = np.full((2, 9, 60), 7, "u2")
    pages[0, 4, 30] = 900
    pages[1, 2, 33] = 5000
    patches = read_psfs(encode_tiff_stack(pages), camera).patches
    assert (patches.shape, patches[0, 0, 15, 15], patches[1, 2, 13, 18]) == ((2, 3, 31, 31), 1, 1)
    for invalid in (light[..., 0], 2 * light, light * np.nan):
        with pytest.raises(PhasecastError):
            read_capture(invalid, 12)


def test_dark_capture_keeps_its_cameras_scale():
    light = np.linspace(0, 0.05, 48).reshape(4, 4, 3)
    expected = pytest.approx(light.transpose(2, 0, 1), abs=2e-4)
    assert read_capture(np.rint(light * 4095).astype("u2") << 4, 12) == expected
    demosaiced = np.rint(light * 65535).astype("u2")
    with pytest.raises(PhasecastError, match=r"--white-level.*4095 or 65535"):
        read_capture(demosaiced, 12)
    assert read_capture(demosaiced, 12, 65535) == expected
    for capture, white_level in ((demosaiced, 1023), (demosaiced, 70000), (light, 4095)):
        with pytest.raises(PhasecastError, match="white_level"):
            read_capture(capture, 12, white_level)


def test_held_out_images_are_excluded_from_training():
    training_images, test_images = split_images(list(range(12)))
    assert (test_images, sorted(training_images + test_images)) == ([0, 5, 10], list(range(12)))


@pytest.mark.large
@pytest.mark.parametrize(
    ("task", "surface", "camera", "baselines", "shape"),
    [
        ("depth", "coded", {}, {"astigmatic", "coded-aperture"}, (192, 192)),
        ("hdr", "zernike", {}, {"star-filter"}, (192, 192, 3)),
        (
            "achromat",
            None,
            {"wavelengths_nm": [460, 500, 550, 600, 640]},
            {"fresnel"},
            (192, 192, 3),
        ),
        ("hyperspectral", None, {}, set(), (192, 192, 9)),
    ],
)
def test_each_task_has_baselines_and_an_exportable_decoder(task, surface, camera, baselines, shape):
    lens = Lens.load(LensDesign(task, camera, surface=surface, steps=4).run().to_bytes())
    assert lens.report["scores"].keys() == {"learned", "plain", *baselines}
    prediction = lens.decoder()(lens.capture)
    assert prediction.shape == shape
    assert Decoder.load(FILES["decoder.onnx"](lens))(lens.capture) == pytest.approx(
        prediction, rel=0.03, abs=0.01
    )


@pytest.mark.large
def test_cli_designs_decodes_and_tunes(tmp_path):
    def run_lens(*argv):
        return run_cli("lens", *argv, cwd=tmp_path)

    (tmp_path / "camera.toml").write_text(format_flat_toml(CAMERA))
    (tmp_path / "photos").mkdir()
    for n in range(2):
        Image.effect_noise((90, 70), 40).save(tmp_path / f"photos/{n}.png")
    options = "--steps", 3, "--pictures", "photos"
    result = run_lens("design", "--task", "EDOF", "--camera", "camera.toml", "-o", "out", *options)
    assert "cubic" in result.stdout, result.stderr
    assert {file.name for file in (tmp_path / "out").iterdir()} == FILES.keys()
    assert not run_lens("decode", "out/decoder.onnx", "out/capture.png", "-o", "sharp.png").stderr
    assert Image.open(tmp_path / "sharp.png").size == (192, 192)
    result = run_lens("tune", "out", "--psf", "out/psf.npy", "-o", "tuned", *options)
    assert "untuned" in result.stdout
    assert_cli_error(run_lens("tune", "out", "--psf", "out/psf.npy", "-o", "out"), "would be lost")
