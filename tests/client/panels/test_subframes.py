import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phasecast_client import Frame
from phasecast_client.panels.options import PanelOptions
from phasecast_client.panels.output import PanelPipeline
from phasecast_client.screens.interface import Traits
from support.plm import MIRROR_LEVELS, MIRROR_TURNS, decode_video, write_device_file

SHAPE = 5, 7


def make_plm_pipeline(directory, **options):
    panel = write_device_file(directory, SHAPE)
    return PanelPipeline(PanelOptions(panel, **options), Traits("the monitor"))


def make_plm_frame(subframe_count=1, colour_count=1, turns=MIRROR_TURNS, kind="ideal"):
    """Return random indices of `turns`, and the frame with those phases."""
    indices = np.random.default_rng(0).integers(16, size=(subframe_count, colour_count, *SHAPE))
    levels = (np.rint(256 * turns) % 256).astype(np.uint8)[indices]
    wavelengths_nm = (638, 520, 450)[:colour_count]
    return indices, Frame(1, levels, 8, kind, wavelengths_nm, 0, (tuple(turns),) * colour_count)


@given(st.integers(1, 32))
def test_plm_bit_planes_show_every_subframe_for_an_equal_time(tmp_path, subframe_count):
    indices, frame = make_plm_frame(subframe_count)
    pages = make_plm_pipeline(tmp_path).make_pages(frame)
    planes = np.concatenate([decode_video(page) for page in pages])
    assert len(planes) == np.lcm(subframe_count, 24)
    assert (planes.reshape(-1, subframe_count, *SHAPE) == indices[:, 0]).all()


def test_plm_shows_eight_subframes_of_each_colour_in_one_page(tmp_path):
    indices, frame = make_plm_frame(8, 3)
    pipeline = make_plm_pipeline(tmp_path, colours="grb")
    (page,) = pipeline.make_pages(frame)
    assert np.array_equal(decode_video(page), np.concatenate([indices[:, c] for c in (1, 0, 2)]))
    assert (pipeline.page_labels, pipeline.warning) == (["grb 0"], None)


def test_plm_with_one_channel_shows_eight_subframes_in_a_page(tmp_path):
    indices, frame = make_plm_frame(16)
    pipeline = make_plm_pipeline(tmp_path, channel="green")
    pages = pipeline.make_pages(frame)
    assert all(red is None and blue is None for red, _, blue in pages)
    planes = np.concatenate([decode_video([green])[:8] for _, green, _ in pages])
    assert np.array_equal(planes, indices[:, 0])
    assert pipeline.page_labels == ["mono 0", "mono 8"]


@pytest.mark.parametrize("kind", ["ideal", "drive"])
@pytest.mark.parametrize("scale", [0.8, 1, 1.22])
def test_plm_takes_its_phase_range_from_the_bench(tmp_path, kind, scale):
    indices, frame = make_plm_frame(turns=scale * MIRROR_TURNS, kind=kind)
    pipeline = make_plm_pipeline(tmp_path)
    (page,) = pipeline.make_pages(frame)
    assert (decode_video(page) == indices[0]).all()
    assert pipeline.warning is None


@pytest.mark.parametrize(
    ("turns", "options", "expected_text"),
    [
        ((), {}, "are not set"),
        ((tuple(np.arange(16) / 16),), {}, "differ from the PLM's"),
        ((tuple(MIRROR_TURNS),), {"phase_range": ["1.5"]}, "0.619, 0.75]"),
    ],
)
def test_plm_warns_once_of_rounding(tmp_path, caplog, turns, options, expected_text):
    pipeline = make_plm_pipeline(tmp_path, **options)
    for seq in (1, 2):
        pipeline.make_pages(Frame(seq, np.zeros((1, *SHAPE), "u1"), 8, "ideal", (520,), 0, turns))
    assert expected_text in pipeline.warning
    assert caplog.messages.count(pipeline.warning) == 1


def test_plm_shows_a_reordered_subset_of_its_phases_exactly(tmp_path):
    indices = np.resize([15, 3, 9, 0], (1, *SHAPE))
    turns = (tuple(MIRROR_TURNS[[15, 3, 9, 0]]),)
    pipeline = make_plm_pipeline(tmp_path)
    (page,) = pipeline.make_pages(Frame(1, MIRROR_LEVELS[indices], 8, "ideal", (), 0, turns))
    assert (decode_video(page) == indices).all()
    assert pipeline.warning is None


def test_other_panels_show_corrected_subframes_in_turn_with_colours_alternating():
    levels = np.arange(0, 12, 2, dtype=np.uint8).reshape(2, 3, 1, 1)
    options = PanelOptions(two_pi=["638=128", "520=128", "450=128"], colours="sequence")
    pipeline = PanelPipeline(options, Traits("the monitor"))
    pages = pipeline.make_pages(Frame(1, levels, 8, "ideal", (638, 520, 450)))
    assert np.ravel(pages).tolist() == [0, 1, 2, 3, 4, 5]
    assert pipeline.page_labels == ["red 0", "green 0", "blue 0", "red 1", "green 1", "blue 1"]
