"""The ghost-imaging websocket, which receives a trace and sends an image for each object."""

from contextlib import suppress
from typing import Any

import numpy as np
from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from pydantic import Field, ValidationError

from phasecast.errors import GhostError, PhasecastError
from phasecast.ghost.constants import MAX_DETECTORS, MAX_SAMPLES
from phasecast.ghost.reconstructor import Reconstructor
from phasecast.ghost.traces.segmentation import TraceSegmenter
from phasecast_client.protocol import messages
from phasecast_server.api.dependencies import DisplayManagerDep, EngineDep, GhostServiceDep
from phasecast_server.api.middleware.limits import MAX_JSON_BYTES
from phasecast_server.displays.frame_submission import show_content
from phasecast_server.engine.request_order import SupersededError, Ticket
from phasecast_server.ghost_service import GhostService, MaskSpec, make_transmission_loader

router = APIRouter()

# For each object: its findings and its image, or an error and None.
type _Results = list[tuple[dict[str, Any], np.ndarray | None]]


class _StreamOptions(MaskSpec):
    """The stream's first message: the mask and the reconstruction options."""

    method: str | None = None
    noise: float = 0.01
    detectors: int = Field(1, ge=1, le=MAX_DETECTORS)
    sample_rate_hz: float | None = Field(None, gt=1e-9, lt=1e15)
    pixel_um: float | None = Field(None, gt=0, lt=1e9)
    display: str | None = None


@router.websocket("/ghost/stream", name="stream")
async def stream_reconstructions(
    socket: WebSocket,
    engine: EngineDep,
    ghost_service: GhostServiceDep,
    displays: DisplayManagerDep,
) -> None:
    """Receive options and then samples, and send a reconstruction as each object passes."""
    await socket.accept()
    with suppress(WebSocketDisconnect):
        try:
            options = _parse_options((await socket.receive()).get("text") or "")
            target_display = await displays.get(options.display) if options.display else None
            processor = await engine.run_in_background(
                lambda: _TraceProcessor(options, ghost_service)
            )
            await socket.send_json({"ready": True, "method": processor.reconstructor.method})
            # Messages are processed one at a time, which applies backpressure to a fast sender.
            while (message := await socket.receive())["type"] == "websocket.receive":
                ticket = Ticket()
                data = message.get("bytes")
                for fields, image in await engine.select_batch_queue().run_decode(
                    processor.process_message, data
                ):
                    if image is None:
                        await socket.send_json(fields)
                        continue
                    descriptor = {"shape": image.shape, "dtype": "float32"}
                    await socket.send_bytes(messages.encode_message(fields | descriptor, image))
                    if target_display:
                        with suppress(SupersededError):
                            await show_content(
                                target_display,
                                ticket,
                                make_transmission_loader(target_display, image),
                            )
                if data is None:
                    await socket.send_json({"end": True})
                    await socket.close()
                    return
        except PhasecastError as error:
            with suppress(RuntimeError):  # The client has disconnected.
                await socket.send_json({"error": str(error), "final": True})
                await socket.close(1008)


def _parse_options(text: str) -> _StreamOptions:
    try:
        return _StreamOptions.model_validate_json(text[: 8 * MAX_JSON_BYTES])
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(str(part)[:40] for part in first_error["loc"])
        raise GhostError(
            "The first message must be JSON that specifies the mask. "
            f"{location}: {first_error['msg']}."
        ) from None


class _TraceProcessor:
    """Segments a streamed trace into object transits, and reconstructs each."""

    def __init__(self, options: _StreamOptions, ghost_service: GhostService) -> None:
        self._options = options
        self.reconstructor: Reconstructor = ghost_service.get_reconstructor(
            ghost_service.resolve_mask(options), options.method or options.model, options.noise
        )
        self._segmenter: TraceSegmenter = self.reconstructor.create_segmenter()

    def process_message(self, data: bytes | None) -> _Results:
        """Reconstruct the transits that `data` completes. None marks the end of the trace."""
        options = self._options
        if data is None:
            transits = self._segmenter.finish()
        else:
            transits = self._segmenter.feed_samples(self._parse_samples(data))
        results: _Results = []
        for transit in transits:
            result = self.reconstructor.reconstruct_transits(
                [transit], sample_rate_hz=options.sample_rate_hz
            )
            if result.problems:
                results.append(({"error": result.problems[0]}, None))
            else:
                results.append((result.findings(options.pixel_um)[0], result.pictures[0]))
        return results

    def _parse_samples(self, data: bytes) -> np.ndarray:
        detectors = self._options.detectors
        if len(data) % (4 * detectors) or len(data) > MAX_SAMPLES // 4:
            raise GhostError(
                f"The message has {len(data)} bytes, but must be at most {MAX_SAMPLES >> 22} MiB "
                f"of float32 values, {detectors} per sample."
            )
        samples = np.frombuffer(data, "<f4").reshape(-1, detectors)
        if not (abs(samples) < 1e15).all():
            raise GhostError("The signal contains NaN or infinity. Check the detector's range.")
        return samples.astype(float)
