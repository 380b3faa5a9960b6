import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from support.sample_data import GREY_BENCH, encode_image_bytes, make_sample_image


@pytest.mark.large
def test_api_documentation_works_offline(server, page):
    page.goto(f"{server.url}/docs")
    expect(page.locator('[data-path="/v1/displays/{name}/frames"]')).to_be_visible()
    expect(page.get_by_text("Authorize")).to_be_visible()
    assert server.http.get("/docs").headers["X-Frame-Options"] == "DENY"


def test_cross_origin_page_cannot_post_frame(open_server, page, tmp_path):
    open_server.client.put_display("laser", GREY_BENCH.to_dict())
    (tmp_path / "picture.png").write_bytes(encode_image_bytes(make_sample_image(GREY_BENCH)))
    (tmp_path / "index.html").write_text(f"""<body><script type="module">
        const body = new FormData();
        body.append("picture", await (await fetch("picture.png")).blob());
        const url = "{open_server.url}/v1/displays/laser/frames";
        await fetch(url, {{method: "POST", mode: "no-cors", body}});
        document.body.textContent = "the server " + "answered";
    </script>""")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever).start()
        try:
            page.goto(f"http://127.0.0.1:{site.server_port}")
            expect(page.locator("body")).to_have_text("the server answered")
        finally:
            site.shutdown()
    assert open_server.client.display("laser").seq == 0
