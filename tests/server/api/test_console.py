import base64
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from phasecast import Pattern, Renderer, VirtualBench, read_picture
from phasecast.io.arrays import encode_npy
from phasecast_client import Stream
from support.calibration import make_ground_truth_calibration
from support.processes import wait_until
from support.sample_data import GREY_BENCH, VOLUME_BENCH, encode_image_bytes, make_sample_scene


def make_file_payload(name, pixels):
    return {"name": name, "mimeType": "image/png", "buffer": encode_image_bytes(pixels)}


def drop_files(page, files):
    transfer = page.evaluate_handle(
        """files => {
            const transfer = new DataTransfer();
            const bytesOf = text => Uint8Array.from(atob(text), c => c.charCodeAt());
            for (const [name, text] of Object.entries(files))
                transfer.items.add(new File([bytesOf(text)], name));
            return transfer;
        }""",
        {name: base64.b64encode(data).decode() for name, data in files.items()},
    )
    page.dispatch_event("#target", "drop", {"dataTransfer": transfer})


@pytest.mark.large
def test_token_is_exchanged_for_http_only_cookie(server, page):
    server.client.put_display("locked", GREY_BENCH.to_dict())
    page.goto(server.url)
    for token, expected_selector in (
        ("wrong", "#sign-in .error:not(:empty)"),
        (server.token, "#workspace"),
    ):
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.locator(expected_selector)).to_be_visible()
    (cookie,) = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Strict")
    assert server.token not in cookie["value"] + page.evaluate("JSON.stringify(localStorage)")

    def get_status_code(**headers):
        headers = {"Authorization": "", "Cookie": f"{cookie['name']}={cookie['value']}", **headers}
        return server.http.get("/v1/displays", headers=headers).status_code

    assert (get_status_code(), get_status_code(Origin="http://127.0.0.1:1")) == (200, 403)
    page.get_by_text("Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert get_status_code() == 401


@pytest.mark.parametrize(("role", "display"), [("view", None), ("drive", "watched")])
def test_restricted_role_views_display_and_gets_permission_error(server, page, role, display):
    server.client.put_display("watched", GREY_BENCH.to_dict())
    server.client.show("watched", make_sample_scene(GREY_BENCH)[0])
    page.goto(f"{server.url}#watched")
    page.get_by_label("Token").fill(server.client.tokens.create(f"console-{role}", role, display))
    page.keyboard.press("Enter")
    expect(page.locator("#workspace img[src^='blob:']").first).to_be_visible()
    page.get_by_role("button", name="Flip x").click()
    expect(page.locator("#message")).to_contain_text(f"has the role {role}")
    assert not server.client.display("watched").alignment["flip_x"]


@pytest.mark.large
def test_display_is_created_from_preset(open_server, page):
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto(open_server.url)
    page.get_by_text("New display").click()
    page.get_by_label("Name").fill("preset")
    page.locator("[name=panel]").select_option("plm-47")
    expect(page.get_by_label("Pitch")).to_have_value("10.8")
    page.get_by_label("Distance, mm").fill("1")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#setup .error")).to_contain_text("forms no image")
    page.get_by_label("Distance, mm").fill("300")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#command")).to_contain_text(
        "--display preset --screen monitor --panel plm-47"
    )
    bench = open_server.client.display("preset").bench
    assert (bench["width"], bench["wavelengths_nm"], bench["distance_mm"]) == (960, [532], 300)
    assert all(url.removeprefix("blob:").startswith(open_server.url) for url in requested_urls)


@pytest.mark.large
def test_dropped_scene_reaches_driver_and_slider_refocuses_it(open_server, page):
    open_server.client.put_display("dropped", VOLUME_BENCH.to_dict())
    image, nearness = make_sample_scene(VOLUME_BENCH)
    depth = (255 * nearness).astype(np.uint8)
    page.goto(f"{open_server.url}/#dropped")
    expect(page.locator("#command")).to_contain_text("dropped")
    files = {"a-depth.png": encode_image_bytes(depth), "a.png": encode_image_bytes(image)}
    with open_server.client.stream("dropped") as stream:
        drop_files(page, files)
        assert np.array_equal(
            stream.receive(30).levels, Renderer(VOLUME_BENCH).render(image, depth).levels
        )
    expect(page.locator("#reading")).to_contain_text("disparity, bright is near")
    for selector in ("#target img", "#hologram img"):
        expect(page.locator(selector)).to_be_visible()
    errors = []
    for plane, distance in (("0", "-3.0 mm"), ("8", "3.0 mm")):
        page.locator("#focus").fill(plane)
        expect(page.locator("#view:not(.stale) output")).to_have_text(distance)
        read_pixels_script = (
            "c => [...c.getContext('2d').getImageData(0, 0, c.width, c.height).data]"
        )
        view = np.reshape(page.locator("#view canvas").evaluate(read_pixels_script), (120, 184, 4))[
            ..., :3
        ]
        errors.append([((view - image)[nearness == limit] ** 2).mean() for limit in (0, 1)])
    assert errors[0][0] < errors[1][0] / 2
    assert errors[1][1] < errors[0][1] / 2
    page.locator("#method").select_option("double-phase")
    expect(page.locator("#message")).to_contain_text("takes no depth")
    assert open_server.client.display("dropped").method == "fast"
    page.locator("[name=depth]").set_input_files(make_file_payload("preview.png", image))
    expect(page.locator("#message")).to_contain_text("Export the raw depth")


@pytest.mark.large
def test_dropped_image_is_not_mistaken_for_a_depth_map(open_server, page):
    open_server.client.put_display("single", VOLUME_BENCH.to_dict())
    page.goto(f"{open_server.url}/#single")
    expect(page.locator("#command")).to_contain_text("single")
    image = make_sample_scene(VOLUME_BENCH)[0]
    for name, data in (("a.npy", encode_npy(image)), ("display.png", encode_image_bytes(image))):
        with page.expect_response("**/frames") as response:
            drop_files(page, {name: data})
        assert response.value.ok
        expect(page.locator("#source [name=picture] + span")).to_have_text(name)


@pytest.mark.large
def test_click_opens_every_file_input(open_server, page):
    open_server.client.put_display("clicked", GREY_BENCH.to_dict())
    page.goto(f"{open_server.url}/#clicked")
    expect(page.locator("#command")).to_contain_text("clicked")
    labels = page.locator("label.file:visible").all()
    assert len(labels) >= 6
    for label in labels:
        with page.expect_file_chooser():
            label.click()


def test_axes_choice_applies_to_a_3d_file(open_server, page):
    open_server.client.put_display("scan", GREY_BENCH.to_dict())
    page.goto(f"{open_server.url}/#scan")
    expect(page.locator("#link")).to_have_text("No driver")
    expect(page.locator("#axes")).to_be_hidden()
    triangle = b"v -1 -1 0\nv 1 -1 0\nv 0 1 0\nf 1 2 3\n"
    with page.expect_response("**/frames"):
        page.locator("#source [name=picture]").set_input_files(
            {"name": "scan.obj", "mimeType": "model/obj", "buffer": triangle}
        )
    with page.expect_response("**/frames"):
        page.locator("#axes").select_option("opencv")
    target = read_picture(open_server.http.get("/v1/displays/scan/target").content)
    top, bottom = np.array_split(target, 2)
    assert top.mean() > 2 * bottom.mean()


@pytest.mark.large
def test_alignment_controls_apply_live_and_driver_status_updates(open_server, page):
    client = open_server.client
    name = "<img src=x onerror=alert(1)>"
    client.put_display("knobs", GREY_BENCH.to_dict())
    page.goto(f"{open_server.url}/#knobs")
    expect(page.locator("#link")).to_have_text("No driver")
    with Stream(open_server.url, "knobs", name=name) as stream:
        page.get_by_role("button", name="Grating").click()
        stream.acknowledge(frame := stream.receive(30))
        assert np.array_equal(frame.levels, Pattern("grating").hologram(GREY_BENCH).levels)
        expect(page.locator("#link")).to_have_text("Showing")
        expect(page.locator("#driver-table td").first).to_have_text(name)
        page.get_by_role("button", name="Invert").click()
        stream.refuse(inverted := stream.receive(30), "It is unplugged.")
        assert np.array_equal(inverted.levels, -frame.levels)
        expect(page.locator("#drivers .error")).to_have_text("It is unplugged.")
    page.get_by_label("Carrier x, mrad slider").fill("7.5")
    wait_until(lambda: client.display("knobs").alignment["carrier_x_mrad"] == 7.5)
    number_input = page.get_by_label("Carrier x, mrad", exact=True)
    number_input.fill("99")
    number_input.press("Enter")
    expect(page.locator("#message")).to_have_text(re.compile(r"largest that works is 32\.49"))
    expect(number_input).to_have_value("7.5")
    client.align("knobs", flip_y=True)
    expect(page.get_by_role("button", name="Flip y")).to_have_attribute("aria-pressed", "true")


@pytest.mark.large
def test_console_shows_training_curve_and_calibration_report(open_server, page):
    client = open_server.client
    client.put_display("taught", GREY_BENCH.to_dict())
    page.goto(f"{open_server.url}/#taught")
    page.on("dialog", lambda dialog: dialog.accept("dropped"))
    text_file = {"name": "<b>notes.txt", "mimeType": "text/plain", "buffer": b"x"}
    page.locator("[name=files]").set_input_files(
        [make_file_payload("a.png", make_sample_scene(VOLUME_BENCH)[0]), text_file]
    )
    expect(page.locator("#skipped")).to_have_text("Skipped 1: <b>notes.txt")
    page.get_by_role("button", name="Train").click()
    job_card = page.locator(".job").first
    expect(job_card.locator(".loss polyline")).to_have_attribute(
        "points", re.compile(r"\S+ \S+"), timeout=240_000
    )  # A worker has the lowest priority.
    job_card.get_by_role("button", name="Cancel").click()
    expect(job_card.locator(".state")).to_have_text("cancelled")
    assert client.jobs.all()[-1].options["dataset"] == "dropped"

    expect(page.get_by_role("button", name="Calibrate with")).to_be_disabled()
    client.calibrations.upload(
        "taught", make_ground_truth_calibration(VirtualBench(GREY_BENCH)).to_bytes()
    )
    expect(page.locator("#calibrated")).to_have_text("in use")
    expect(page.locator("#report img")).to_have_js_property("naturalWidth", 8)
    page.get_by_role("button", name="Roll back").click()
    expect(page.locator("#calibrated")).to_have_text("none in use")


def test_console_shows_current_pattern_and_blank_panel_notice(server, page):
    client = server.client
    client.put_display("reported", GREY_BENCH.to_dict())
    client.show_pattern("reported", "vortex")
    page.set_extra_http_headers(server.headers)
    page.goto(f"{server.url}/#reported")
    button = page.get_by_role("button", name="Vortex")
    expect(button).to_have_attribute("aria-pressed", "true")
    client.show_levels("reported", np.ones(GREY_BENCH.shape, np.uint8))
    expect(button).to_have_attribute("aria-pressed", "false")
    client.put_display("reported", {**GREY_BENCH.to_dict(), "distance_mm": 33})
    expect(page.locator("#notice")).to_contain_text("The panel is blank. Precomputed")
    client.delete_display("reported")
