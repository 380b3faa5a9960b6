"""Default benches for the client's panel presets, and checks of a bench against them."""

from collections.abc import Sequence
from dataclasses import replace

from phasecast.errors import BenchError
from phasecast.optics.bench import Bench
from phasecast.optics.stray_light import make_default_bench
from phasecast_client.errors import ClientError
from phasecast_client.panels.mirror_levels import diagnose_rounding
from phasecast_client.panels.presets import PANELS, find_panel
from phasecast_server.render_config import RenderConfig


def make_panel_bench(panel_name: str, wavelengths_nm: Sequence[float]) -> Bench:
    """Return a default bench for the preset `panel_name`, with a margin against stray light."""
    try:
        panel = find_panel(panel_name)
    except ClientError as error:
        raise BenchError(str(error)) from error
    # The driver maps 8-bit levels onto a PLM's non-uniform levels.
    bits = max(panel.bits, 8)
    bench = Bench(panel.width, panel.height, panel.pitch_um, tuple(wavelengths_nm), 0, bits=bits)
    return replace(make_default_bench(bench), phase_levels_turns=panel.phase_levels_turns)


def diagnose_missing_levels(render_config: RenderConfig) -> str | None:
    """Return a warning if the bench has a PLM preset's geometry, but no `phase_levels_turns`."""
    bench = render_config.bench
    if bench.phase_levels_turns or render_config.calibrations or bench.modulation != "phase":
        return None
    geometry = bench.width, bench.height, bench.pitch_um
    for panel in PANELS:
        if panel.plm and (panel.width, panel.height, panel.pitch_um) == geometry:
            return diagnose_rounding((), panel.phase_levels_turns)
    return None
