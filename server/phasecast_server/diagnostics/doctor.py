"""The checks of `phasecast doctor`: software, devices, storage and TLS, with a hint per fault."""

import platform
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import metadata

import numpy as np
import torch

from phasecast.model_validation import make_warm_up_input
from phasecast.networks.weight_files import get_pretrained_path
from phasecast.onnx_models.model import Model
from phasecast.onnx_models.session import Session
from phasecast.optics.bench import Bench
from phasecast.rendering.renderer import Renderer
from phasecast.runtime.device import Device
from phasecast_server.displays.bench_presets import diagnose_missing_levels
from phasecast_server.settings import Settings
from phasecast_server.storage.repositories.displays import DisplayRepository
from phasecast_server.storage.repositories.nodes import list_live_nodes
from phasecast_server.storage.store import Store

_MIN_DRIVER_VERSIONS = {"12": 525, "13": 580}  # by CUDA major version
_MIN_FREE_GB = 1
_BENCH = Bench(512, 384, 8.0, (520.0,), 100.0, 400, 288)


@dataclass(frozen=True)
class CheckResult:
    """The result of one diagnostic check."""

    subject: str  # the component that was checked
    found: str  # what the check observed
    cure: str | None = None  # a hint for fixing the fault, or None if the check passed


def run_checks(settings: Settings) -> list[CheckResult]:
    """Run all checks independently, so that one fault does not hide another."""
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("phasecast", "torch"))
    results = [CheckResult("software", f"{versions}, Python {platform.python_version()}")]
    checks: dict[str, tuple[Callable[[Settings], Iterator[CheckResult]], str]] = {
        "gpu": (_check_gpu, "Reinstall the NVIDIA driver."),
        "device": (_check_devices, "Check PHASECAST_DEVICE, the driver and the build of torch."),
        "onnx": (
            _check_onnx_runtime,
            "Install the onnxruntime-gpu for torch's CUDA, and no onnxruntime.",
        ),
        "folder": (
            _check_data_directory,
            "Set PHASECAST_DATA to a directory that this user can write to.",
        ),
        "store": (_check_store, "Check PHASECAST_DATA, PHASECAST_DATABASE and PHASECAST_FILES."),
        "tls": (_check_tls, "Check PHASECAST_TLS_CERT and PHASECAST_TLS_KEY."),
    }
    for component, (check, hint) in checks.items():
        try:
            results += check(settings)
        except Exception as error:
            results.append(CheckResult(component, " ".join(str(error).split())[:400], hint))
    return results


def _check_gpu(_: Settings) -> Iterator[CheckResult]:
    gpus = []
    if program := shutil.which("nvidia-smi"):
        query = [program, "--query-gpu=driver_version,name", "--format=csv,noheader"]
        process = subprocess.run(query, capture_output=True, text=True, timeout=30)
        if process.returncode:
            raise OSError(f"nvidia-smi failed: {process.stdout} {process.stderr}")
        gpus = [line.split(", ", 1) for line in process.stdout.strip().splitlines()]
    yield diagnose_gpu(gpus, torch.version.cuda, torch.cuda.is_available())


def diagnose_gpu(gpus: list[list[str]], cuda_version: str | None, is_usable: bool) -> CheckResult:
    """Diagnose the GPU setup.

    `gpus` has each GPU's driver version and name. `cuda_version` is that of torch's build, and
    `is_usable` is whether torch reports CUDA as available.
    """
    build_target = f"CUDA {cuda_version}" if cuda_version else "the CPU"
    build = f"torch is built for {build_target}"
    if not gpus:
        message = f"nvidia-smi lists none; {build}."
        if cuda_version and not is_usable:
            message += " In Docker, a GPU needs NVIDIA's container toolkit and --gpus all."
        return CheckResult("gpu", message)
    driver_version = gpus[0][0]
    hint = None
    if not cuda_version:
        hint = "Install torch's CUDA build: pip install --force-reinstall torch."
    else:
        min_version = _MIN_DRIVER_VERSIONS.get(cuda_version.split(".")[0], 0)
        if int(driver_version.split(".")[0]) < min_version:
            hint = f"CUDA {cuda_version} needs NVIDIA's driver {min_version} or later. Update it."
        elif not is_usable:
            hint = "torch cannot use the GPU. Check CUDA_VISIBLE_DEVICES, or restart the machine."
    gpu_names = ", ".join(name for _, name in gpus)
    return CheckResult("gpu", f"{gpu_names}; driver {driver_version}; {build}", hint)


def _check_devices(settings: Settings) -> Iterator[CheckResult]:
    for device in Device.parse_list(settings.device):
        renderer = Renderer(_BENCH, device=str(device.torch))
        warm_up_input = make_warm_up_input(renderer)
        renderer.render(warm_up_input)
        started_at = time.perf_counter()
        if not np.ptp(renderer.render(warm_up_input).levels):
            raise ValueError(f"{device} renders a blank hologram.")
        elapsed_ms = 1000 * (time.perf_counter() - started_at)
        yield CheckResult("device", f"{device} renders 512 x 384 in {elapsed_ms:.1f} ms")


def _check_onnx_runtime(settings: Settings) -> Iterator[CheckResult]:
    """Load a model, since ONNX Runtime lists the CUDA provider even if it cannot use it."""
    distributions = sorted(set(metadata.packages_distributions()["onnxruntime"]))
    versions = " and ".join(
        f"{distribution} {metadata.version(distribution)}" for distribution in distributions
    )
    if len(distributions) > 1:
        hint = "These packages overwrite each other. Uninstall both, and reinstall Phasecast."
        yield CheckResult("onnx", versions, hint)
    model = Model.load(get_pretrained_path("tensor-holography", ".onnx"))
    for device in Device.parse_list(settings.device):
        provider = Session(model.data, device, "a bundled model").providers[0]
        yield CheckResult("onnx", f"{versions} runs models on {device.torch} with {provider}")


def _check_data_directory(settings: Settings) -> Iterator[CheckResult]:
    data_directory = settings.data.absolute()
    existing_directory = next(
        path for path in (data_directory, *data_directory.parents) if path.exists()
    )
    tempfile.TemporaryFile(dir=existing_directory).close()
    free_gb = shutil.disk_usage(existing_directory).free / 1e9
    hint = "Free disk space, or uploads will fail." if free_gb < _MIN_FREE_GB else None
    yield CheckResult("folder", f"{data_directory} has {free_gb:.1f} GB free", hint)


def _check_store(settings: Settings) -> Iterator[CheckResult]:
    if not Store.is_created(settings):
        yield CheckResult("store", "No store exists yet. The server creates it at startup.")
        return
    store = Store.from_settings(settings)
    used_gb = store.get_stored_bytes() / 1e9
    quota_gb = settings.max_stored_gb
    hint = "Delete a job, a dataset or a model, or raise PHASECAST_MAX_STORED_GB."
    message = f"{store.name} and {store.file_store.name} hold {used_gb:.2f} of {quota_gb:g} GB"
    yield CheckResult("store", message, hint if used_gb > 0.95 * quota_gb else None)
    for node in list_live_nodes(store):
        yield CheckResult(node.role, f"{node.name} on {node.device} {node.url or ''}".strip())
    for record in DisplayRepository(store).list_records():
        if warning := diagnose_missing_levels(record.render_config):
            yield CheckResult("display", f"{record.name} has the size and pitch of a PLM", warning)


def _check_tls(settings: Settings) -> Iterator[CheckResult]:
    settings.validate_tls_files()
    if settings.tls_cert:
        yield CheckResult("tls", f"{settings.tls_cert} and its key match")
