"""Detection of the rows that spreadsheets add to a table of spots, such as a total or a mean."""

import re
from collections.abc import Sequence

import numpy as np

_SUMMARY_LABEL = re.compile(
    r"((grand|column|overall) )?((sub)?totals?|sum|σ|mean|average|avg|median|min(imum)?|max(imum)?"
    r"|count|range|sd|se|sem|std|st[d. ]*dev|standard deviation|var(iance)?|\d+%)"
    r"([:.]| ?\(.*| of .*)?"
)


def has_summary_label(labels: Sequence[str]) -> bool:
    """Return whether one of a row's `labels` names a statistic, such as "Total"."""
    return any(_SUMMARY_LABEL.fullmatch(label.casefold()) for label in labels)


def is_statistic(xy_um: np.ndarray, other_xy_um: np.ndarray) -> bool:
    """Return whether `xy_um` is a rounded sum, mean or similar of `other_xy_um`, (rows, 2)."""
    if len(other_xy_um) < 2:
        return False
    statistics = [
        *np.percentile(other_xy_um, (0, 25, 50, 75, 100), axis=0),
        *(other_xy_um.std(0, ddof=ddof) for ddof in (0, 1)),
        other_xy_um.sum(0),
        other_xy_um.mean(0),
    ]
    tolerance_um = 5e-3 * abs(other_xy_um).max()
    return bool((abs(statistics - xy_um) <= tolerance_um).all(1).any())


def find_summary_row(values: np.ndarray, labels: Sequence[Sequence[str]]) -> int | None:
    """Return the index of a row that may be the sum or the mean of those above it, or None.

    `values` is (rows, 4): x, y, z and weight. `labels` holds each row's cells of text or ids.
    """
    if len(values) < 3:
        return None
    sums = values.cumsum(0)[:-1]  # Row i holds the sum of the rows above row i + 1.
    is_sum = np.isclose(values[1:], sums, rtol=1e-3)
    is_mean = np.isclose(values[1:], sums / np.arange(1, len(values))[:, None], rtol=1e-3)
    patterns = [_get_label_pattern(cells) for cells in labels]
    # In a lattice one position is often the sum or the mean of the others, so that alone proves
    # nothing. The weight must be a sum too, or the label must differ in form from those above.
    for index in (np.flatnonzero(is_sum[:, :2].all(1) | is_mean[:, :2].all(1)) + 1).tolist():
        is_total = is_sum[index - 1].all() and values[index, :2].any()
        if index > 1 and (is_total or patterns[index] not in patterns[:index]):
            return index
    return None


def _get_label_pattern(cells: Sequence[str]) -> str:
    """Reduce a row's first label to its form: "A1" and "B12" both give "a0"."""
    label = re.sub(r"\d+", "0", cells[0] if cells else "")
    return re.sub(r"(?<![^\W\d])[^\W\d](?![^\W\d])", "a", label)
