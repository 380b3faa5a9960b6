"""Decoding of live input messages, which hold a scene or precomputed levels."""

import numpy as np

from phasecast.errors import ImageError
from phasecast.hologram import Hologram
from phasecast.io.pixel_formats import convert_to_rgb
from phasecast.optics.bench import Bench
from phasecast.scenes.depth.options import DepthOptions
from phasecast.scenes.depth.stream_limits import DepthStream
from phasecast.scenes.readers.dispatch import RenderInput, SceneOptions, read_render_input
from phasecast_client.errors import ClientError
from phasecast_client.protocol import messages
from phasecast_server.api.scene_fields import DEPTH_OPTION_FIELDS, SCENE_FIELDS
from phasecast_server.displays.frame import FrameContent
from phasecast_server.engine.depth_estimators import DepthEstimatorCache


def decode_live_message(
    message: messages.Buffer | None,
    bench: Bench,
    depth_stream: DepthStream | None = None,
    depth_estimators: DepthEstimatorCache | None = None,
) -> RenderInput | FrameContent:
    """Decode one live input message into a render input, or into precomputed frame content.

    `message` is an image file, or a header followed by the parts that it describes. Precomputed
    levels must match `bench`. `depth_stream` holds the depth limits across frames, and
    `depth_estimators` runs a depth model that the header names.
    """
    if not message:
        raise ImageError("A frame must be one non-empty binary message.")
    if not messages.has_header(message):
        return read_render_input(bytes(message))
    try:
        header, data = messages.split_message(message)
        if "levels" in header:
            frame = messages.Frame.unpack(message)
            return FrameContent(
                Hologram(frame.levels, bench).levels, frame.kind == "drive", key=bench
            )
        if unexpected := [key for key in header if key not in SCENE_FIELDS]:
            raise ValueError(
                f"the header key {unexpected[0][:40]!r} is not one of {', '.join(SCENE_FIELDS)}"
            )
        image, data = _split_part(header["picture"], data)
        if (channel_order := header["picture"].get("channel_order")) is not None:
            if isinstance(image, bytes):
                raise ValueError("channel_order applies only to an array, not to a file")
            image = convert_to_rgb(image, channel_order)
        depth, data = _split_part(header["depth"], data) if "depth" in header else (None, data)
        if data:
            raise ValueError(f"{len(data)} bytes follow the last part")
        depth_model = header.get("depth_model")
        if depth_model is not None and not (depth_estimators and isinstance(depth_model, str)):
            raise ValueError("depth_model must be the name of a stored model")
        depth_options = DepthOptions(*map(header.get, DEPTH_OPTION_FIELDS))
        scene_options = SceneOptions(
            header.get("views"),
            header.get("gaze"),
            header.get("true_size") is True,
            header.get("axes"),
            header.get("pupil_mm"),
        )
    except (
        ClientError,
        ValueError,
        LookupError,
        TypeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise ImageError(
            f"Cannot read the frame: {type(error).__name__}: {str(error)[:200]}"
        ) from error
    return read_render_input(
        image,
        depth,
        header.get("side_by_side") is True,
        depth_options,
        scene_options,
        depth_stream,
        depth_estimators.make_predictor(depth_model) if depth_estimators else None,
    )


def _split_part(
    descriptor: dict[str, int], data: memoryview
) -> tuple[np.ndarray | bytes, memoryview]:
    """Return the file or array that `descriptor` describes, and the rest of `data`."""
    if "bytes" in descriptor:
        return bytes(data[: descriptor["bytes"]]), data[descriptor["bytes"] :]
    array = messages.decode_array_view(descriptor, data)
    return array, data[array.nbytes :]
