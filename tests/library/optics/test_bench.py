import re
from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from phasecast import Bench
from phasecast.errors import BenchError
from phasecast.optics.stray_light import require_clearance, require_near_distance
from support.sample_data import GREY_BENCH, format_flat_toml

BENCH_VALUES = GREY_BENCH.to_dict()


@pytest.mark.parametrize(
    "text",
    [
        format_flat_toml(BENCH_VALUES),
        "\ufeff" + format_flat_toml(BENCH_VALUES).replace("\n", "\r\n\r\n"),
        format_flat_toml(BENCH_VALUES).upper(),
        format_flat_toml({**BENCH_VALUES, "wavelengths_nm": 520, "pitch_um": 8, "width": 160.0}),
    ],
)
def test_load_accepts_bom_crlf_upper_case_and_loose_types(tmp_path, text):
    (tmp_path / "bench.toml").write_bytes(text.encode())
    assert Bench.load(tmp_path / "bench.toml") == GREY_BENCH


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"pitch_um": 8e-6}, "pitch_um is 8e-06, but must be from 1 to 100 micrometres"),
        ({"wavelengths_nm": [0.52]}, "nanometres"),
        ({"wavelengths_nm": [638, 520]}, "one, or three"),
        ({"roi_width": 161}, "larger than the panel"),
        ({"pich_um": 8}, "Did you mean pitch_um?"),
        ({"WIDTH": 160}, "width twice"),
        ({"distance_mm": float("nan")}, "distance_mm is nan"),
        ({"width": 100.5}, "width: Input should be a valid integer"),
        ({"iris": True}, "iris must be a number"),
        ({"width": 8000, "height": 8000}, "exceeds the limit"),
        ({"pitch_um": 1, "wavelengths_nm": [1550]}, "under the wavelength"),
    ],
)
def test_invalid_bench_error_names_the_cause(overrides, expected_message):
    with pytest.raises(BenchError, match=re.escape(expected_message)):
        Bench.parse({**BENCH_VALUES, **overrides})


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        (b"", "lacks the key width"),
        (b"pitch_um = 6,4", "line 1"),
        (format_flat_toml(BENCH_VALUES).encode("utf-16"), "UTF-8"),
        (b"width = 16\r\npitch_um = 8,0\r\n", "Line 2 .* 'pitch_um = 8,0'"),
        (b"a = " + b"[" * 5000, "not a TOML file"),
        (b"width = " + b"9" * 5000, "not a TOML file"),
        (b"#" * 70000, "at most 64 KiB"),
    ],
    ids=range(7),
)
def test_malformed_file_error_names_the_cause(tmp_path, data, expected_message):
    (tmp_path / "bench.toml").write_bytes(data)
    with pytest.raises(BenchError, match=expected_message):
        Bench.load(tmp_path / "bench.toml")


@given(
    st.sampled_from(list(BENCH_VALUES)),
    st.recursive(st.none() | st.floats() | st.integers() | st.text(), st.lists, max_leaves=4),
)
def test_any_value_round_trips_or_raises_bench_error(key, value):
    with suppress(BenchError):
        bench = Bench.parse({**BENCH_VALUES, key: value})
        assert Bench.parse(bench.to_dict()) == bench


def test_region_of_interest_defaults_to_the_panel():
    assert Bench(64, 48, 8.0, (520.0,), 30.0).roi_shape == (48, 64)


@given(st.floats(-20, 20))
def test_both_fixes_in_the_clearance_error_are_accepted(distance_mm):
    close_bench = replace(GREY_BENCH, distance_mm=distance_mm)
    with pytest.raises(BenchError, match=r"stray light overlaps|forms no image") as error_info:
        require_clearance(close_bench)
    match = re.search(r"to (\d+) or more.*iris = ([\d.]+\d)", str(error_info.value))
    suggested_mm, iris = match.groups()
    is_too_near = "forms no image" in str(error_info.value)
    require_distance = require_near_distance if is_too_near else require_clearance
    require_distance(replace(close_bench, distance_mm=float(suggested_mm)))
    require_clearance(replace(close_bench, iris=float(iris)))
