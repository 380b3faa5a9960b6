"""The lens routes, and the console's lens controls."""

import io

import numpy as np
import pytest
from playwright.sync_api import expect

from phasecast import Bench, Lens
from phasecast_client import ClientError
from phasecast_server.storage.repositories.lenses import LensRepository
from phasecast_server.storage.store import Store
from support.lenses import CAMERA, design_small_lens
from support.processes import run_cli

BENCH = Bench(200, 200, 15.0, (550.0,), 0.0, iris=0.7)


@pytest.mark.large
def test_stored_lens_decodes_and_shows_phase_via_api_and_console(open_server, page):
    lens = design_small_lens()
    client = open_server.client
    assert client.lenses.upload("mine", lens.to_bytes()).report == lens.report
    decoded = np.load(io.BytesIO(client.lenses.decode("mine", lens.capture, "npy")))
    assert decoded == pytest.approx(lens.decoder()(lens.capture), abs=0.01)
    client.put_display("lensed", BENCH.to_dict())
    page.goto(f"{open_server.url}/#lensed")
    expect(page.locator("#lens-state")).to_contain_text("cubic")
    page.get_by_role("button", name="Try a capture").click()
    expect(page.locator("#lens-decoded")).to_have_js_property("naturalWidth", 192)
    expect(page.locator("#lens-report")).to_have_js_property("naturalWidth", 1980)
    with client.stream("lensed") as stream:
        page.get_by_role("button", name="Show its phase").click()
        assert np.array_equal(stream.receive(30).levels, lens.hologram(BENCH).levels)
    for request, expected_message in (
        (lambda: client.lenses.upload("mine", lens.to_bytes()), "already"),
        (lambda: client.lenses.upload("other", lens.to_bytes()[:-9]), "damaged"),
        (lambda: client.lenses.decode("mine", b"no picture"), "not a PNG"),
        (lambda: client.lenses.decode("mine", lens.capture, white_level=9), "white_level must"),
        (lambda: client.lenses.design("edof", {"feature_um": 99}), "would alias"),
        (lambda: client.lenses.tune("mine", np.eye(9)), "at 3 depths"),
    ):
        with pytest.raises(ClientError, match=expected_message):
            request()
    client.lenses.delete("mine")
    assert "mine" not in [record.name for record in client.lenses.all()]


@pytest.mark.large
def test_jobs_design_and_tune_lens_and_backup_restores_it(server, tmp_path):
    client = server.client
    environment = {"PHASECAST_URL": server.url, "PHASECAST_TOKEN": server.token}
    job = client.jobs.wait(client.lenses.design("edof", CAMERA, name="made", steps=3).id)
    assert (job.result, job.step) == ({"lens": "made"}, 15)
    assert not run_cli("lens", "download", "made", "-o", tmp_path / "made", **environment).stderr
    assert Lens.load(tmp_path / "made").report == client.lenses.get("made").report
    client.jobs.wait(client.lenses.tune("made", tmp_path / "made/psf.npy", steps=3).id)
    assert (
        "made-tuned  worst_depth_psnr_db: designed" in run_cli("lens", "list", **environment).stdout
    )
    assert "lens edof  done" in run_cli("jobs", "list", **environment).stdout
    with (tmp_path / "backup.zip").open("wb") as file:
        client.backup(file)
    assert not run_cli("restore", tmp_path / "backup.zip", "--data", tmp_path / "data").returncode
    assert (
        LensRepository(Store(tmp_path / "data")).load("made").report
        == client.lenses.get("made").report
    )
