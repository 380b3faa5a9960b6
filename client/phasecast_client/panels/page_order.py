"""The order in which a screen shows a frame's colours and subframes."""

from collections.abc import Sequence
from math import lcm
from typing import NamedTuple


class PageLayout(NamedTuple):
    """The part of a frame that one page shows."""

    colour_indices: tuple[int, ...]  # one, or one for each video channel
    subframe_indices: tuple[int, ...]  # one, or one for each bit plane of a PLM


def plan_pages(
    colour_groups: Sequence[tuple[int, ...]], subframe_count: int, subframes_per_page: int
) -> list[PageLayout]:
    """Return the shortest cycle of pages that shows all subframes for an equal time.

    Each page has one of `colour_groups`. They alternate fastest, which minimises colour breakup.
    """
    cycle_length = lcm(subframe_count, subframes_per_page)
    indices = tuple(index % subframe_count for index in range(cycle_length))
    return [
        PageLayout(colour_indices, indices[start : start + subframes_per_page])
        for start in range(0, cycle_length, subframes_per_page)
        for colour_indices in colour_groups
    ]
