"""The `phasecast-slm` command."""

import argparse
import logging
import sys
from contextlib import ExitStack, closing
from dataclasses import fields
from itertools import islice

import numpy as np
from PIL import Image

from phasecast_client.api.connection import DEFAULT_URL
from phasecast_client.cameras import open_camera
from phasecast_client.driver import drive
from phasecast_client.errors import ClientError
from phasecast_client.laser_signal import DEFAULT_BAUD_RATE, LaserSignal
from phasecast_client.panels.options import PanelOptions
from phasecast_client.panels.output import COLOUR_MODES
from phasecast_client.panels.packing import BIT_LAYOUTS, CHANNELS
from phasecast_client.panels.presets import PANELS
from phasecast_client.screens import open_screen


def main() -> None:
    """Run a subcommand or the driver. A ClientError exits with status 2."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("phasecast_client").setLevel(logging.INFO)
    subcommands = {"screens": _print_screens, "selftest": _run_selftest, "panels": _print_panels}
    argv = sys.argv[1:]
    try:
        if argv and argv[0] in subcommands:
            subcommands[argv[0]](argv[1:])
        else:
            _run_driver(argv)
    except ClientError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


def _print_screens(argv: list[str]) -> None:
    from phasecast_client.screens.monitors import list_monitors

    parser = argparse.ArgumentParser("phasecast-slm screens", description="List the monitors.")
    parser.parse_args(argv)
    for monitor in list_monitors():
        size = monitor.width, monitor.height
        preset_names = [panel.name for panel in PANELS if panel.video_size == size]
        print(f"{monitor}; the size of {', '.join(preset_names)}" if preset_names else monitor)


def _print_panels(argv: list[str]) -> None:
    parser = argparse.ArgumentParser("phasecast-slm panels", description="List the panel presets.")
    parser.parse_args(argv)
    for panel in PANELS:
        print(
            f"{panel.name:<20}{panel.title}: {panel.width} x {panel.height}, "
            f"{panel.pitch_um:g} um, {panel.bits} bits"
        )


def _run_selftest(argv: list[str]) -> None:
    from phasecast_client.screens.selftest import run_selftest
    from phasecast_client.screens.window import WindowScreen

    parser = argparse.ArgumentParser(
        "phasecast-slm selftest",
        description="Show noise on a monitor and read it back. Block the laser first.",
    )
    parser.add_argument("--screen", default="monitor", metavar="monitor:NAME")
    with closing(open_screen(parser.parse_args(argv).screen)) as screen:
        if not isinstance(screen, WindowScreen):
            raise ClientError(f"Cannot read back {screen.traits.name}. Use --screen monitor:NAME.")
        for line in run_selftest(screen):
            print(line)


def _run_driver(argv: list[str]) -> None:
    parser = _build_driver_parser()
    args = parser.parse_args(argv)
    for name, minimum, maximum in (
        ("frames", 1, np.inf),
        ("settle_ms", 0, 10_000),
        ("flatness_wrap", 1, 65536),
        ("baud", 1200, 12_000_000),
    ):
        value = getattr(args, name)
        if value is not None and not minimum <= value <= maximum:
            flag = f"--{name.replace('_', '-')}"
            parser.error(f"{flag} must be from {minimum} to {maximum}; got {value}")
    options = PanelOptions(
        **{field.name: getattr(args, field.name) for field in fields(PanelOptions)}
    )
    park = _load_park_levels(args.park)
    with ExitStack() as stack:
        camera = stack.enter_context(closing(open_camera(args.camera))) if args.camera else None
        screen = stack.enter_context(closing(open_screen(args.screen)))
        laser_signal = None
        if args.serial:
            laser_signal = stack.enter_context(closing(LaserSignal(args.serial, args.baud)))
        frames = drive(args.url, args.display, screen, None, options, park, camera, laser_signal)
        for _ in islice(stack.enter_context(closing(frames)), args.frames):
            pass


def _build_driver_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="phasecast-slm",
        description="Show a display's frames on a screen. Subcommands: screens, selftest, panels.",
        epilog="For another user's or another computer's server, set PHASECAST_TOKEN.",
    )
    add = parser.add_argument
    add("url", help=f"the server's URL, such as {DEFAULT_URL}")
    add("--display", required=True, metavar="NAME", help="the display to drive")
    add(
        "--screen",
        required=True,
        help="monitor, monitor:NAME, folder:PATH or slmsuite:MODULE.CLASS",
    )
    add("--camera", help="calibration camera: opencv:0 or slmsuite:MODULE.CLASS")
    add("--frames", type=int, metavar="N", help="exit after N frames")
    add("--park", default="hold", help="while disconnected: hold, flat, or a PNG of raw levels")
    add("--serial", metavar="PORT", help="signal each page's colour and subframe to the lasers")
    add("--baud", type=int, default=DEFAULT_BAUD_RATE, metavar="RATE", help="of the --serial port")
    add = parser.add_argument_group("panel options").add_argument
    add("--panel", metavar="NAME", help="a preset from `phasecast-slm panels`, or a ti-plm file")
    for flag, metavar, help_text in (
        ("--flatness", "FILE", "the vendor's flatness map"),
        ("--two-pi", "LEVEL", "the level at which the phase is 2 pi"),
        ("--phase-range", "PI", "or the phase of the highest level, in units of pi"),
        ("--phase-table", "FILE", "or a CSV of levels and measured phases"),
    ):
        add(flag, action="append", default=[], metavar=f"[NM=]{metavar}", help=help_text)
    add("--flatness-wrap", type=int, metavar="LEVEL", help="the flatness map's value for 2 pi")
    add(
        "--channel",
        type=str.lower,
        choices=["all", *CHANNELS, *BIT_LAYOUTS],
        help="the video channels that encode a level",
    )
    add("--colours", type=str.lower, choices=COLOUR_MODES, help="how three colours are shown")
    add("--settle-ms", type=float, metavar="MS", help="the panel's settling time")
    return parser


def _load_park_levels(text: str) -> np.ndarray | None:
    """Return the levels for --park: None, a scalar, or (1 or 3, height, width)."""
    if text.lower() == "hold":
        return None
    if text.lower() == "flat":
        return np.array(0, np.uint8)
    try:
        with Image.open(text, formats=("PNG", "BMP", "TIFF")) as image:
            if image.mode.startswith("I"):
                return np.asarray(image).astype(np.uint16)[None]
            planes = np.asarray(image.convert("RGB")).transpose(2, 0, 1)
    except Exception as error:  # Decoders raise almost any exception type on a corrupt file.
        raise ClientError(f"--park must be hold, flat or an image of levels: {error}.") from error
    return planes[:1] if (planes == planes[0]).all() else planes
