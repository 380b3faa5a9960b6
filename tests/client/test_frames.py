from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from phasecast_client import Client, ClientError, Frame
from phasecast_client.protocol.messages import encode_message
from phasecast_client.screens import open_screen
from support.sample_data import GREY_BENCH

LEVELS = arrays(
    st.sampled_from([np.uint8, np.uint16]),
    st.tuples(st.sampled_from([1, 3]), st.integers(1, 9), st.integers(1, 9)),
)


@given(LEVELS, st.integers(1, 2**40))
def test_frame_round_trips_with_aligned_payload(levels, seq):
    message = Frame(seq, levels[..., ::-1], 8).pack()
    frame = Frame.unpack(message)
    assert (frame.seq, frame.bits, frame.levels.dtype) == (seq, 8, levels.dtype)
    assert np.array_equal(frame.levels, levels[..., ::-1])
    assert (len(message) - levels.nbytes) % 8 == 0


@given(st.sampled_from([(1,), (3,), (2, 1), (5, 3)]), st.integers(1, 9), st.integers(1, 16))
def test_packed_levels_round_trip_in_half_the_bytes(leading_shape, side, palette_size):
    rng = np.random.default_rng(side)
    palettes = np.array([rng.permutation(255)[:palette_size] for _ in range(leading_shape[-1])])
    indices = rng.integers(palette_size, size=(*leading_shape, side, side))
    levels = palettes[np.arange(len(palettes))[:, None, None], indices].astype(np.uint8)
    header, payload = Frame(1, levels, 8).to_buffers(palettes.tolist())
    assert len(payload) == np.prod(leading_shape) * np.ceil(side**2 / 2)
    assert np.array_equal(Frame.unpack(header + payload).levels, levels)
    with pytest.raises(ClientError):
        Frame.unpack(header + payload[:-1])
    levels.flat[-1] = 255  # No palette has this level.
    message = b"".join(Frame(1, levels, 8).to_buffers(palettes.tolist()))
    assert np.array_equal(Frame.unpack(message).levels, levels)


@pytest.mark.parametrize(
    "changes",
    [
        {"subframes": 3},
        {"shape": [1, 2, 2]},
        {"palettes": [[256]]},
        {"palettes": [list(range(17))]},
        {"palettes": [[0]] * 3},
        {"phase_levels_turns": [[0], [0]]},
        {"phase_levels_turns": [[np.nan]]},
    ],
)
def test_inconsistent_subframe_header_is_rejected(changes):
    header = {"shape": [2, 1, 1, 2], "subframes": 2, "levels": "ideal"}
    header |= {"dtype": "uint4", "palettes": [[7, 9]]}
    assert Frame.unpack(encode_message(header, b"\x01\x10")).levels.ravel().tolist() == [9, 7, 7, 9]
    with pytest.raises(ClientError):
        Frame.unpack(encode_message(header | changes, b"\x01\x10"))


@given(LEVELS, st.integers(1, 60))
def test_truncated_message_is_rejected(levels, missing_byte_count):
    with pytest.raises(ClientError):
        Frame.unpack(Frame(1, levels, 8).pack()[:-missing_byte_count])


@given(LEVELS)
def test_directory_screen_writes_lossless_png_without_overwriting(tmp_path, levels):
    initial_file_count = len(list(tmp_path.iterdir()))
    open_screen(f"folder:{tmp_path}").show(list(levels))
    files = sorted(tmp_path.iterdir())
    stored = np.atleast_3d(cv2.imread(str(files[-1]), cv2.IMREAD_UNCHANGED))[..., ::-1]
    assert len(files) == initial_file_count + 1
    assert stored.dtype == levels.dtype
    assert np.array_equal(stored.transpose(2, 0, 1), levels)


def test_client_rejects_invalid_or_missing_image(server):
    with Client(server.url, server.token) as client:
        with pytest.raises(ClientError, match="uint8"):
            client.show("lab", np.zeros((4, 4)))
        with pytest.raises(ClientError, match="No such file"):
            client.show("lab", "absent.png")


def test_bench_accepts_numpy_values(server):
    bench = {**GREY_BENCH.to_dict(), "distance_mm": np.int64(30), "wavelengths_nm": np.array([532])}
    assert server.client.put_display("sweep", bench).bench["distance_mm"] == 30
    with pytest.raises(ClientError, match="to_dict"):
        server.client.put_display("sweep", GREY_BENCH)


def test_concurrent_directory_screens_write_every_frame(tmp_path):
    screens = [open_screen(f"folder:{tmp_path}") for _ in range(2)]
    page = [np.zeros((8, 8), np.uint8)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda screen: [screen.show(page) for _ in range(200)], screens))
    assert len(list(tmp_path.iterdir())) == 400
