"""Tasks that run in a subprocess, which can be killed and can crash without the server."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from phasecast.errors import ModelError, PhasecastError
from phasecast.networks.model_card import ModelCard
from phasecast.onnx_models.model import Model
from phasecast_server.errors import OutOfMemoryError, StoreError
from phasecast_server.processes.allocation_errors import is_out_of_memory_message
from phasecast_server.processes.launcher import build_command
from phasecast_server.processes.memory_budget import require_memory_for_process

_STARTUP_TIMEOUT_S = 30  # for importing torch, in addition to the model's timeout
_REJECTED_EXIT_STATUS = 3


def export_in_subprocess(source: str | Path, task: str = "export") -> bytes:
    """Return the ONNX export of a network, or of a lens's decoder if `task` is "lens".

    It runs in a subprocess because torch's exporter changes process-wide settings.
    """
    with tempfile.TemporaryDirectory() as scratch_directory:
        file = Path(scratch_directory, "model.onnx")
        source_argument = str(source.resolve()) if isinstance(source, Path) else source
        _run_subprocess(task, source_argument, str(file))
        return file.read_bytes()


def validate_in_subprocess(model: Model, device: str, timeout_s: float) -> float | None:
    """Run `validate_model` in a subprocess, and return its PSNR in dB, if it has one.

    An uploaded file may crash ONNX Runtime, or hang it where it cannot be interrupted.
    """
    data = json.dumps(model.card.to_dict()).encode() + b"\n" + model.data
    output = _run_subprocess(
        "trial", device, str(timeout_s), data=data, timeout_s=_STARTUP_TIMEOUT_S + timeout_s
    )
    return json.loads(output.splitlines()[-1])


def _run_subprocess(
    task: str, *argv: str, data: bytes = b"", timeout_s: float | None = None
) -> bytes:
    require_memory_for_process()
    command = build_command(__name__, task, *argv)
    try:
        process = subprocess.run(command, input=data, capture_output=True, timeout=timeout_s)
    except subprocess.TimeoutExpired:
        raise ModelError(
            f"The model was stopped after {timeout_s:g} s. If it needs longer, raise "
            "PHASECAST_MODEL_TIMEOUT_S."
        ) from None
    except OSError as error:
        raise StoreError(f"Cannot start the {task}: {error.strerror}.") from error
    cause = process.stderr.decode(errors="replace").strip().rpartition("\n")[2][:1000]
    if process.returncode == _REJECTED_EXIT_STATUS:
        raise ModelError(cause)
    if process.returncode:
        if is_out_of_memory_message(cause):
            raise OutOfMemoryError
        raise ModelError(f"The {task} failed: {cause or f'status {process.returncode}'}.")
    return process.stdout


def _run_task(task: str, *argv: str) -> None:
    if task == "export":
        from phasecast import export

        export(*argv)
    elif task == "lens":
        from phasecast.lenses.exports import DECODER_FILE_NAME, FILES
        from phasecast.lenses.lens import Lens

        Path(argv[1]).write_bytes(FILES[DECODER_FILE_NAME](Lens.load(argv[0])))
    else:
        from phasecast.model_validation import validate_model

        card = ModelCard.from_json(sys.stdin.buffer.readline().decode())
        data = sys.stdin.buffer.read()
        psnr_db = validate_model(Model("the model", data, card, float(argv[1])), argv[0])
        print(json.dumps(psnr_db), flush=True)


def main(task: str, *argv: str) -> None:
    """Run `task` as the subprocess's entry point. A PhasecastError goes to standard error."""
    try:
        _run_task(task, *argv)
    except PhasecastError as error:
        print(" ".join(str(error).splitlines()), file=sys.stderr, flush=True)
        os._exit(_REJECTED_EXIT_STATUS)
    os._exit(0)
