"""Submitting a request's input as a display's frame, or to its sequence."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from phasecast_server.displays.display import Display
from phasecast_server.displays.frame import FrameContent, Source
from phasecast_server.displays.manager import DisplayManager
from phasecast_server.displays.render import is_scene, render_source
from phasecast_server.displays.sequence import FrameSequence
from phasecast_server.engine.render_queue import InputLoader
from phasecast_server.engine.request_order import Ticket
from phasecast_server.errors import ConflictError

type FrameInput = InputLoader | Source | FrameContent


async def render_input(
    display: Display,
    frame_input: FrameInput,
    ticket: Ticket | None = None,
    previous: FrameContent | None = None,
) -> FrameContent:
    """Render `frame_input` until the result is valid for the display's current config."""
    while not (isinstance(frame_input, FrameContent) and display.config.is_valid(frame_input.key)):
        source = frame_input.source if isinstance(frame_input, FrameContent) else frame_input
        if source is None:
            raise ConflictError(
                "The display changed while the frame was rendered. Retry the request."
            )
        if is_scene(source):
            await display.changes.wait_until(lambda: not display.is_rendering_paused)
        started_at = time.monotonic()
        frame_input = await render_source(
            display.render_queue, display.config, source, ticket, previous
        )
        if is_scene(source):
            display.render_ms = round(1000 * (time.monotonic() - started_at), 1)
    return frame_input


async def show_content(
    display: Display, ticket: Ticket, frame_input: FrameInput
) -> tuple[int, FrameContent]:
    """Render and publish `frame_input`, and return its `seq` and frame.

    Raises SupersededError, and drops the work, as soon as a later request is published.
    """
    display.require_unreserved()
    async with display.frame_order.admit_request(ticket):
        content = await render_input(display, frame_input, ticket, display.frame_content)
        content = replace(content, arrived_at=ticket.arrived_at)
        return display.publish_frame(content, ticket), content


async def add_to_sequence(
    displays: DisplayManager,
    display: Display,
    ticket: Ticket,
    frame_input: FrameInput,
    duration_s: float | None = None,
) -> tuple[int, FrameContent]:
    """Render `frame_input` and add it in arrival order. Return the frame count and the frame."""
    async with display.sequence_order.admit_request(ticket):
        content = await render_input(display, frame_input, ticket)
        await display.sequence_order.wait_for_earlier(ticket)
        display.sequence_order.require_current(ticket)
        display.require_open()
        if (sequence := display.sequence) is None:
            sequence = displays.create_sequence()
            display.set_sequence(sequence)
        frame_count = await display.render_queue.run_transfer(
            partial(sequence.insert_frame, content, ticket.number, duration_s)
        )
        display.sequence_order.require_current(ticket)
        if display.sequence is not sequence:
            raise ConflictError("The sequence was discarded while the frame was added to it.")
        display.check_sequences()
        return frame_count, content


async def replace_sequence(
    display: Display, ticket: Ticket, build_sequence: Callable[[], Awaitable[FrameSequence]]
) -> None:
    """Replace the sequence with the result of `build_sequence`, superseding earlier requests."""
    async with display.sequence_order.admit_request(ticket):
        sequence = await build_sequence()
        display.require_open()
        if not sequence.is_renderable(display.config):
            raise ConflictError(
                "The display changed while loading the sequence. Retry the request."
            )
        display.sequence_order.commit_request(ticket)
        display.set_sequence(sequence)


async def play_sequence(display: Display, ticket: Ticket, fps: float | None, loops: int) -> None:
    """Start playback, once all earlier additions are complete and all frames are rendered."""
    async with (
        display.frame_order.admit_request(ticket),
        display.sequence_order.admit_request(ticket),
    ):
        await display.sequence_order.wait_for_earlier(ticket)
        await display.refresh_sequence()
        display.sequence_order.require_current(ticket)
        if not display.sequence:
            cause = display.sequence_notice or "The sequence is empty."
            raise ConflictError(f"{cause} Add frames with ?to=sequence.")
        display.start_playback(display.sequence, fps, loops, ticket)


async def clear_sequence(display: Display, ticket: Ticket) -> None:
    """Empty the sequence, drop earlier requests for it, and stop at the frame that is due."""
    display.sequence_order.commit_request(ticket)
    display.set_sequence(None)
    await display.stop_playback()
