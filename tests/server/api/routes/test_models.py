import hashlib

import numpy as np
import pytest

from phasecast import Hologram, Model, Renderer
from phasecast_client import RefusedError
from support.onnx_graphs import NAN_OUTPUT_GRAPH, build_external_tensor_graph, build_onnx_graph
from support.processes import Server, assert_cli_error, run_cli
from support.sample_data import COLOUR_BENCH, GREY_BENCH, make_sample_image

CHANNELS = {"inputs": "amplitude", "outputs": "phase"}
TRIPLE = build_onnx_graph("Mul(x, three)")
HALF = build_onnx_graph("Mul(x, half)")
WHITE = np.full((72, 128), 255, np.uint8)


def catch_rejection(call, *arguments, **options):
    with pytest.raises(RefusedError) as exception_info:
        call(*arguments, **options)
    return exception_info.value


@pytest.mark.large
def test_versions_are_listed_downloaded_deleted_and_never_reused(server):
    client = server.client
    first, second = (client.upload_model("cycle", file, **CHANNELS) for file in (TRIPLE, HALF))
    assert (second.method, second.sha256) == ("model:cycle@2", hashlib.sha256(HALF).hexdigest())
    assert 5 < first.psnr_db < second.psnr_db < 30
    assert [model for model in client.models() if model.name == "cycle"] == [first, second]
    assert (client.download_model("cycle"), client.download_model("cycle", 1)) == (HALF, TRIPLE)
    client.delete_model("cycle", 2)
    assert client.download_model("cycle") == TRIPLE
    assert client.upload_model("cycle", HALF, **CHANNELS).version == 3
    client.delete_model("cycle")
    assert catch_rejection(client.download_model, "cycle").status == 404
    assert (
        catch_rejection(client.hologram, WHITE, GREY_BENCH.to_dict(), method="model:cycle@1").status
        == 404
    )


@pytest.mark.large
def test_display_changes_model_without_reconnecting_driver(server):
    client = server.client
    client.upload_model("swap", TRIPLE, **CHANNELS)
    assert (
        client.put_display("swapping", GREY_BENCH.to_dict(), "model:swap").method == "model:swap@1"
    )
    client.upload_model("swap", HALF, **CHANNELS)
    shown = []
    with client.stream("swapping") as stream:
        for method in (None, "model:swap", "tensor-holography", "model:swap@1"):
            if method:
                client.set_method("swapping", method)
            else:
                client.show("swapping", WHITE)
            stream.acknowledge(frame := stream.receive())
            shown.append(frame.levels)
    assert [shown[index][0, 48, 80] for index in (0, 1, 3)] == [122, 20, 122]
    assert np.array_equal(shown[2], Renderer(GREY_BENCH, "tensor-holography").render(WHITE).levels)
    assert "The display swapping uses" in str(catch_rejection(client.delete_model, "swap"))
    assert client.download_model("swap") == HALF


@pytest.mark.large
def test_failed_model_operations_leave_frame_and_model_unchanged(server, tmp_path):
    client = server.client
    client.upload_model("touchy", NAN_OUTPUT_GRAPH, **CHANNELS)
    client.upload_model("elsewhere", TRIPLE, bench=COLOUR_BENCH.to_dict(), **CHANNELS)
    client.put_display("steady", GREY_BENCH.to_dict(), "model:touchy")
    seq = client.show("steady", WHITE)
    (tmp_path / "local.onnx").write_bytes(TRIPLE)
    for error, expected_message in (
        (catch_rejection(client.show, "steady", WHITE // 4), "NaN"),
        (
            catch_rejection(client.set_method, "steady", "model:elsewhere"),
            "trained for distance_mm = 30",
        ),
        (
            catch_rejection(client.set_method, "steady", "gan-holo"),
            "phasecast train gan-holo --bench",
        ),
        (catch_rejection(client.set_method, "steady", str(tmp_path / "local.onnx")), "no method"),
        (catch_rejection(client.upload_model, "touchy", TRIPLE[:50], **CHANNELS), "damaged"),
        (catch_rejection(client.upload_model, "touchy", TRIPLE), "State the inputs"),
        (
            catch_rejection(
                client.upload_model, "touchy", build_external_tensor_graph("a"), **CHANNELS
            ),
            "external",
        ),
        (
            catch_rejection(
                client.upload_model, "touchy", build_onnx_graph("GlobalMaxPool(x)"), **CHANNELS
            ),
            "planes",
        ),
        (catch_rejection(client.upload_model, "../up", TRIPLE, **CHANNELS), "A name is"),
    ):
        assert (error.status, expected_message in str(error)) == (422, True), error
    assert client.download_model("touchy") == NAN_OUTPUT_GRAPH
    assert client.display("steady").method == "model:touchy@1"
    with client.stream("steady") as stream:
        assert (frame := stream.receive()).seq == seq
    assert frame.levels[0, 48, 80] == 29


@pytest.mark.large
def test_server_export_uploads_with_only_a_name(server):
    file = server.http.get("/v1/exports/fast").content
    assert server.client.upload_model("ours", file).card["network"] == "fast"
    png = server.client.hologram(
        make_sample_image(GREY_BENCH), GREY_BENCH.to_dict(), method="model:ours"
    )
    expected = Renderer(GREY_BENCH, Model.load(file)).render(make_sample_image(GREY_BENCH))
    assert np.array_equal(Hologram.load(png, GREY_BENCH).levels, expected.levels)


@pytest.mark.large
def test_commands_manage_models_that_persist_across_restart(tmp_path):
    (tmp_path / "theirs.onnx").write_bytes(TRIPLE)

    def run_models_command(arguments):
        return run_cli("models", *arguments.split(), cwd=tmp_path, PHASECAST_URL=server.url)

    with Server(tmp_path / "data") as server:
        server.client.put_display("lab", GREY_BENCH.to_dict())
        stdout = run_models_command(
            "upload theirs.onnx --inputs amplitude --outputs phase --display lab"
        ).stdout
        assert "lab renders with model:theirs@1" in stdout
    with Server(tmp_path / "data") as server:
        assert (
            Hologram.load(server.client.hologram(WHITE, display="lab"), GREY_BENCH).levels.max()
            == 122
        )
        assert run_models_command("list").stdout.startswith("theirs@1  amplitude to phase")
        run_models_command("download theirs@1 -o copy.onnx")
        assert (tmp_path / "copy.onnx").read_bytes() == TRIPLE
        assert_cli_error(run_models_command("delete theirs"), "Change it first")
        server.client.set_method("lab", "fast")
        run_models_command("delete theirs")
        assert server.client.models() == []
