"""Conversion of a frame to a screen's pages: validation, correction and bit packing."""

import logging
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from os.path import expanduser
from pathlib import Path

import numpy as np

from phasecast_client.errors import ClientError
from phasecast_client.panels.correction import LevelTransform, PanelCorrection
from phasecast_client.panels.options import PanelOptions
from phasecast_client.panels.packing import (
    BIT_LAYOUTS,
    CHANNEL_BITS,
    CHANNELS,
    encode_plm_electrodes,
    pack_channels,
)
from phasecast_client.panels.page_order import PageLayout, plan_pages
from phasecast_client.panels.presets import Panel, find_panel, read_plm_file
from phasecast_client.protocol.messages import Frame
from phasecast_client.screens.interface import Page, Traits

CHANNEL_ORDERS = ("rgb", "rbg", "grb", "gbr", "brg", "bgr")
COLOUR_MODES = ("sequence", *CHANNELS, *CHANNEL_ORDERS)
log = logging.getLogger(__name__)


def _load_panel(options: PanelOptions) -> Panel | None:
    if not options.panel:
        return None
    if options.panel.lower().endswith(".json"):
        return read_plm_file(Path(expanduser(options.panel)))
    return find_panel(options.panel)


def _get_default_settle_ms(panel: Panel | None, traits: Traits) -> float:
    if not traits.live or traits.mirror_heights:
        return 0
    return panel.settle_ms if panel else Panel.settle_ms


class PanelPipeline:
    """Converts frames to pages for one screen.

    Only lookup tables and offsets are cached between frames, so no correction is applied twice.
    `page_labels` and `warning` describe the last frame's pages.
    """

    def __init__(self, options: PanelOptions, traits: Traits) -> None:
        panel = _load_panel(options)
        self._panel = panel
        self._traits = traits
        self._colour_mode = options.colours
        self._channel = options.channel or (panel.channel if panel else "all")
        self.settle_ms = options.settle_ms
        if self.settle_ms is None:
            self.settle_ms = _get_default_settle_ms(panel, traits)
        bits: int | None
        if traits.video:
            self._plm = panel.plm if panel else None
            if self._channel in BIT_LAYOUTS:
                bits = BIT_LAYOUTS[self._channel][0]
            elif self._plm:
                bits = 4
            elif panel or traits.live or options.channel:
                bits = 8
            else:
                bits = None  # A directory with no panel keeps each frame's bit depth.
            size = panel.video_size if panel else traits.size
        else:
            self._channel = "all"
            self._plm = None
            bits = traits.bits
            size = (panel.width, panel.height) if panel else traits.size
        if self._plm and self._channel in BIT_LAYOUTS:
            raise ClientError(
                f"A PLM has 16 levels, and does not support --channel {self._channel}."
            )
        if panel and size and traits.size and size != traits.size:
            raise ClientError(
                f"A {panel.title} requires {size[0]} x {size[1]}, but {traits.name} is "
                f"{traits.size[0]} x {traits.size[1]}. Set that resolution, with scaling at 100%."
            )
        self._video_width = panel.video_width if panel and traits.video else 0
        self._correction = PanelCorrection(options, panel, traits, bits)
        self._frame_format: object = None
        self._transforms: dict[int, LevelTransform] = {}
        self._layouts: list[PageLayout] = []
        self.page_labels: list[str] = []  # each page's colour and first subframe
        self.warning: str | None = None  # why the pages have reduced quality
        if traits.live:
            source = "assumed; --settle-ms sets it" if options.settle_ms is None else "--settle-ms"
            log.info("Settling time: %g ms (%s).", self.settle_ms, source)

    @property
    def frame_size(self) -> tuple[int, int] | None:
        """The width and height that frames must have, or None if any size is valid."""
        return (self._panel.width, self._panel.height) if self._panel else self._traits.size

    def make_pages(self, frame: Frame) -> list[Page]:
        """Return the pages to show in turn: one, unless subframes or colours need more.

        Raise ClientError if the frame does not match the panel.
        """
        frame_format = (
            frame.levels.shape,
            frame.levels.dtype,
            frame.bits,
            frame.kind,
            frame.wavelengths_nm,
            frame.pitch_um,
            frame.phase_levels_turns,
        )
        if frame_format != self._frame_format:
            self._prepare_format(frame)
            self._frame_format = frame_format
        encode_colour = partial(self._encode_colour, frame)
        if len(self._transforms) > 1 and len(frame.subframes) > 1:
            with ThreadPoolExecutor(len(self._transforms), "colour") as pool:
                results = list(pool.map(encode_colour, self._transforms))
        else:
            results = list(map(encode_colour, self._transforms))
        planes_by_colour = dict(zip(self._transforms, results, strict=True))
        pages: list[Page] = []
        for colour_indices, subframe_indices in self._layouts:
            planes = [
                plane
                for index in colour_indices
                for plane in planes_by_colour[index][subframe_indices]
            ]
            pages.append(planes if len(planes) == 3 else pack_channels(planes[0], self._channel))
        return pages

    def _prepare_format(self, frame: Frame) -> None:
        self._validate_frame(frame)
        colour_indices = self._select_colours(frame)
        is_single_colour = len(colour_indices) == 1
        self._transforms = {
            index: self._correction.build_transform(frame, index, is_single_colour)
            for index in colour_indices
        }
        self._layouts = self._plan_pages(colour_indices, len(frame.subframes))
        self.page_labels = [_format_label(layout, frame) for layout in self._layouts]
        warnings = (
            self._correction.diagnose_loss(frame, index, is_single_colour)
            for index in colour_indices
        )
        warning = next(filter(None, warnings), None)
        if warning and warning != self.warning:
            log.warning("%s", warning)
        self.warning = warning

    def _plan_pages(self, colour_indices: list[int], subframe_count: int) -> list[PageLayout]:
        if self._colour_mode == "sequence":
            colour_groups: list[tuple[int, ...]] = [(index,) for index in colour_indices]
        else:
            colour_groups = [tuple(colour_indices)]
        if not self._plm:
            return plan_pages(colour_groups, subframe_count, 1)
        has_all_channels = len(colour_groups[0]) == 1 and self._channel == "all"
        # If the subframes fit one channel evenly, the three channels are equal: a grey page.
        channel_count = 3 if has_all_channels and CHANNEL_BITS % subframe_count else 1
        return plan_pages(colour_groups, subframe_count, channel_count * CHANNEL_BITS)

    def _validate_frame(self, frame: Frame) -> None:
        panel = self._panel
        height, width = frame.levels.shape[-2:]
        if (size := self.frame_size) and (width, height) != size:
            name = panel.title if panel else self._traits.name
            if (height, width) == size:
                hint = "Swap the bench's width and height."
            else:
                hint = "Frames are never resampled: set the bench to that size."
            raise ClientError(
                f"The frame is {width} x {height} but {name} is {size[0]} x {size[1]}. {hint}"
            )
        if panel and frame.pitch_um and abs(frame.pitch_um / panel.pitch_um - 1) > 0.01:
            raise ClientError(
                f"The frame is for a pitch of {frame.pitch_um:g} µm, but a {panel.title} has "
                f"{panel.pitch_um:g}. Correct the bench's pitch_um."
            )

    def _select_colours(self, frame: Frame) -> list[int]:
        """Return the indices of the planes to show, in channel or page order."""
        if frame.levels.shape[-3] == 1:
            return [0]
        if self._colour_mode in CHANNELS:
            return [CHANNELS.index(self._colour_mode)]
        if self._colour_mode == "sequence":
            return [0, 1, 2]
        # A panel that reads one channel would show one colour's hologram to all three lasers.
        if not self._colour_mode and not self._traits.live and self._channel == "all":
            return [0, 1, 2]
        if self._colour_mode and self._traits.video and self._channel == "all":
            return ["rgb".index(letter) for letter in self._colour_mode]
        raise ClientError(
            "The frame has three colours. Set --colours to red, green or blue to show one, to "
            "sequence to show one per refresh, or to rgb to show one per video channel."
        )

    def _encode_colour(
        self, frame: Frame, colour_index: int
    ) -> dict[tuple[int, ...], list[np.ndarray]]:
        """Correct one colour, and return its planes for each page's `subframe_indices`."""
        subframes = list(map(self._transforms[colour_index], frame.subframes[:, colour_index]))
        groups = {layout.subframe_indices for layout in self._layouts}
        return {indices: self._encode_planes(subframes, indices) for indices in groups}

    def _encode_planes(
        self, subframes: list[np.ndarray], indices: tuple[int, ...]
    ) -> list[np.ndarray]:
        """Return the planes, at the video's size, that show one colour's `subframes[indices]`."""
        if self._plm:
            bit_planes = [subframes[index] for index in indices]
            return [
                encode_plm_electrodes(bit_planes[start : start + CHANNEL_BITS], self._plm)
                for start in range(0, len(indices), CHANNEL_BITS)
            ]
        levels = subframes[indices[0]]
        if self._video_width:
            levels = np.pad(levels, ((0, 0), (0, self._video_width - levels.shape[1])))
        return [levels]


def _format_label(layout: PageLayout, frame: Frame) -> str:
    names = [CHANNELS[index] for index in layout.colour_indices]
    colour = names[0] if len(names) == 1 else "".join(name[0] for name in names)
    return f"{'mono' if frame.levels.shape[-3] == 1 else colour} {layout.subframe_indices[0]}"
