import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

from phasecast_server.diagnostics.doctor import diagnose_gpu, run_checks
from phasecast_server.settings import Settings
from support.processes import run_cli
from support.sample_data import GREY_BENCH, make_sample_image


def read_samples(server, label):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return {
        (sample.name.removeprefix("phasecast_"), sample.labels.get("stage")): sample.value
        for sample in samples
        if sample.labels.get("lane") == label
    }


def test_display_metrics_count_frames_and_are_removed_on_deletion(server):
    client = server.client
    client.put_display("metered", GREY_BENCH.to_dict())
    with client.stream("metered") as stream:
        client.show("metered", make_sample_image(GREY_BENCH))
        frame = stream.receive(30)
        for _ in range(3):
            client.show("metered", make_sample_image(GREY_BENCH))
        stream.acknowledge(frame)
        assert stream.receive(30).seq == 4
        samples = read_samples(server, "display:metered")
    assert (samples["frames_total", None], samples["frames_skipped_total", None]) == (4, 2)
    assert (samples["drivers", None], samples["frame_age_seconds_count", None]) == (1, 1)
    assert samples["stage_seconds_count", "render"] == 5  # including the warm-up render
    assert samples["frame_age_seconds_sum", None] > samples["stage_seconds_sum", "finish"] > 0
    assert samples["stage_seconds_count", "pack"] == 2
    client.delete_display("metered")
    assert not read_samples(server, "display:metered")


def test_request_log_is_json_and_names_the_token(server):
    server.client.put_display("logged", GREY_BENCH.to_dict())
    server.client.show("logged", make_sample_image(GREY_BENCH))
    server.http.get("/v1/displays/logged%0Aforged?secret=hush")
    lines = [line for line in server.log.splitlines() if "logged" in line]
    entries = [
        (entry["message"], entry["status"], entry["token"]) for entry in map(json.loads, lines)
    ]
    assert entries == [
        ("PUT /v1/displays/logged", 200, "PHASECAST_TOKEN"),
        ("GET /v1/displays/logged\nforged", 404, "PHASECAST_TOKEN"),
    ]
    assert "hush" not in server.log


def test_doctor_reports_the_device_and_provider_in_use(server):
    checks = {check["subject"]: check for check in server.client.doctor()}
    assert not any(check["cure"] for check in checks.values())
    assert "ExecutionProvider" in checks["onnx"]["found"]
    assert server.client.status().device in checks["device"]["found"]


@pytest.mark.large
def test_doctor_reports_each_fault_and_creates_no_store(tmp_path):
    unreachable_url = "postgresql://lab:hush@127.0.0.1:1/lab"
    argv = (
        "--data",
        tmp_path,
        "--device",
        "cuda:99",
        "--database",
        unreachable_url,
        "--files",
        tmp_path,
    )
    result = run_cli("doctor", *argv, PHASECAST_TLS_CERT="absent.pem")
    failed_checks = [
        line.split()[1] for line in result.stdout.splitlines() if line.startswith("WRONG")
    ]
    assert (result.returncode, failed_checks) == (1, ["device", "onnx", "store", "tls"])
    assert "hush" not in result.stdout
    assert not any(check.cure for check in run_checks(Settings(data=tmp_path / "new")))
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize(
    ("driver_version", "cuda_version", "is_usable", "expected_hint"),
    [
        ("580.95.05", None, False, "CUDA build"),
        ("550.54.15", "13.0", False, "driver 580 or later"),
        ("550.54.15", "12.8", False, "CUDA_VISIBLE_DEVICES"),
        ("580.95.05", "13.0", True, "None"),
    ],
)
def test_doctor_explains_why_a_gpu_is_unused(
    driver_version, cuda_version, is_usable, expected_hint
):
    assert expected_hint in str(
        diagnose_gpu([[driver_version, "NVIDIA RTX 4090"]], cuda_version, is_usable).cure
    )
