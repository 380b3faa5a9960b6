"""Hologram files that record the alignment in their levels, so that it is never applied twice."""

import json
from dataclasses import replace
from typing import IO

from phasecast.alignment import Alignment
from phasecast.errors import ImageError
from phasecast.hologram import Hologram
from phasecast.io.images import open_image
from phasecast.io.png import insert_text_chunk
from phasecast.optics.bench import Bench
from phasecast_server.displays.config import DisplayConfig
from phasecast_server.displays.frame import FrameContent
from phasecast_server.errors import ConflictError

_CHUNK_KEY = "Alignment"


def encode_hologram(hologram: Hologram) -> bytes:
    """Encode `hologram` as a PNG, with the alignment that its renderer added in a text chunk."""
    png = hologram.to_png()
    if isinstance(hologram.alignment, Alignment):
        return insert_text_chunk(png, _CHUNK_KEY, json.dumps(hologram.alignment.to_dict()))
    return png


def load_hologram(file: IO[bytes], bench: Bench) -> Hologram:
    """Load a hologram file, with any alignment that `encode_hologram` recorded."""
    hologram = Hologram.load(file, bench)
    if hologram.is_complex:
        return hologram
    file.seek(0)
    with open_image(file) as image:
        text = image.info.get(_CHUNK_KEY)
    try:
        return replace(hologram, alignment=Alignment(**json.loads(text))) if text else hologram
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise ImageError(f"The hologram's text chunk {_CHUNK_KEY} is invalid: {error}") from error


def load_frame_content(file: IO[bytes], config: DisplayConfig, is_raw: bool) -> FrameContent:
    """Load a hologram file as a frame. Raises ConflictError if it has another alignment."""
    hologram = load_hologram(file, config.render_config.bench)
    if is_raw or not hologram.alignment:
        content = FrameContent.from_hologram(hologram, config.bench_key)
        return replace(content, is_raw=is_raw or hologram.drive)
    if hologram.alignment != config.focused_config.alignment:
        raise ConflictError(
            "The hologram was rendered with another sign, carrier or zernike_nm than the display "
            "has. Render it again, or send it with raw=true."
        )
    return FrameContent.from_hologram(hologram, config.scene_key)
