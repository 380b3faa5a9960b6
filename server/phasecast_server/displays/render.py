"""Rendering a frame's source for one display config."""

import asyncio

import numpy as np

from phasecast.alignment import Alignment
from phasecast.optics.bench import Bench
from phasecast.rendering.alignment_patterns import Pattern, draw_letter_f
from phasecast.scenes.base import Scene
from phasecast.scenes.depth.normalisation import Depth
from phasecast.scenes.readers.dispatch import RenderInput, downscale_render_input
from phasecast_server.displays.config import DisplayConfig
from phasecast_server.displays.frame import FrameContent, Source
from phasecast_server.engine.render_queue import InputLoader, RenderQueue
from phasecast_server.engine.request_order import Ticket
from phasecast_server.errors import ConflictError, QueueFullError

# An image is retained at up to this size, or the region's, for a later rotation or larger bench.
RETAINED_SIDE_PX = 2048
PRECOMPUTED_CAUSE = "Precomputed holograms cannot be rendered for other display settings."

_LETTER_F = Pattern("f")
_QUEUE_RETRY_INTERVAL_S = 0.1


def is_scene(source: Source | InputLoader | None) -> bool:
    """Return whether `source` is rendered by the display's method."""
    return callable(source) or isinstance(source, tuple) or source == _LETTER_F


def read_scene(source: Source | InputLoader, bench: Bench) -> RenderInput:
    """Return the image and depth of a source for which `is_scene` is true."""
    if callable(source):
        return source()
    return source if isinstance(source, tuple) else (draw_letter_f(bench.roi_shape), None)


def orient_scene(
    alignment: Alignment, image: np.ndarray | Scene, depth: Depth | None
) -> RenderInput:
    """Apply the rotation and flips of `alignment`."""
    if isinstance(image, Scene):
        return image.oriented(alignment), None
    return alignment.oriented(image), alignment.orient_depth(depth)


async def render_source(
    render_queue: RenderQueue,
    config: DisplayConfig,
    source: Source | InputLoader,
    ticket: Ticket | None = None,
    previous: FrameContent | None = None,
) -> FrameContent:
    """Compute the frame of `source` for `config`. A loader is called once, off the event loop.

    An iterative method may start from the `previous` frame of the same video.
    """
    bench = config.render_config.bench
    if not (callable(source) or isinstance(source, tuple) or is_scene(source)):
        hologram = await render_queue.run_decode(source.hologram, bench)
        return FrameContent(hologram.levels, source=source, key=config.bench_key)
    retained = None if callable(source) else source

    def read_oriented_scene() -> RenderInput:
        nonlocal retained
        scene = read_scene(source, bench)
        side_px = max(*bench.roi_shape, RETAINED_SIDE_PX)
        retained = retained or downscale_render_input(scene, (side_px, side_px))
        return orient_scene(config.alignment, *scene)

    start = previous.hologram if previous and previous.key == config.scene_key else None
    hologram = await render_queue.render(
        config.focused_config, read_oriented_scene, lambda result: result, ticket, start
    )
    return FrameContent.from_hologram(hologram, config.scene_key, retained)


async def rerender_source(
    render_queue: RenderQueue, config: DisplayConfig, source: Source | None
) -> FrameContent:
    """Render a retained source. No client can retry it, so it waits while the queue is full."""
    if source is None:
        raise ConflictError(PRECOMPUTED_CAUSE)
    while True:
        try:
            return await render_source(render_queue, config, source)
        except QueueFullError:
            await asyncio.sleep(_QUEUE_RETRY_INTERVAL_S)
