"""Statistics of many groups at once that a congested run does not move."""

import numpy as np

from canary.model.history import Floats, Ints

MAD_TO_DEVIATION = 1.4826
MEDIAN_TO_MEAN_ERROR = 1.2533  # how much more a median varies than a mean
_SPAN = 64.0  # wider than any range of log ratios


def group_quantiles(
    group: Ints, values: Floats, groups: int, quantile: float = 0.5, *, exact: bool = False
) -> Floats:
    """The quantile of each group, or NaN for an empty one.

    Unless `exact`, a small group gets the higher of two values: a disturbance only slows a run.
    """
    counts = np.bincount(group, minlength=groups)
    filled = np.flatnonzero(counts)
    # Sorting one key is several times faster than sorting by two.
    ordered = np.sort(group * _SPAN + values)
    size, first = counts[filled], (np.cumsum(counts) - counts)[filled]
    rank = quantile * (size - 1)
    high = np.ceil(rank).astype(np.int64)
    share = (high - rank) * (exact | (size > 4))
    between = (1 - share) * ordered[first + high] + share * ordered[first + rank.astype(np.int64)]
    quantiles = np.full(groups, np.nan)
    quantiles[filled] = between - filled * _SPAN
    return quantiles


def median(values: Floats) -> float:
    return float(np.median(values)) if len(values) else float("nan")


def deviation(values: Floats) -> float:
    """The standard deviation that the middle half of the values implies."""
    return MAD_TO_DEVIATION * median(np.abs(values - median(values))) if len(values) else 0.0
