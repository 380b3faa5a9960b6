"""A finished design, and its file format."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors.torch import load
from torch import Tensor, nn

from phasecast.errors import LensError, PhasecastError
from phasecast.hologram import Hologram
from phasecast.io.images import Source, read_source_bytes
from phasecast.lenses.camera import Camera
from phasecast.lenses.decoder import Decoder
from phasecast.lenses.decoder_network import TILE_PX
from phasecast.lenses.exports import LENS_FILE_NAME, write_files
from phasecast.lenses.psf import Doe, Psfs
from phasecast.lenses.slm_phase import convert_to_hologram
from phasecast.lenses.tasks import find_task
from phasecast.lenses.tasks.base import Task
from phasecast.networks.weight_files import serialise_weights
from phasecast.optics.bench import Bench
from phasecast.runtime.device import Device

FORMAT = 1


@dataclass(frozen=True, eq=False)
class Lens:
    """A designed DOE with its decoder and its report."""

    task: Task
    plate: Doe  # the DOE, quantised for etching
    psfs: Psfs  # those that the decoder was trained for: simulated or measured
    kernels: Tensor
    network: nn.Module
    report: dict[str, Any]
    sheet: bytes  # the report's contact sheet, as a PNG
    capture: bytes  # a simulated capture for trying the decoder, as a PNG

    @property
    def camera(self) -> Camera:
        """The camera that the lens was designed for."""
        return self.task.camera

    @property
    def height_um(self) -> np.ndarray:
        """The DOE's height map, with one value per feature."""
        return self.plate.height_um.numpy()

    def decoder(self, device: str = "auto") -> Decoder:
        """Create the lens's decoder on `device`."""
        return Decoder.from_network(self.task, self.kernels, self.network, Device.from_name(device))

    def hologram(self, bench: Bench) -> Hologram:
        """Return the DOE's phase as a hologram, to test it on a panel before etching."""
        return convert_to_hologram(self.plate, self.camera, bench)

    def to_bytes(self) -> bytes:
        """Serialise the lens as safetensors."""
        metadata = {
            "format": FORMAT,
            "task": self.task.name,
            "camera": self.camera.model_dump(),
            "is_etched": self.plate.is_etched,
            "report": self.report,
        }
        blobs = {
            "notes": json.dumps(metadata).encode(),
            "sheet": self.sheet,
            "capture": self.capture,
        }
        tensors = {
            name: torch.tensor(np.frombuffer(blob, np.uint8)) for name, blob in blobs.items()
        }
        tensors |= {"height_um": self.plate.height_um, "opening": self.plate.opening}
        tensors |= {"psfs": self.psfs.patches, "veil": self.psfs.veil, "kernels": self.kernels}
        return serialise_weights(tensors | self.network.state_dict(prefix="network."), {})

    @classmethod
    def load(cls, source: Source) -> Self:
        """Load a lens from a design's directory, or from its lens.safetensors."""
        is_directory = isinstance(source, str | Path) and Path(source).is_dir()
        data = read_source_bytes(Path(source, LENS_FILE_NAME) if is_directory else source)  # type: ignore[arg-type]
        try:
            return cls._from_tensors(load(data))
        except PhasecastError:
            raise
        except Exception as error:  # A damaged file raises many types.
            raise LensError(
                f"The lens is damaged, or not a {LENS_FILE_NAME} of `lens design`."
            ) from error

    @classmethod
    def _from_tensors(cls, tensors: dict[str, Tensor]) -> Self:
        metadata = json.loads(tensors.pop("notes").numpy().tobytes())
        pngs = [tensors.pop(key).numpy().tobytes() for key in ("sheet", "capture")]
        if metadata["format"] > FORMAT:
            raise LensError("The lens is from a later release. Upgrade Phasecast.")
        task_type = find_task(metadata["task"])
        camera = Camera.parse(metadata["camera"])
        task = task_type(camera)
        with torch.random.fork_rng(devices=[]):
            network = task.build_network().eval()
        psf_counts = len(tensors["psfs"]), len(camera.wavelengths_nm)
        expected_shapes = {
            "height_um": (camera.sample_count, camera.sample_count),
            "opening": (camera.sample_count, camera.sample_count),
            "psfs": (*psf_counts, camera.psf_px, camera.psf_px),
            "veil": psf_counts,
            "kernels": (task.input_channel_count - 3, 3, TILE_PX, TILE_PX),
        }
        report = json.loads(json.dumps(metadata["report"], allow_nan=False))
        height_um = tensors["height_um"]
        if not (
            all(tensors[name].shape == shape for name, shape in expected_shapes.items())
            and all(x.dtype == torch.float32 and x.isfinite().all() for x in tensors.values())
            and 0 <= height_um.min() <= height_um.max() <= camera.max_height_um
            and all(isinstance(score, float) for score in report["scores"].values())
            and all(png.startswith(b"\x89PNG") for png in pngs)
        ):
            raise ValueError
        height_um, opening, psfs, veil, kernels = map(tensors.pop, expected_shapes)
        network.load_state_dict({name.removeprefix("network."): x for name, x in tensors.items()})
        doe = Doe(height_um, opening, bool(metadata["is_etched"]))
        return cls(task, doe, Psfs(psfs, veil), kernels, network, report, *pngs)

    def save(self, folder: str | Path) -> None:
        """Write the lens, its ONNX decoder, its report and the fabrication files to `folder`."""
        write_files(self, Path(folder))
