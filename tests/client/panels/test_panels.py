import json
import logging

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from phasecast_client import ClientError, Frame
from phasecast_client.panels.flatness import read_flatness
from phasecast_client.panels.options import PanelOptions
from phasecast_client.panels.output import PanelPipeline
from phasecast_client.panels.phase_response import read_phase_table
from phasecast_client.panels.presets import PANELS, find_panel
from phasecast_client.screens import open_screen
from phasecast_client.screens.interface import Traits

MONITOR_TRAITS = Traits("the monitor")
RAMP = np.arange(256, dtype=np.uint8).reshape(1, 1, 256)


def convert_to_page(
    levels,
    bits=8,
    kind="ideal",
    wavelengths_nm=(520,),
    pitch_um=0,
    traits=MONITOR_TRAITS,
    **options,
):
    frame = Frame(1, levels, bits, kind, wavelengths_nm, pitch_um)
    (page,) = PanelPipeline(PanelOptions(**options), traits).make_pages(frame)
    return page


def make_uniform_levels(name, level, dtype=np.uint8):
    panel = find_panel(name)
    return np.full((1, panel.height, panel.width), level, dtype)


def test_two_pi_level_scales_and_bounds_drive_levels():
    (levels,) = convert_to_page(RAMP, two_pi=["218"])
    assert (levels[0, 128], levels.max()) == (109, 217)


def test_phase_range_sets_two_pi_level():
    (levels,) = convert_to_page(RAMP, phase_range=["2.9"])
    assert abs(levels[0] - 176 * np.arange(256) / 256).max() < 0.7


def test_phase_range_below_two_pi_selects_nearest_phase():
    assert list(convert_to_page(RAMP, phase_range=["1.5"])[0][0, [64, 220, 228]]) == [85, 255, 0]


@given(st.integers(2, 16), st.integers(100, 255), st.integers(0, 99))
def test_flatness_is_added_and_wrapped_before_quantisation(tmp_path, bits, two_pi, seed):
    rng = np.random.default_rng(seed)
    levels = rng.integers(2**bits, size=(1, 5, 7), dtype="u1" if bits <= 8 else "u2")
    radians = rng.uniform(-20, 20, (5, 7))
    np.save(tmp_path / "map.npy", radians)
    (drive_levels,) = convert_to_page(
        levels, bits, flatness=[str(tmp_path / "map.npy")], two_pi=[str(two_pi)]
    )
    error = np.exp(1j * (2 * np.pi * (drive_levels / two_pi - levels[0] / 2**bits) - radians))
    assert abs(np.angle(error)).max() <= np.pi * (1 / two_pi + 1 / 256) + 1e-9
    assert drive_levels.max() <= two_pi


@pytest.mark.parametrize("bits", range(2, 17))
def test_directory_screen_without_panel_preserves_levels(bits):
    levels = np.arange(2**bits, dtype="u1" if bits <= 8 else "u2").reshape(1, 2, -1)
    (plane,) = convert_to_page(levels, bits, traits=Traits("directory", live=False))
    assert (plane.dtype, plane.tolist()) == (levels.dtype, levels[0].tolist())


def test_raw_levels_bypass_corrections(tmp_path):
    np.save(tmp_path / "map.npy", np.ones((1, 256)))
    options = {"flatness": [str(tmp_path / "map.npy")], "two_pi": ["200"]}
    assert np.array_equal(convert_to_page(RAMP, kind="drive", **options)[0], RAMP[0])


def test_two_pi_level_follows_each_frames_wavelength():
    pipeline = PanelPipeline(
        PanelOptions(two_pi=["638=240", "520 nm = 200", "450=160"], colours="rgb"), MONITOR_TRAITS
    )
    pi_levels = np.full((3, 1, 1), 128, np.uint8)
    colour_frame = Frame(1, pi_levels, 8, "ideal", (638, 520, 450))
    assert np.ravel(pipeline.make_pages(colour_frame)).tolist() == [120, 100, 80]
    assert np.ravel(pipeline.make_pages(Frame(1, pi_levels[:1], 8, "ideal", (450,)))).tolist() == [
        80
    ]
    with pytest.raises(ClientError, match="Add --two-pi 1064="):
        pipeline.make_pages(Frame(1, pi_levels[:1], 8, "ideal", (1064,)))


CURVE = [(level, 7.5 * (level / 255) ** 1.6) for level in range(0, 256, 5)]
TABLES = {
    "plain": "level,phase_rad\n" + "".join(f"{level},{phase:.5f}\n" for level, phase in CURVE),
    "no header": "".join(f"{level} {phase:.5f}\n" for level, phase in CURVE),
    "Windows": "\ufeffGrey;Phase (°)\r\n"
    + "".join(f"{level};{np.degrees(phase):.3f}\r\n" for level, phase in CURVE).replace(".", ","),
    "titled": "Measured 2 May\n\nPHASE/π\tGRAY\n"
    + "".join(f"{phase / np.pi:.5f}\t{level}\n\n" for level, phase in CURVE[::-1]),
    "quoted": ',"Level","Waves",\n'
    + "".join(f',"{level}","{phase / 2 / np.pi:.6f}",\n' for level, phase in CURVE),
    "wrapped": "level, radians\n"
    + "".join(f"{level}, {phase % (2 * np.pi):.5f}\n" for level, phase in CURVE),
}


@pytest.mark.parametrize("text", TABLES.values(), ids=TABLES)
def test_phase_table_is_inverted_in_every_text_format(tmp_path, text):
    (tmp_path / "curve.csv").write_text(text, "utf-8")
    (drive_levels,) = convert_to_page(RAMP, phase_table=[str(tmp_path / "curve.csv")])
    error = np.exp(1j * (7.5 * (drive_levels[0] / 255) ** 1.6 - 2 * np.pi * np.arange(256) / 256))
    assert abs(np.angle(error)).max() < 0.025


@pytest.mark.parametrize(
    ("name", "text", "expected_message"),
    [
        ("slm.lut", "0\t0\n1\t8\n", "applied twice"),
        ("curve.csv", "0,0\n255,2.9\n", "unit of phase"),
        ("curve.csv", "level,rad\n0,0\n1023,7\n", "from 0 to 255"),
        ("curve.csv", "level,rad\n0,0\n9,n/a\n255,7\n", "Line 3"),
        ("curve.csv", "level,rad\n0,NaN\n9,1\n255,7\n", "Line 2"),
        ("curve.csv", "level,rad\n0,\n9,1\n255,7\n", "Line 2"),
        ("curve.csv", "0,0,0,?\n9,1,1,1\n255,7,7,7\n", "Line 1"),
        ("curve.csv", "level,rad\n0,0\n0.5,3\n1,7\n", "range only from 0 to 1"),
        ("gamma.csv", "gray,voltage\n0,0.5\n255,6.3\n", "belongs in the controller"),
        ("gamma.csv", "0\n0\n1\n382\n", "belongs in the controller"),
        ("curve.csv", "level,rad,error\n0,0,0\n255,7,0\n", "3 columns"),
    ],
)
def test_invalid_phase_table_is_rejected(tmp_path, name, text, expected_message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ClientError, match=expected_message):
        read_phase_table(tmp_path / name, 8)


@pytest.mark.parametrize("wrap_level", [207, 224, 256])
def test_flatness_image_wrap_level_and_wavelength_are_detected(tmp_path, wrap_level):
    turns = np.add.outer(np.linspace(0, 1.7, 1024), np.linspace(0, 1.5, 1272) ** 2)
    file = tmp_path / "CAL_LSH0000001_850nm.bmp"
    Image.fromarray((np.rint(turns % 1 * wrap_level) % 256).astype(np.uint8)).save(file)
    assert abs((read_flatness(file) - turns + 0.5) % 1 - 0.5).max() < 0.003
    options = {"panel": "hamamatsu", "flatness": [str(file)], "two_pi": ["218"]}
    (drive_levels,) = convert_to_page(
        make_uniform_levels("hamamatsu", 0), wavelengths_nm=(852,), **options
    )
    assert (drive_levels.shape, drive_levels[:, 1272:].any()) == ((1024, 1280), False)
    assert abs(int(drive_levels[300, 0]) - 218 * turns[300, 0]) < 1.5
    with pytest.raises(ClientError, match="--flatness has no value"):
        convert_to_page(make_uniform_levels("hamamatsu", 0), wavelengths_nm=(633,), **options)


@pytest.mark.parametrize("name", ["PLUTO_633nm_WFC.csv", "wfc 633 nm.csv", "wfc633NM.csv"])
def test_flatness_csv_wrap_level_and_wavelength_are_detected(tmp_path, name):
    file = tmp_path / name
    levels = np.roll(RAMP[0], 9).repeat(2, 0)
    np.savetxt(file, levels, "%d", ",")
    blank = np.zeros((1, 2, 256), np.uint8)
    assert np.array_equal(
        convert_to_page(blank, wavelengths_nm=(633,), flatness=[str(file)])[0], levels
    )
    with pytest.raises(ClientError, match="only for 633 nm"):
        convert_to_page(blank, wavelengths_nm=(532,), flatness=[str(file)])


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_santec_map_index_row_and_column_are_dropped(tmp_path, separator):
    rows = [["Y/X", 0, 1, 2], [0, 512, 0, 1023], [1, 256, 7, 768]]
    (tmp_path / "map.csv").write_text("\r\n".join(separator.join(map(str, row)) for row in rows))
    assert (1024 * read_flatness(tmp_path / "map.csv")).tolist() == [row[1:] for row in rows[1:]]


@pytest.mark.parametrize(
    ("panel", "channel", "level", "bits", "rgb"),
    [
        ("santec", None, 511, 10, [96, 224, 240]),
        ("santec", None, 1023, 10, [224, 224, 240]),
        ("santec", None, 128, 8, [128, 0, 0]),
        ("meadowlark-1200", None, 77, 8, [77, None, None]),
        ("meadowlark-1200-10", None, 0b1010101110, 10, [0b10101011, None, 0b10]),
        ("exulus", "red8-green8", 0xABCD, 16, [0xAB, 0xCD, None]),
        ("pluto", "green", 512, 10, [None, 128, None]),
    ],
)
def test_levels_are_packed_in_the_panels_bit_layout(panel, channel, level, bits, rgb):
    page = convert_to_page(
        make_uniform_levels(panel, level, "u1" if bits == 8 else "u2"),
        bits,
        panel=panel,
        channel=channel,
    )
    assert [None if plane is None else plane[9, 9] for plane in page] == rgb


@pytest.mark.parametrize("name", ["plm-47", "plm-67", "plm-67-evm"])
def test_plm_electrodes_encode_nearest_mirror_height(name):
    plm = find_panel(name).plm
    levels = make_uniform_levels(name, 0)
    levels[0, 0, :256] = range(256)
    (video_plane,) = convert_to_page(levels, panel=name)
    cells = (video_plane[:, :: -1 if plm.flips[1] else 1] // 255)[:2, :512].reshape(2, 256, 2)
    codes = (cells.transpose(1, 0, 2).reshape(256, 4) << plm.layout).sum(1)
    turns = 15 / 16 * np.array(plm.heights)
    errors = abs((np.arange(256)[:, None] / 256 - turns + 0.5) % 1 - 0.5)
    height_indices = [plm.codes.index(code) for code in codes]
    assert np.allclose(errors[range(256), height_indices], errors.min(1))
    assert set(np.unique(video_plane)) == {0, 255}


def test_plm_is_loaded_from_device_file(tmp_path):
    config = {"shape": [1, 2], "pitch": [1e-5, 1e-5], "electrode_layout": [[0, 1], [2, 3]]}
    config |= {"displacement_ratios": list(np.linspace(0, 1, 16)), "memory_lut": list(range(16))}
    (tmp_path / "p.json").write_text(json.dumps({**config, "data_flip": [1, 0]}))
    (video_plane,) = convert_to_page(np.uint8([[[16, 192]]]), panel=str(tmp_path / "p.json"))
    assert (video_plane // 255).tolist() == [[0, 0, 1, 1], [1, 0, 0, 0]]


@pytest.mark.parametrize("panel", PANELS, ids=lambda panel: panel.name)
def test_page_size_matches_preset_video_mode(panel):
    traits = Traits("the monitor", panel.video_size)
    page = convert_to_page(
        make_uniform_levels(panel.name, 9),
        traits=traits,
        panel=panel.name,
        two_pi=["200"] if panel.needs_response else [],
    )
    assert {(plane.shape[::-1], plane.dtype.name) for plane in page if plane is not None} == {
        (panel.video_size, "uint8")
    }


@pytest.mark.parametrize(
    ("shape", "options", "expected_message"),
    [
        ((1, 1080, 1921), {"panel": "pluto"}, "1921 x 1080 but Holoeye PLUTO is 1920 x 1080"),
        ((1, 1072, 1920), {"panel": "pluto"}, "1920 x 1072 but .* never resampled"),
        ((1, 1920, 1080), {"panel": "pluto"}, "Swap the bench's width and height"),
        ((1, 1080, 1920), {"panel": "leto", "pitch_um": 8}, "pitch of 8 µm"),
        ((1, 1024, 1272), {"panel": "hamamatsu"}, "Pass --two-pi"),
        ((3, 4, 4), {}, "three colours"),
        ((3, 4, 4), {"colours": "rgb", "two_pi": ["218"]}, "Add --two-pi 638="),
        ((1, 4, 4), {"two_pi": ["218"], "phase_range": ["2.9"]}, "at most one of"),
        ((1, 4, 4), {"two_pi": ["6.28"]}, "must be a level"),
        ((1, 4, 4), {"panel": "PLUTO-2.1"}, "Did you mean pluto"),
        ((1, 4, 4), {"flatness": ["absent.bmp"]}, "No such file"),
    ],
)
def test_incompatible_frame_or_options_are_rejected(shape, options, expected_message):
    with pytest.raises(ClientError, match=expected_message):
        convert_to_page(
            np.zeros(shape, np.uint8), wavelengths_nm=(638, 520, 450)[: shape[0]], **options
        )


def test_missing_sdk_is_named_in_error():
    with pytest.raises(ClientError, match=r"slmsuite|absent"):
        open_screen("slmsuite:absent.Panel")


def write_phase_table(directory, header, row_format="{level},{phase}", units_per_turn=2 * np.pi):
    """Write a linear curve that spans 1.2 turns."""
    rows = [
        row_format.format(index=level // 51, level=level, phase=1.2 * units_per_turn * level / 255)
        for level in range(0, 256, 51)
    ]
    file = directory / "curve.csv"
    file.write_text("\n".join([header, *rows]), "utf-8")
    return file


@pytest.mark.parametrize(
    ("header", "units_per_turn"),
    [
        ("grey value,Phase [rad] @ λ = 633 nm", 2 * np.pi),
        ("level,phase 0..2π (radians)", 2 * np.pi),
        ("level,phase_rad_mod_2pi", 2 * np.pi),
        ("level,phase (-pi to pi)", 2 * np.pi),
        ("level,phase in deg (0-360)", 360),
        ("level,phase (π rad) at 1064nm", 2),
        ("level,phase / 2π", 1),
        ("level,retardance (λ)", 1),
        ("Calibrated for 2pi; λ: 633 nm; 5 waves of tilt\nlevel,phase_deg\n# run 2", 360),
        ("# Phase in degrees, lambda=633nm", 360),
        ("Units: waves\nlevel,phase", 1),
        ("Level,Phase\n,(deg)", 360),
        ("# level,phase_pi", 2),
    ],
)
def test_phase_unit_is_not_taken_from_a_wavelength_or_a_range(tmp_path, header, units_per_turn):
    file = write_phase_table(tmp_path, header, units_per_turn=units_per_turn)
    assert read_phase_table(file, 8) == pytest.approx(np.linspace(0, 1.2, 256))


@pytest.mark.parametrize(
    ("header", "row_format"),
    [
        ("level,phase_rad,Notes", "{level},{phase},seems fine"),
        ("Comment;phase_rad;level", "ok;{phase};{level}"),
        (",level,phase_rad", "{index},{level},{phase}"),
        ("level phase (rad)", "{level} {phase}"),
    ],
)
def test_phase_table_ignores_annotation_and_index_columns(tmp_path, header, row_format):
    file = write_phase_table(tmp_path, header, row_format)
    assert read_phase_table(file, 8) == pytest.approx(np.linspace(0, 1.2, 256))


@pytest.mark.parametrize(
    "header",
    [
        "level,phase (mrad)",
        "level,phase (rad or deg)",
        "level,phase_rad (waves)",
        "level,reflectance",
        "voltage,phase_rad",
        "# voltage,phase in rad",
        "# level,tilt",
        "Phase calibration for 2pi\nlevel,phase",
    ],
)
def test_unrecognised_phase_heading_or_unit_is_rejected(tmp_path, header):
    with pytest.raises(ClientError, match="Name the columns level,phase_rad"):
        read_phase_table(write_phase_table(tmp_path, header), 8)


def test_phase_table_with_an_unknown_text_column_is_rejected(tmp_path):
    file = write_phase_table(tmp_path, "level,phase,unit", "{level},{phase},deg")
    with pytest.raises(ClientError, match="Line 2"):
        read_phase_table(file, 8)


def test_pandas_map_index_row_and_column_are_dropped(tmp_path):
    (tmp_path / "map.csv").write_text(",0,1,2\n0,512,0,1023\n1,256,7,768\n")
    assert (1024 * read_flatness(tmp_path / "map.csv")).tolist() == [[512, 0, 1023], [256, 7, 768]]


def test_mirror_heights_in_screen_traits_select_nearest_level():
    heights = find_panel("plm-47").plm.heights
    traits = Traits("PLM", video=False, bits=4, mirror_heights=heights)
    (levels,) = convert_to_page(RAMP, traits=traits)
    error_turns = 15 / 16 * np.array(heights)[levels[0]] - np.arange(256) / 256
    assert abs(np.exp(2j * np.pi * error_turns).mean()) ** 2 > 0.96


def test_wavelength_mismatch_with_controller_requires_phase_response():
    traits = Traits("the panel", video=False, wavelength_nm=1064, phase_range_pi=2.5)
    assert convert_to_page(RAMP, wavelengths_nm=(1060,), traits=traits)[0][0, 128] == 102
    assert (
        convert_to_page(RAMP, wavelengths_nm=(532,), traits=traits, phase_range=["5"])[0][0, 128]
        == 51
    )
    with pytest.raises(ClientError, match="for 532 nm, but the panel is set for 1064 nm"):
        convert_to_page(RAMP, wavelengths_nm=(532,), traits=traits)


def test_assumed_response_and_settling_time_are_logged_once(caplog):
    with caplog.at_level(logging.INFO, "phasecast_client"):
        pipeline = PanelPipeline(PanelOptions(), MONITOR_TRAITS)
        for kind in ("ideal", "drive", "ideal"):
            pipeline.make_pages(Frame(1, RAMP, 8, kind, (520,)))
    settling, response = caplog.messages
    assert "50 ms (assumed" in settling
    assert "520 nm: linear, with 2π at level 256 (assumed" in response
