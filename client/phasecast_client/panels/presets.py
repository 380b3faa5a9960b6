"""Panel presets. docs/reference/driver.md gives the source of each value."""

import json
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path

from phasecast_client.errors import ClientError


@dataclass(frozen=True)
class PlmSpec:
    """A TI phase light modulator: 16 non-uniform mirror heights, set by 2 x 2 electrodes."""

    heights: tuple[float, ...]  # as fractions of the maximum
    codes: tuple[int, ...]  # the electrodes' bits for each height
    layout: tuple[int, ...]  # the bit of each electrode, row by row
    flips: tuple[bool, bool]  # of the rows and the columns, as the controller expects


@dataclass(frozen=True)
class Panel:
    """The geometry, bit depth and video format of an SLM model."""

    name: str
    title: str
    width: int
    height: int
    pitch_um: float
    bits: int = 8
    # The video channels that encode a level: "all", "red", "green" or "blue", or a key of
    # packing.BIT_LAYOUTS.
    channel: str = "all"
    video_width: int = 0  # if its video mode is wider than the panel
    needs_response: bool = False  # whether its 2π level depends on the unit and the wavelength
    settle_ms: float = 50  # a conservative estimate for liquid crystal
    plm: PlmSpec | None = None

    @property
    def phase_levels_turns(self) -> tuple[float, ...]:
        """A PLM's phases, which span 15/16 of a turn as in TI's code. Empty for other panels."""
        heights = self.plm.heights if self.plm else ()
        return tuple(round(height * (1 - 2**-self.bits), 8) for height in heights)

    @property
    def video_size(self) -> tuple[int, int]:
        """The width and height of the panel's video mode, in pixels."""
        scale = 2 if self.plm else 1
        return self.video_width or scale * self.width, scale * self.height


# fmt: off
_HEIGHTS = (0, 0.0126, 0.0259, 0.0495, 0.071, 0.0878, 0.1382, 0.2153,
            0.3274, 0.361, 0.4204, 0.5046, 0.5916, 0.673, 0.8254, 1)
_EVM_HEIGHTS = (0, 0.0107, 0.0219, 0.045, 0.0598, 0.0775, 0.1206, 0.185,
                0.3655, 0.3955, 0.451, 0.5244, 0.6393, 0.7116, 0.8502, 1)
# fmt: on
_CODES = 3, 2, 1, 7, 0, 6, 5, 4, 11, 10, 9, 8, 15, 14, 13, 12
_SMALL_PLM = PlmSpec(_HEIGHTS, _CODES, (2, 3, 0, 1), (False, False))
_LARGE_PLM = PlmSpec(_HEIGHTS, _CODES, (1, 3, 0, 2), (False, True))
_EVM_PLM = replace(_LARGE_PLM, heights=_EVM_HEIGHTS)

PANELS = (
    Panel("pluto", "Holoeye PLUTO", 1920, 1080, 8),
    Panel("leto", "Holoeye LETO", 1920, 1080, 6.4),
    Panel("gaea-2", "Holoeye GAEA-2", 4160, 2464, 3.74),
    Panel("gaea-2-uhd", "Holoeye GAEA-2 at 3840 x 2160", 3840, 2160, 3.74),
    Panel(
        "hamamatsu",
        "Hamamatsu X13138, X15213",
        1272,
        1024,
        12.5,
        video_width=1280,
        needs_response=True,
    ),
    Panel("meadowlark-1152", "Meadowlark 1920 x 1152", 1920, 1152, 9.2, channel="red"),
    Panel("meadowlark-1200", "Meadowlark 1920 x 1200", 1920, 1200, 8, channel="red"),
    Panel("meadowlark-1200-10", "Meadowlark 1920 x 1200, 10 bits", 1920, 1200, 8, 10, "red8-blue2"),
    Panel("santec", "Santec SLM-200", 1920, 1200, 8, 10, "santec"),
    Panel("exulus", "Thorlabs EXULUS-HD2", 1920, 1200, 8),
    Panel("plm-47", "TI PLM 0.47 inch", 960, 540, 10.8, 4, settle_ms=0, plm=_SMALL_PLM),
    Panel("plm-67", "TI PLM 0.67 inch", 1280, 800, 10.8, 4, settle_ms=0, plm=_LARGE_PLM),
    Panel("plm-67-evm", "TI PLM 0.67 inch EVM", 1358, 800, 10.8, 4, settle_ms=0, plm=_EVM_PLM),
)


def find_panel(name: str) -> Panel:
    """Return the preset called `name`, ignoring case, or raise ClientError."""
    for panel in PANELS:
        if panel.name == name.strip().lower():
            return panel
    names = [panel.name for panel in PANELS]
    close_matches = get_close_matches(name[:40].lower(), names, n=1)
    hint = (
        f"Did you mean {close_matches[0]}?" if close_matches else f"Use one of {', '.join(names)}."
    )
    raise ClientError(
        f"Unknown panel {name[:40]!r}. {hint} Other panels need no preset: put the size and "
        "pitch in a bench file, and start the driver without --panel."
    )


def read_plm_file(file: Path) -> Panel:
    """Read a device file of TI's ti-plm package."""
    try:
        config = json.loads(file.read_bytes())
        height, width = config["shape"]
        top_row, bottom_row = config["electrode_layout"]
        flip_rows, flip_columns = map(bool, config["data_flip"])
        heights = tuple(map(float, config["displacement_ratios"]))
        codes = tuple(map(int, config["memory_lut"]))
        layout = tuple(map(int, (*top_row, *bottom_row)))
        plm = PlmSpec(heights, codes, layout, (flip_rows, flip_columns))
        if (
            sorted(codes) != list(range(len(heights)))
            or sorted(plm.layout) != [0, 1, 2, 3]
            or len(codes) != 16
        ):
            raise ValueError("memory_lut and electrode_layout must give 16 levels on 4 electrodes")
        size = int(width), int(height), round(1e6 * config["pitch"][0], 6)
        has_valid_size = all(0 < value < 1e6 for value in size)
        if not has_valid_size or not all(0 <= ratio <= 1 for ratio in heights):
            raise ValueError("shape and pitch must be positive, and displacement_ratios 0 to 1")
        return Panel(file.name, file.name, *size, bits=4, settle_ms=0, plm=plm)
    except OSError as error:
        raise ClientError(f"Cannot read {file}: {error.strerror}.") from error
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
        raise ClientError(f"{file} is not a valid ti-plm device file: {error!r}.") from error
