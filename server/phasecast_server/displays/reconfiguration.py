"""Changing a display's config together with its frame, whichever setting changes."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from phasecast.errors import PhasecastError
from phasecast_server.displays.config import DisplayConfig
from phasecast_server.displays.display import Display
from phasecast_server.displays.frame import FrameContent
from phasecast_server.displays.render import PRECOMPUTED_CAUSE, is_scene, rerender_source
from phasecast_server.engine.render_queue import RenderQueue
from phasecast_server.engine.request_order import SupersededError
from phasecast_server.errors import ConflictError
from phasecast_server.storage.repositories.calibrations import has_carrier


async def reconfigure_display(
    display: Display, config: DisplayConfig, save: Callable[[], Awaitable[None]]
) -> None:
    """Validate `config`, `save` it, and switch to it together with a frame rendered for it.

    If this raises, nothing has changed. The caller must hold the display's change lock.
    """
    if config.render_config.calibrations and has_carrier(config.alignment):
        raise ConflictError(
            "The display has an active calibration for this bench, and a calibration takes no "
            "carrier. Set carrier_x_mrad and carrier_y_mrad to 0, or deactivate the calibration."
        )
    if not display.is_playing:
        await display.stop_playback()
    with display.pause_rendering(config):
        previous, content = await _render_current_frame(display, config)
        rendered = None if content is previous else content
        has_failed = bool(rendered and rendered.blank_reason)
        is_validated = rendered and is_scene(rendered.source) and not has_failed
        # A warm-up render distinguishes an invalid config from one that rejects only this source.
        if has_failed or (config.focused_config != display.focused_config and not is_validated):
            await display.render_queue.warm_up(config.focused_config)
        await save()
        if display.frame_content is not previous:
            previous, content = await _render_current_frame(display, config)
        display.apply_config(config, content)
    await (
        display.get_current_frame()
    )  # renders a playback's due frame, so the response reports a failure


async def render_or_blank(
    render_queue: RenderQueue, config: DisplayConfig, content: FrameContent
) -> FrameContent:
    """Return `content` if it is valid for `config`, else a new render, or a blank on failure."""
    if config.is_valid(content.key):
        return content
    if content.source is None:
        return FrameContent.from_failure(config, content.blank_reason or PRECOMPUTED_CAUSE)
    try:
        return await rerender_source(render_queue, config, content.source)
    except PhasecastError as error:
        cause = f"Its source cannot be rendered with the new settings: {error}"
        return FrameContent.from_failure(config, cause, content.source)


async def _render_current_frame(
    display: Display, config: DisplayConfig
) -> tuple[FrameContent | None, FrameContent | None]:
    """Return the display's frame at the moment of return, and its replacement for `config`.

    The work has the ticket of the frame's request, so it supersedes nothing and yields to all.
    """
    while previous := display.frame_content:
        with suppress(SupersededError):
            async with display.frame_order.admit_request(display.frame_order.committed):
                content = await render_or_blank(display.render_queue, config, previous)
            if display.frame_content is previous:
                return previous, content
    return None, None
