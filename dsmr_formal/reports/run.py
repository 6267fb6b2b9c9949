"""The result of `train`, `refine` and `repair` on a map or a model."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from dsmr_formal.errors import InputError
from dsmr_formal.policies.policy import Policy
from dsmr_formal.reports.blocks import Block, Number, Picture, Sections, Text, percent
from dsmr_formal.reports.check import CheckResult
from dsmr_formal.reports.finite_records import PolicyOrigin
from dsmr_formal.reports.result import Record, Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FRAMES_SHOWN = 6


class Frame(Record, frozen=True):
    """The analysis of each start after a batch."""

    batch: int
    values: list[Number]


class RunResult(CheckResult, frozen=True, kw_only=True, tag="run"):
    """The final check of the best policy, and how the run got there."""

    job: str
    batches: list[Row]
    stop_reason: str
    seconds: float
    input: PolicyOrigin | None
    frames: list[Frame] | None = None
    replayed: list[float] | None = None

    figure_names: ClassVar[tuple[str, ...]] = (
        *("goal", "crash", "optimum", "gap", "speed", "histogram", "cost", "crash-path", "loops"),
        *("before-after", "learning-curve", "over-time", "sampling", "cells"),
    )

    @property
    def policy(self) -> Policy:
        if (policy := self.own_policy()) is None:
            raise InputError("The policy of this run is not beside its result.")
        return policy

    @property
    def before(self) -> Number:
        """The input's value, if there was an input. It is exact, unless `means.estimated`."""
        return self.means.before if isinstance(self.means.before, float) else None

    @property
    def after(self) -> float:
        return self.means.after if isinstance(self.means.after, float) else math.nan

    def finding(self) -> str:
        about, lead = "about " * bool(self.means.estimated), f"On {self.about.name}, {self.job}"
        after = self.value_text(self.after)
        if self.value.exact is None:
            after = self._interval(self.value) or "unknown, since runs are too long to estimate it"
            after = after if self.value.low is None else f"about {after}"
        optimum = f" The optimum is {self.optimal_text(self.optimal)}.{self._doubt()}"
        if not self.optimum or self.optimum.width == 1:
            optimum = ""
        if self.input is None:
            return f"{lead} made a policy whose {self.measure} is {after}.{optimum}"
        if not self.means.improved:
            return (
                f"{lead} gained nothing: the policy is unchanged, and its {self.measure} stays at "
                f"{after}.{optimum}"
            )
        before = about + self.value_text(self.before)
        return f"{lead} took the {self.measure} from {before} to {after}.{optimum}"

    def sections(self, whole: bool) -> Sections:
        lines = [f"{len(self.batches)} batches in {self.seconds:.0f} s, until {self.stop_reason}."]
        if self.input:
            facts = [f"Input: {self.input.source}."]
            if self.means.changed is not None:
                facts.append(f"{percent(self.means.changed, 1)} of the visited decisions changed.")
            if (loss := self.means.worst_loss) is not None:
                place = self.about.start_word
                facts.append(f"The worst loss in any {place} is {self.gap_phrase(loss)}.")
            lines.append(" ".join(facts))
        before = [
            start.before if isinstance(start.before, float) else None for start in self.starts
        ]
        panels = {"before": before, "after": self.values()}
        panels["optimum"] = [start.optimal for start in self.starts]
        title = self.measure.capitalize() + ", estimated" * bool(self.means.estimated)
        change = self.heat_maps("before-after", title, "goal", panels)
        progress: list[Block] = [Text(line) for line in lines]
        if self.batches:
            progress.append(Picture("learning-curve", "Learning curve", self._draw_curve))
        if frames := self.frames:
            picked = np.unique(np.linspace(0, len(frames) - 1, FRAMES_SHOWN).round().astype(int))
            over_time = {f"batch {frames[i].batch}": frames[i].values for i in picked}
            progress += self.heat_maps("over-time", "The analysis over time", "goal", over_time)
            title, sampled = "Steps learnt from", {"sampling": self.replayed or []}
            progress += self.heat_maps("sampling", title, "steps", sampled, "count")
        checked = super().sections(whole)
        return replace(checked, result=[*checked.result, *change], progress=progress)

    def _draw_curve(self, figure: "Figure") -> None:
        axes = figure.add_subplot()
        factor, rows = 100 if self.is_probability else 1, self.batches
        batches = [row["batch"] for row in rows]
        for key, label, style in (
            ("value", "after the batch", ".-"),
            ("best", "best so far", "-"),
            ("episode_goal_rate", "exploring episodes", ":"),
        ):
            if key in rows[0] and (self.is_probability or key != "episode_goal_rate"):
                values = factor * np.array([row[key] for row in rows], float)
                axes.plot(batches, values, style, label=label)
        for level, label, style in ((self.optimal, "optimum", "--"), (self.before, "input", "-.")):
            if level is not None and np.isfinite(level):
                axes.axhline(
                    factor * level, color="grey", linestyle=style, linewidth=1, label=label
                )
        axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        axes.set(xlabel="batch", ylabel=self.measure + (" (%)" if self.is_probability else ""))
        figure.legend(loc="outside lower center", ncols=3)
