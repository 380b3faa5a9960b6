"""Parsing of the file formats that instruments and spreadsheets export."""

import gzip
import io
import struct
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from phasecast import PhasecastError, make_mask, read_mask, read_recording
from phasecast.ghost.plots import render_mask_images
from phasecast.ghost.readers.objects import read_objects
from phasecast.io.arrays import encode_npy
from phasecast.io.png import encode_image_png
from support.ghost import DIGITS

VOLTS = np.round(np.random.default_rng(0).normal(0.2, 1, 40), 4)


def format_rows(template, step=2e-6, start=-1e-5):
    return "".join(template.format(i=i, t=start + i * step, v=v) for i, v in enumerate(VOLTS))


def make_tektronix_csv():
    header_cells = ["Record Length,4.000000e+01,", "Sample Interval,2.000000e-06,", "Source,CH1,"]
    lines = format_rows("{t:.9f},  {v:.5f},\n").splitlines()
    return "\n".join(f"{(header_cells + [',,'] * 40)[i]},{line}" for i, line in enumerate(lines))


def encode_mat(version="5", **arrays):
    savemat(file := io.BytesIO(), arrays, format=version)
    return file.getvalue()


@pytest.mark.parametrize(
    ("text", "rate"),
    [
        (format_rows("{v}\n"), None),
        (format_rows("{v}\r\n").replace(".", ","), None),
        ("\ufeffVolts\n\n" + format_rows("{v}\n\n"), None),
        (format_rows("{t:e},{v}\n"), 5e5),
        (format_rows("  {t:e}   {v}\n"), 5e5),
        (format_rows("{t:e} {v}\n").replace(".", ","), 5e5),
        ("x-axis,1\nsecond,Volt\n" + format_rows("{t:+.6E},{v:+.6E}\n"), 5e5),
        (
            "Scope 3;12.03.2026\n;\nZeit;Kanal A\n(us);(V)\n\n"
            + format_rows("{t};{v}\n", 2, 0).replace(".", ","),
            5e5,
        ),
        ('"TIME","CH1"\n' + format_rows('"{t:e}","{v}"\n').replace(".", ",") + ",\n,\n", 5e5),
        ("Time\tCH1\n" + format_rows("{t:e}\t{v}\t\n") + "End of data\n", 5e5),
        ("X,CH1,Start,Increment,\nSequence,Volt,-1e-5,2e-6\n" + format_rows("{i},{v},\n"), 5e5),
        ("1,2\nIndex,Time [s],CH1\n" + format_rows("{i},{t:e},{v}\n"), 5e5),
        (make_tektronix_csv(), 5e5),
        ("Time (msec),V\n" + format_rows("{t},{v}\n", 2e-3, 0), 5e5),
        ("Zeit [\ufffds];U\n" + format_rows("{t};{v}\n", 2, 0), 5e5),
        (
            "x-axis,1\nsecond,Volt\n-1.2E-05,\n"
            + format_rows("{t:E},{v}\n")
            + "+7E-05,\n+7.2E-05,\n",
            5e5,
        ),
        ("CH1(V),t0 = -1e-05s, tInc = 2e-06s,\n" + format_rows("{v:E},,\n"), 5e5),
        ("Time (s),CH1 (V)\n" + format_rows("{t:.4f} s,{v}\n", 1e-4, -1e-3), 1e4),
        ("Time (ms);CH1\n" + format_rows("{t} ms;{v} V\n", 2e-3, 0).replace(".", ","), 5e5),
        (format_rows("{t} µs {v} V\n", 2, 0), 5e5),
        (format_rows("{t}us\t{v}V\n", 1, 0), 1e6),
        ("CH1,Time,Note\n" + format_rows("{v},{t:e},ok\n"), 5e5),
    ],
)
def test_text_table_yields_values_and_sample_rate(text, rate):
    recording = read_recording(text.encode())
    assert np.array_equal(recording.values, VOLTS[:, None])
    assert recording.sample_rate_hz == (rate and pytest.approx(rate))


def test_spaces_between_thousands_and_a_total_row_are_accepted():
    recording = read_recording("t;n\n0;1 600\n1;900\n2;12\xa0250,5\n3;4\nTotal;14 754,5\n".encode())
    assert recording.values.ravel().tolist() == [1600, 900, 12250.5, 4]


def test_unit_prefix_may_change_from_row_to_row():
    recording = read_recording(b"t,U\n500 us,750 mV\n1 ms,1.25 V\n1.5 ms,20 uV\n2 ms,0 V\n")
    assert recording.values.ravel().tolist() == [0.75, 1.25, 2e-5, 0]
    assert recording.sample_rate_hz == pytest.approx(2000)


def test_array_files_column_selection_and_masks_round_trip():
    for data, variable in (
        (encode_npy(VOLTS.astype(">f8")), None),
        (encode_mat(trace=VOLTS[:, None], rate=5e5, note="lab"), None),
        (encode_npy(np.c_[np.arange(40) * 1e-5, VOLTS]), None),
        (encode_npy(np.c_[-VOLTS, VOLTS]), "2"),
        (("TIME,CH1\n" + format_rows("{t:e},{v}\n")).encode(), "time,ch1"),
        (encode_mat(t=np.arange(40), trace=VOLTS), "trace"),
        (("x-axis,1,2\n" + format_rows("{t:e},{v},5\n")).encode(), "1"),
        (("t,Trigger,CH2\n" + format_rows("{t:e},5,{v}\n")).encode(), "ch2"),
    ):
        assert np.array_equal(read_recording(data, variable).values.ravel(), VOLTS)
    mask = make_mask("random", 12, 30)
    for marks in (True, False):
        assert np.array_equal(
            read_mask(encode_image_png(render_mask_images(mask, 3, marks)[0])), mask
        )
    patterns = make_mask("fourier", 8, 20)
    assert np.array_equal(read_mask(encode_mat(p=np.moveaxis(patterns, 0, 2))), patterns)


def test_sample_rate_is_read_from_rounded_times_and_mat_interval():
    text = "TIME;CH1\n" + "".join(f"{i * 1e-5:.2E};{VOLTS[i % 40]}\n" for i in range(4000))
    for data in (text.encode(), encode_mat(A=VOLTS, Tinterval=1e-5)):
        assert read_recording(data).sample_rate_hz == pytest.approx(1e5, rel=1e-3)


def make_lvm(x_columns, delimiter="\t", segment_length=40, intervals_s=("0.000250",)):
    """Write VOLTS and -VOLTS at 4 kHz, with a header above each segment."""
    template = {"No": "|{v}|{w}", "One": "{t}|{v}|{w}", "Multi": "{t}|{v}|{t}|{w}"}[x_columns]
    headings = template.format(t="X_Value", v="Diode", w="Monitor").removeprefix("X_Value")
    text = f"LabVIEW Measurement|\nX_Columns|{x_columns}\nTime|10:02:07.5\n***End_of_Header***|\n"
    for i, v in enumerate(VOLTS):
        if i % segment_length == 0:
            interval_s = intervals_s[i // segment_length % len(intervals_s)]
            text += f"|\nChannels|2|\nSamples|{segment_length}|{segment_length}|\n"
            text += (
                f"X_Dimension|Time|Time|\nX0|0.0E+0|0.0E+0|\nDelta_X|{interval_s}|{interval_s}|\n"
            )
            text += f"***End_of_Header***||\nX_Value{headings}|Comment\n"
        text += template.format(t=f"{i / 4000:f}", v=v, w=-v) + ("|lamp on\n" if i == 3 else "\n")
    return text.replace("|", delimiter).replace("\n", "\r\n")


@pytest.mark.parametrize("x_columns", ["No", "One", "Multi"])
@pytest.mark.parametrize("segment_length", [40, 8, 1])
def test_lvm_yields_channels_and_sample_rate(x_columns, segment_length):
    tabs, commas = (make_lvm(x_columns, delimiter, segment_length) for delimiter in "\t,")
    for text in (tabs, commas, tabs.replace(".", ",")):
        recording = read_recording(text.encode())
        assert np.array_equal(recording.values, np.c_[VOLTS, -VOLTS])
        assert recording.sample_rate_hz == pytest.approx(4000)
    assert np.array_equal(read_recording(tabs.encode(), "monitor").values[:, 0], -VOLTS)


def test_lvm_has_no_sample_rate_unless_x_is_time():
    text = make_lvm("No").replace("Time\tTime", "Frequency\tFrequency")
    assert read_recording(text.encode()).sample_rate_hz is None


@pytest.mark.parametrize("times", [{"Tinterval": 2e-6}, {"T": np.arange(40) * 2e-6 - 1e-5}])
def test_mat_version_4_yields_channel_and_sample_rate(times):
    channel = VOLTS.astype(np.float32)[:, None]
    arrays = {"Tstart": -1e-5, "note": "lab", "Length": np.int32(40), "A": channel, **times}
    for data, variable in (
        (encode_mat("4", **arrays), None),
        (encode_mat("4", B=-channel, **arrays), "A"),
    ):
        recording = read_recording(data, variable)
        assert np.array_equal(recording.values, channel[:, 0])
        assert recording.sample_rate_hz == pytest.approx(5e5)
        assert recording.detector_count == 1


def test_mat_version_4_is_column_major_in_either_byte_order():
    mask = make_mask("random", 12, 30)
    header = struct.pack(">5I", 1030, *mask.shape, 0, 2) + b"m\0"
    for data in (encode_mat("4", m=mask / 1), header + mask.astype(">i2").tobytes("F")):
        assert np.array_equal(read_mask(data), mask)


LONG_VOLTS = np.random.default_rng(1).integers(-9999, 9999, 6000) / 1000


def format_long_rows(template):
    return [template.format(t=i / 1e3, v=v) for i, v in enumerate(LONG_VOLTS)]


@pytest.mark.parametrize(
    ("template", "decimal_mark"),
    [
        ("{t},{v}\r", "."),
        ("{t},{v}\r\r\n", "."),
        ("{t};{v}\n;\n", ","),
        ('"{t}"|"{v}"\n', ","),
        ("{t} s\t{v} V\n", "."),
        ('{t},{v},"unclosed\n', "."),
    ],
)
def test_table_of_many_blocks_is_read_exactly(template, decimal_mark):
    text = "".join(format_long_rows(template)).replace(".", decimal_mark).replace("|", ",")
    recording = read_recording(f"Run 7\n{text}\nEnd of data\n".encode())
    assert np.array_equal(recording.values[:, 0], LONG_VOLTS)
    assert recording.sample_rate_hz == pytest.approx(1000)


@pytest.mark.parametrize(
    ("row", "expected_message"),
    [("5,clipped", "is not plain"), ("5,", "is not plain"), ("5,nan", "contains NaN")],
)
def test_invalid_row_past_the_first_block_is_named_by_line(row, expected_message):
    rows = format_long_rows("{t},{v}")
    rows[5000] = row
    with pytest.raises(PhasecastError, match=f"line 5003 {expected_message}"):
        read_recording("\r\n".join(["t,U", "", *rows]).encode())


def test_long_row_is_a_trace_and_several_are_rejected():
    row = "\t".join(f"{v:.18e}" for v in LONG_VOLTS).encode()
    data = b"\t".join([row] * 8) + b"\r\n"
    assert np.array_equal(read_recording(data).values.ravel(), np.tile(LONG_VOLTS, 8))
    with pytest.raises(PhasecastError, match="line of the table exceeds the limit"):
        read_recording(data * 2)


def test_table_memory_is_proportional_to_its_values():
    data = "".join(format_long_rows("{v}\n")).encode() * 30
    tracemalloc.start()
    try:
        values = read_recording(data).values
        assert tracemalloc.get_traced_memory()[1] < 3 * values.nbytes + 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("cell", ["", "#N/A", "NULL"])
def test_invalid_cell_in_first_mask_row_is_not_skipped_as_header(cell):
    table = make_mask("random", 12, 30).astype(str).tolist()
    table[0][5] = cell
    with pytest.raises(PhasecastError, match="line 1 is not plain"):
        read_mask("\n".join(map(",".join, table)).encode())


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        (b"1,5\n3,25\n2,75\n", "decimal comma, or two"),
        (format_rows("{v}\n").encode() + b"overload\n" + format_rows("{v}\n").encode(), "line 41"),
        (format_rows("{t:e},{v}\n").encode() + b"7e-5", "line 41 is not plain"),
        (b"t,V\nn/a,0.5\n" + format_rows("{t:e},{v}\n").encode(), "line 2 is not plain"),
        (format_rows("{t:e},{v}-\n").encode(), "not plain numbers"),
        (b"Time,V\n0,1.5\n1,2.5\n9,1.5\n10,1.5\n", "not evenly spaced"),
        (format_rows("{v}\n").encode("utf-16"), "UTF-8"),
        (encode_mat(a=VOLTS, b=VOLTS), "a, b. Name one"),
        (encode_npy(VOLTS)[:-9], "damaged"),
        (encode_npy(np.array([{}])), "damaged|no real numbers"),
        (b"", "no rows"),
        (b"0.5\n" * 20 + b"text\n" * 10_001, "line 21 is not plain"),
        (b"t,counts\nn/a,1600\n1,900\n2,1200\n3,40\n", "line 2 is not plain"),
        (b"counts\n1 600\n900\n950\n40\n", "line 2 is not plain"),
        (b"t;counts\n0;1.600\n1;900\n2;1.250\n", "1.600 may mark thousands"),
        (encode_mat("4", A=VOLTS)[:-1], "damaged"),
        (encode_mat("4", A=VOLTS * 1j), "no real numbers"),
        (encode_mat("4", A=VOLTS, B=VOLTS), "A, B. Name one"),
        (make_lvm("No", "\t", 8, ("0.001", "0.002")).encode(), "differ in Delta_X"),
        (make_lvm("No").partition("X_Value")[0].encode(), "LVM file with no rows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_ambiguous_or_corrupt_file_is_rejected_with_reason(data, expected_message):
    with pytest.raises(PhasecastError, match=expected_message):
        read_recording(data)


@given(
    st.sampled_from([b"", encode_npy(VOLTS)[:40], encode_mat(a=VOLTS)[:140]]),
    st.text('01.,;e-"\n\t x'),
)
def test_arbitrary_file_yields_values_or_one_line_error(start, text):
    try:
        assert read_recording(start + text.encode()).values.size
    except PhasecastError as error:
        assert "\n" not in str(error)  # noqa: PT017


def test_objects_are_identical_from_idx_npz_npy_and_directory(tmp_path):
    stack = (255 * DIGITS[:3]).astype("u1")
    np.savez(tmp_path / "a.npz", x_train=stack[::-1], x_test=stack)
    for index, plane in enumerate(stack):
        (tmp_path / f"{index}.png").write_bytes(encode_image_png(plane))
    idx = gzip.compress(np.array([0x803, 3, 32, 32], ">u4").tobytes() + stack.tobytes())
    for source in (idx, tmp_path / "a.npz", encode_npy(DIGITS[:3]), tmp_path):
        assert np.array_equal(read_objects(source, (32, 32)), DIGITS[:3])
