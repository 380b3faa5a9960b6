"""The cost of a PLM's subframes: packing for the socket, and encoding as video in the driver."""

from functools import partial

import numpy as np

from phasecast.optics.phase_levels import round_to_levels
from phasecast_client import Frame
from phasecast_client.panels.options import PanelOptions
from phasecast_client.panels.output import PanelPipeline
from phasecast_client.panels.presets import find_panel
from phasecast_client.screens.interface import Traits
from timing import measure_median_ms

PANEL = find_panel("plm-67")


def benchmark_frame(subframe_count: int, wavelengths_nm: tuple[float, ...]) -> None:
    """Print the times to pack, unpack and encode one frame of random mirror heights."""
    colour_count = len(wavelengths_nm)
    palette = round_to_levels(PANEL.phase_levels_turns, 8)
    shape = subframe_count, colour_count, PANEL.height, PANEL.width
    levels = np.random.default_rng(0).choice(np.array(palette, np.uint8), shape)
    turns = (PANEL.phase_levels_turns,) * colour_count
    frame = Frame(1, levels, 8, "ideal", wavelengths_nm, PANEL.pitch_um, turns)
    pack_frame = partial(frame.to_buffers, [palette] * colour_count)
    message = b"".join(pack_frame())
    pipeline = PanelPipeline(PanelOptions(PANEL.name, colours="rgb"), Traits(PANEL.name))
    calls = pack_frame, partial(Frame.unpack, message), partial(pipeline.make_pages, frame)
    times = " | ".join(f"{measure_median_ms(call, 50):.1f}" for call in calls)
    print(f"| {subframe_count} | {colour_count} | {len(message) / 1e6:.1f} | {times} |")


def main() -> None:
    print("| subframes | colours | MB | pack, ms | unpack | encode as video |")
    print("|---" * 6 + "|")
    benchmark_frame(1, (520,))
    benchmark_frame(8, (520,))
    benchmark_frame(8, (638, 520, 450))


if __name__ == "__main__":
    main()
