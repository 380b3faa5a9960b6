import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from phasecast import Alignment, Eye, Hologram, Renderer, map_eyebox, simulate
from phasecast_client import RefusedError
from support.processes import wait_until
from support.sample_data import encode_image_bytes
from support.subframes import EYE_BENCH, IDEAL_BENCH, PLM_BENCH, PLM_LEVELS, make_smooth_image

IMAGE = make_smooth_image(EYE_BENCH)


def decode_image(file):
    return np.asarray(Image.open(io.BytesIO(file)))


def receive_levels(stream):
    stream.acknowledge(frame := stream.receive(30))
    return frame.levels


def test_a_frames_pupil_position_steers_it_on_every_route(server):
    client = server.client
    client.put_display("steered", EYE_BENCH.to_dict())
    renderer = Renderer(EYE_BENCH)
    with client.stream("steered") as stream, client.feed("steered") as feed:
        client.show("steered", IMAGE, gaze="1,0")
        assert np.array_equal(receive_levels(stream), renderer.render(IMAGE, gaze=(1, 0)).levels)
        expected = renderer.render(IMAGE, pupil_mm=(0.5, -0.2))
        feed.send(IMAGE, pupil_mm="0.5,-0.2")
        assert np.array_equal(receive_levels(stream), expected.levels)
        client.align("steered", flip_x=True)
        flipped = renderer.render(IMAGE[:, ::-1], pupil_mm=(-0.5, -0.2))
        assert np.array_equal(receive_levels(stream), flipped.levels)
    view = client.simulate(display="steered", pupil_mm="0.5,-0.2", pupil_diameter_mm=0.6)
    assert np.array_equal(decode_image(view), simulate(flipped, eye=Eye(0.6, (-0.5, -0.2))))
    file = client.hologram(IMAGE, EYE_BENCH.to_dict(), pupil_mm="0.5,-0.2")
    assert np.array_equal(Hologram.load(file, EYE_BENCH).levels, expected.levels)
    with pytest.raises(RefusedError, match="pupil_mm must be X,Y"):
        client.show("steered", IMAGE, pupil_mm="left")
    client.delete_display("steered")


@pytest.mark.large
def test_the_route_simulates_dioptres_and_the_eyebox_as_the_library_does(server):
    hologram = Renderer(IDEAL_BENCH).render(IMAGE)
    arguments = hologram.to_png(), IDEAL_BENCH.to_dict()
    eye = Eye(eyepiece_focal_length_mm=40)
    view = server.client.simulate(*arguments, focus="1.5D", eyepiece_focal_length_mm=40)
    assert np.array_equal(decode_image(view), simulate(hologram, "1.5D", eye=eye))
    plot = server.client.simulate(*arguments, view="eyebox", eyepiece_focal_length_mm=40)
    assert np.array_equal(decode_image(plot), decode_image(map_eyebox(hologram, eye).to_png()))
    with pytest.raises(RefusedError, match="Set eyepiece_focal_length_mm"):
        server.client.simulate(*arguments, view="eyebox")


def test_a_plms_alignment_is_added_before_its_frames_are_rounded(server):
    client = server.client
    client.put_display("carried", PLM_BENCH.to_dict())
    alignment = Alignment(sign=-1, carrier_x_mrad=4)
    expected = Renderer(PLM_BENCH, alignment=alignment).render(IMAGE)
    plain = Renderer(PLM_BENCH).render(IMAGE)
    with client.stream("carried") as stream:
        client.add_to_sequence("carried", IMAGE)
        client.show("carried", IMAGE)
        assert np.array_equal(receive_levels(stream), plain.levels)
        client.align("carried", sign=-1, carrier_x_mrad=4)
        assert np.array_equal(receive_levels(stream), expected.levels)
        assert np.array_equal(decode_image(client.simulate(display="carried")), simulate(expected))
        client.show_levels("carried", plain.to_png())
        assert np.array_equal(levels := receive_levels(stream), alignment.apply(plain).levels)
        assert set(levels.flat) <= PLM_LEVELS
        client.play_sequence("carried")
        assert np.array_equal(receive_levels(stream), expected.levels)
    client.delete_display("carried")


@pytest.mark.large
def test_console_views_with_an_eye_maps_the_eyebox_and_steers(open_server, page):
    open_server.client.put_display("eye", replace(IDEAL_BENCH, depth_range_mm=5.0).to_dict())
    page.goto(f"{open_server.url}/#eye")
    page.get_by_text("Bench…").click()
    page.get_by_label("Eyepiece, mm (0 is none)").fill("50")
    page.get_by_role("button", name="Save").click()
    upload = {"name": "image.png", "mimeType": "image/png", "buffer": encode_image_bytes(IMAGE)}
    page.locator("[name=picture]").set_input_files(upload)
    page.get_by_label("View with an eye").click()
    expect(page.locator("#view:not(.stale) output")).to_have_text("1.00 D", timeout=30_000)
    expect(page.get_by_alt_text("The eyebox map")).to_be_visible(timeout=30_000)

    def measure_brightness():
        script = "c => [...c.getContext('2d').getImageData(0, 0, c.width, c.height).data]"
        return np.mean(page.locator("#view canvas").evaluate(script)[::4]) / IMAGE.mean()

    assert measure_brightness() > 0.9
    for label, value in (("Pupil, mm", "0.6"), ("Pupil x, mm", "0.6"), ("Focus, dioptres", "1.1")):
        page.get_by_label(label).fill(value)
        page.keyboard.press("Tab")
    expect(page.locator("#view:not(.stale) output")).to_have_text("1.10 D", timeout=30_000)
    assert measure_brightness() < 0.3
    page.get_by_label("Steer to the pupil").click()
    wait_until(lambda: measure_brightness() > 0.8)
