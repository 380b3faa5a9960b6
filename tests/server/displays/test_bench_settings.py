"""A display whose bench has values for each colour, or a white level."""

from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from phasecast import Bench, Hologram, Renderer
from support.processes import run_cli
from support.reference_optics import score_hologram
from support.sample_data import GREY_BENCH, make_sample_image, write_video_file

BENCH = Bench(96, 80, 8.0, (638.0, 520.0, 450.0), (-4.0, 1.0, 7.0), 72, 56, (0.5, 0.6, 0.7), 4.0)


def receive_levels(client, name):
    with client.stream(name) as stream:
        return stream.receive(30).levels


@pytest.mark.large
def test_display_and_render_job_focus_each_colour(open_server, tmp_path):
    client = open_server.client
    image = make_sample_image(BENCH)
    assert client.put_display("colours", BENCH.to_dict()).bench["iris"] == [0.5, 0.6, 0.7]
    client.align("colours", focus_mm=2)
    client.show("colours", image)
    expected = Renderer(replace(BENCH, distance_mm=(-2, 3, 9))).render(image).levels
    assert np.array_equal(receive_levels(client, "colours"), expected)
    video_path = write_video_file(tmp_path / "video.mkv", [image])
    argv = "jobs", "render", video_path, "--display", "colours", "-o", tmp_path / "output"
    run_cli(*argv, PHASECAST_URL=open_server.url)
    (hologram_path,) = (tmp_path / "output").iterdir()
    assert np.array_equal(Hologram.load(hologram_path, BENCH).levels, expected)


@pytest.mark.large
def test_console_shows_and_keeps_the_lists_and_the_white_level(open_server, page):
    bench = replace(BENCH, white_level=1.2)
    open_server.client.put_display("lists", bench.to_dict())
    open_server.client.show("lists", make_sample_image(bench))
    page.goto(f"{open_server.url}/#lists")
    expect(page.locator("#focus-mm")).to_contain_text("7.")
    expect(page.locator("#view canvas")).to_be_visible(timeout=20_000)
    page.locator("#edit").click()
    expect(page.get_by_label("Distance, mm")).to_have_value("-4, 1, 7")
    page.locator("[name=bits]").fill("6")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#setup")).to_be_hidden()
    assert Bench.parse(open_server.client.display("lists").bench) == replace(bench, bits=6)


@pytest.mark.parametrize("white_level", [0.4, 1.5])
def test_white_level_sets_the_brightness_in_the_library_and_on_a_display(open_server, white_level):
    bench = replace(GREY_BENCH, white_level=white_level)
    image = make_sample_image(bench) // 2
    hologram = Renderer(bench).render(image)
    score = score_hologram(hologram, image)
    assert score.white_levels == pytest.approx([white_level], rel=0.05)
    assert score.psnr_db > 28
    open_server.client.put_display("white", bench.to_dict())
    open_server.client.show("white", image)
    assert np.array_equal(receive_levels(open_server.client, "white"), hologram.levels)
