"""Decoding of a capture into an image, a depth map or a spectral cube."""

import copy
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from phasecast.errors import LensError, PhasecastError, TooLargeError
from phasecast.io.arrays import encode_npy
from phasecast.io.images import Source, read_source_bytes
from phasecast.io.png import encode_image_png
from phasecast.lenses.camera import Camera
from phasecast.lenses.captures import read_capture
from phasecast.lenses.decoder_network import SIZE_MULTIPLE, TILE_PX, decode_in_blocks
from phasecast.lenses.tasks import find_task
from phasecast.lenses.tasks.base import Task
from phasecast.runtime.device import Device

MAX_DECODED_VALUES = 200_000_000

_METADATA_KEY = "phasecast-lens"
_FILTERS_NAME = "filters"
_FORMAT = 1


@dataclass(frozen=True, eq=False)
class Decoder:
    """A lens's decoder: FFT filters in torch, then a network in torch or ONNX Runtime."""

    task: Task
    kernels: Tensor
    network: Callable[[Tensor], Tensor]

    @classmethod
    def from_network(cls, task: Task, kernels: Tensor, network: nn.Module, device: Device) -> Self:
        """Create a decoder that runs a copy of `network` on `device`."""
        network_copy = copy.deepcopy(network).to(device.torch, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return cls(task, kernels.to(device.torch), device.autocast()(network_copy.eval()))

    @classmethod
    def load(cls, source: Source, device: str = "auto") -> Self:
        """Load a design's decoder.onnx."""
        from onnx.numpy_helper import to_array

        from phasecast.onnx_models.model import parse_onnx_model
        from phasecast.onnx_models.session import Session

        data = read_source_bytes(source)
        graph = parse_onnx_model(data, "the decoder")
        compute_device = Device.from_name(device)
        try:
            metadata = json.loads(
                {entry.key: entry.value for entry in graph.metadata_props}[_METADATA_KEY]
            )
            if metadata["format"] > _FORMAT:
                raise LensError("The decoder is from a later release. Upgrade Phasecast.")
            task = find_task(metadata["task"])(Camera.parse(metadata["camera"]))
            kernels = to_array(
                {tensor.name: tensor for tensor in graph.graph.initializer}[_FILTERS_NAME]
            )
            filters = (
                torch.tensor(kernels, device=compute_device.torch)
                .float()
                .view(-1, 3, TILE_PX, TILE_PX)
            )
        except PhasecastError:
            raise
        except (LookupError, ValueError, TypeError, RuntimeError, AttributeError) as error:
            raise LensError("The file is not a decoder.onnx of `lens design`.") from error
        session = Session(data, compute_device, "the decoder")
        return cls(task, filters, lambda planes: session(planes)[0])

    def __call__(self, capture: Source | np.ndarray, white_level: int | None = None) -> np.ndarray:
        """Return linear intensity or spectra, (rows, columns, channels), or depth in metres.

        `white_level` is the value of a saturated pixel in a 16-bit capture.
        """
        return self.task.convert_prediction(self._decode(capture, white_level))

    def to_file(
        self, capture: Source | np.ndarray, format: str = "", white_level: int | None = None
    ) -> tuple[bytes, str]:
        """Decode `capture`, and return the file's data and its format.

        `format` is "npy", or "png" for viewing. The default is "png" if the task's result is an
        ordinary image, and otherwise "npy".
        """
        format = format.strip().lower() or ("png" if self.task.has_image_output else "npy")
        if format not in ("png", "npy"):
            raise LensError(f"format must be npy or png, not {format[:40]!r}.")
        if format == "npy":
            return encode_npy(self(capture, white_level)), format
        return encode_image_png(
            self.task.render_preview(self._decode(capture, white_level))
        ), format

    @torch.inference_mode()
    def _decode(self, capture: Source | np.ndarray, white_level: int | None) -> Tensor:
        intensity = torch.from_numpy(read_capture(capture, self.task.camera.bits, white_level))
        value_count = intensity[0].numel() * len(self.task.target_projection)
        if value_count > MAX_DECODED_VALUES:
            raise TooLargeError(
                f"The result would have {value_count:,} values, and the limit is "
                f"{MAX_DECODED_VALUES:,}. Crop the capture."
            )
        return decode_in_blocks(
            intensity[None].to(self.kernels.device), self.kernels, self.network
        )[0].cpu()


def export_decoder(task: Task, kernels: Tensor, network: nn.Module) -> bytes:
    """Export `network` as ONNX, with `kernels` as an initialiser that no node reads."""
    import onnx
    from onnx.numpy_helper import from_array

    from phasecast.onnx_models.tracing import trace_to_onnx

    contiguous_network = copy.deepcopy(network).to(memory_format=torch.contiguous_format)
    graph = trace_to_onnx(
        contiguous_network,
        {"planes": (2, task.input_channel_count, 5 * SIZE_MULTIPLE, 7 * SIZE_MULTIPLE)},
        [task.name],
    )
    graph.graph.initializer.append(from_array(kernels.numpy(), _FILTERS_NAME))
    metadata = {"format": _FORMAT, "task": task.name, "camera": task.camera.model_dump()}
    onnx.helper.set_model_props(graph, {_METADATA_KEY: json.dumps(metadata)})
    return graph.SerializeToString()
