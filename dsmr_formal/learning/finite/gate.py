"""Whether a picked policy may replace the user's, by a check of each."""

import numpy as np

from dsmr_formal.checking.finite.check import Check
from dsmr_formal.learning.finite.lanes import MISSED


def is_better(new: Check, old: Check) -> bool:
    """What runs leave open counts against the new policy, and for the old."""
    objective = new.world.objective
    is_cost = objective.kind == "reward" and objective.horizon is None and not objective.maximize
    if is_cost and not new.exact and old.exact and np.isfinite(old.achieved).all():
        return False  # No number of runs rules out that the reward is infinite.
    return _merits(new)[0] > _merits(old)[1]


def _merits(check: Check) -> list[float]:
    """The least and the greatest mean that the runs allow, signed so that more is better."""
    objective, low, high = check.world.objective, check.achieved, check.achieved
    if not check.exact and objective.kind == "probability":
        runs = check.estimates[check.name]
        low, high = runs.count / runs.runs, (runs.count + runs.undecided) / runs.runs
    # A reward is unknown where a run was too long to finish. It is then large, if not infinite.
    means = (
        np.nan_to_num(x, nan=nan, posinf=MISSED).mean()
        for x, nan in ((low, MISSED / 2), (high, MISSED))
    )
    return sorted(objective.sign * float(mean) for mean in means)
