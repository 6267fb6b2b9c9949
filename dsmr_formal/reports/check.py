"""The result of `check` on a map or a model."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import msgspec
import numpy as np
from msgspec import UNSET, UnsetType, field

from dsmr_formal.policies.policy import FirstEnabled
from dsmr_formal.reports.blocks import (
    BOUND_NAMES,
    Block,
    Number,
    Picture,
    Sections,
    Table,
    Text,
    interval,
    percent,
)
from dsmr_formal.reports.explanation import cause_blocks
from dsmr_formal.reports.finite import FiniteResult
from dsmr_formal.reports.finite_records import (
    Causes,
    ChainSize,
    Masked,
    Maybe,
    PolicyOrigin,
    Quantity,
    Statistics,
    Values,
)
from dsmr_formal.reports.result import plain

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

WORST_LISTED = 5


class CheckResult(FiniteResult, frozen=True, kw_only=True, tag="check"):
    """`means` are over all `starts`. `goal`, `crash`, `value`, `optimal` and `gap` are theirs."""

    origin: PolicyOrigin = field(name="policy")
    runs_per_start: int
    statistics: Statistics | None
    chain: ChainSize
    means: Values = field(name="summary")
    regions: dict[str, Values]
    starts: list[Values]
    properties: "list[CheckResult] | None" = None
    masked: Masked | None = None
    no_interval: str | None = None
    no_optimum: str | None = None
    explanation: Causes | UnsetType | None = UNSET
    """It is worked out only once the result is stored or put on a page."""

    @property
    def value(self) -> Quantity:
        """The property's value. On a map that is `goal`."""
        return self.means.main

    @property
    def goal(self) -> Quantity:
        return self._quantity("goal")

    @property
    def crash(self) -> Quantity:
        return self._quantity("crash")

    @property
    def optimal(self) -> Number:
        return self.means.optimal

    @property
    def gap(self) -> Number:
        return self.means.gap

    @property
    def value_error(self) -> float:
        return self.chain.error or 0

    def values(self, key: str | None = None) -> list[Number]:
        """For each start, the exact value where there is one, else the estimate."""
        return [(start.quantities[key] if key else start.main).best_known for start in self.starts]

    def worst(self, count: int = WORST_LISTED) -> "pandas.DataFrame":
        """The rows of the starts with the worst values."""
        return self.table().iloc[self._worst_first()[:count]]

    def finding(self) -> str:
        about = "about " if self.value.exact is None else ""
        value = self.value_text(self.value.best_known)
        whose = "" if self.origin.source == FirstEnabled.info.source else f"{self.actor}'s "
        text = f"On {self.about.name}, the {whose}{self.measure} is {about}{value}"
        if self.value.best_known is None:
            text = f"On {self.about.name}, runs are too long to estimate the {self.measure}"
        if self.means.crash:
            text += f" and it crashes in {about}{percent(self.crash.best_known)}"
        if not self.optimum or not whose:
            return text + "."
        gap = "" if self.gap is None else f", a gap of {about}{self.gap_phrase(self.gap)}"
        return f"{text}. The optimum is {self.optimal_text(self.optimal)}{gap}.{self._doubt()}"

    def _doubt(self) -> str:
        """For an estimate that has no interval, and beats the bounds on the optimum."""
        estimate, optimum = self.value.best_known, self.optimum
        if self.value.exact is not None or self.value.low is not None:
            return ""
        best = (optimum.high if self.objective.maximize else optimum.low) if optimum else None
        if best is None or estimate is None or self.objective.sign * (estimate - best) <= 0:
            return ""
        return (
            " No policy beats that: the estimate is too good, by chance or for lack of rare runs."
        )

    def sections(self, whole: bool) -> Sections:
        values, optimal = self.values(), [start.optimal for start in self.starts]
        title = self.measure.removeprefix("mean ").capitalize()
        label = self.about.quantities[0]
        where = self.heat_maps(
            "goal", title, label, {label: values}, in_terminal=True, beside=optimal
        )
        if whole:
            where += self.heat_maps(
                "optimum", "Optimum", label, {"optimum": optimal}, beside=values
            )
            where += self._more_pictures()
        return Sections(
            verdict=self.verdict_blocks(),
            result=self.properties_table() or [self._summary_table()],
            where=where + self.cell_blocks() + self._worst_table(),
            why=cause_blocks(self, self._causes) if whole and self._causes else [],
            method=self.provenance(self.origin.source) + self._guarantee(),
        )

    def completed(self) -> Self:
        if "explain" not in self.attached:
            return self
        attached = {key: x for key, x in self.attached.items() if key != "explain"}
        return msgspec.structs.replace(self, explanation=self._causes).attach(**attached)

    def __reduce__(self) -> tuple[Any, ...]:
        if "explain" in self.attached:  # It holds the world and the user's policy.
            self.attach(explain=partial(msgspec.to_builtins, self._causes))
        return super().__reduce__()

    @cached_property
    def _causes(self) -> Causes | None:
        if explain := self.attached.get("explain"):
            causes: Causes | None = msgspec.convert(plain(explain()), Causes | None)
            return causes
        return self.explanation or None

    def _quantity(self, name: str) -> Quantity:
        if name not in self.means.quantities:
            raise AttributeError(f"A check of {self.about.name} has a value, and no {name}.")
        return self.means.quantities[name]

    def headline(self) -> dict[str, str]:
        facts = self._facts(self.means)
        return {k: x for k, x in facts.items() if k.startswith(("value", "optimum", "gap"))}

    def _more_pictures(self) -> list[Block]:
        gaps = [start.gap for start in self.starts]
        crashes = self.values("crash") if self.means.crash else []
        label = "optimum - achieved"
        blocks = self.heat_maps(
            "gap", "Gap to the optimum", label, {"gap": gaps}, "loss", beside=crashes
        )
        blocks += self.heat_maps(
            "crash", "Crash probability", "crash", {"crash": crashes}, "loss", beside=gaps
        )
        title, label = "Length of successful runs", "steps"
        if self.optimum:
            title, label = f"{title} over the shortest path", "times the shortest path"
        lengths = [(x.length_ratio if self.optimum else x.mean_length) or None for x in self.starts]
        blocks += self.heat_maps("speed", title, label, {"speed": lengths}, "ratio")
        if len(self.starts) > 1:
            title = f"{self.about.start_word.capitalize()}s by {self.measure.removeprefix('mean ')}"
            blocks.append(Picture("histogram", title, self._draw_histogram, (5.0, 3.0)))
        return blocks

    def _worst_first(self) -> list[int]:
        merits = self.objective.sign * np.array(self.values(), float)
        return list(np.argsort(merits, kind="stable").tolist())

    def _guarantee(self) -> list[Block]:
        lines, place = [], self.about.start_word
        if statistics := self.statistics:
            scope = "all at once" if statistics.simultaneous else f"per {place}"
            lines.append(
                f"Estimates: {self.runs_per_start:,} runs from each {place}, "
                f"{BOUND_NAMES[statistics.bound]} intervals, confidence "
                f"{100 * statistics.confidence:.10g}% {scope}."
            )
            if not statistics.range:
                lines[-1] = f"Estimates: {self.runs_per_start:,} runs from each {place}."
            if statistics.undecided:
                lines.append(
                    f"Runs too long to finish: {statistics.undecided:,}. They are undecided, and "
                    "widen the intervals."
                )
        lines += filter(None, (self.no_interval, self.no_optimum))
        chain = "The policy reaches too many states for exact values, so these are estimates only"
        if self.chain.states is not None:
            chain = f"Chain: {self.chain.states:,} states"
        if self.value_error:
            chain += f", exact to {self.value_error:.0e}"
        if statistics:
            chain += f", mean run length {statistics.mean_run_length:.1f}"
        if self.masked:
            chain += (
                f". The preferred action is not enabled, and so masked, in {self.masked.states:,} "
                f"of them: {self.masked.per_run:.3g} times a run"
            )
        return [Text(line) for line in [*lines, chain + "."]]

    def _interval(self, part: Quantity) -> str | None:
        if part.low is None or part.high is None:
            return None if part.estimate is None else f"about {part.estimate:.6g}"
        if not self.is_probability:
            return f"{part.estimate:.6g} [{part.low:.6g}, {part.high:.6g}]"
        return f"{percent(part.estimate)} {interval(part.low, part.high)}"

    def _facts(self, part: Values) -> dict[str, str]:
        """The lines of the summary table for one group of starts, or for one start."""

        def text(value: Maybe, form: Callable[[float], str]) -> str | None:
            return form(value) if isinstance(value, float) else None

        facts: dict[str, str | None] = {}
        for key, quantity in part.quantities.items():
            facts[f"{key}, estimate"] = self._interval(quantity)
            facts[f"{key}, exact"] = text(quantity.exact, self.value_text)
        facts["stall"] = text(part.stall, percent)
        if self.objective.horizon is not None:
            facts["timeout"] = text(part.timeout, percent)
        facts["optimum"] = text(part.optimal, self.optimal_text)
        name = "gap" + ", estimate" * (part.main.exact is None) + " (points)" * self.is_probability
        facts[name] = text(part.gap, self.gap_text)
        if len(self.starts) > 1:
            facts["variance"] = text(part.variance, "{:.2e}".format)
        facts["mean return"] = text(part.mean_return, "{:.1f}".format)
        facts["steps to goal"] = text(part.mean_length, "{:.1f}".format)
        facts["over shortest"] = text(part.length_ratio, "{:.2f}x".format)
        return {name: fact for name, fact in facts.items() if fact is not None}

    def _summary_table(self) -> Table:
        groups = {name: self._facts(x) for name, x in self.groups(self.means, self.regions).items()}
        names = next(iter(groups.values()))
        rows = [[name, *(facts.get(name, "-") for facts in groups.values())] for name in names]
        return Table("", ["", *groups], rows)

    def _worst_table(self) -> list[Block]:
        if len(self.starts) == 1:
            return []
        worst = [self.starts[index] for index in self._worst_first()[:WORST_LISTED]]
        facts, place = [self._facts(start) for start in worst], self.about.start_word
        wanted = (self.about.quantities[0], "crash, exact", "stall", "timeout", "optimum", "gap")
        names = [name for name in facts[0] if name.startswith(wanted)]
        rows = [
            [self.about.state_text(start.place), *(known.get(name, "-") for name in names)]
            for start, known in zip(worst, facts, strict=True)
        ]
        header = [place, *(name.removesuffix(", exact") for name in names)]
        return [Table(f"Worst {place}s", header, rows)]

    def _draw_histogram(self, figure: "Figure") -> None:
        axes = figure.add_subplot()
        series = {"policy": self.values(), "optimum": [start.optimal for start in self.starts]}
        factor = 100 if self.is_probability else 1
        arrays = {name: factor * np.array(values, float) for name, values in series.items()}
        finite = {name: values[np.isfinite(values)] for name, values in arrays.items()}
        edges = np.histogram_bin_edges(np.concatenate(list(finite.values())).round(6), 30)
        for name, values in finite.items():
            if len(values):
                filled = name == "policy"
                counts = np.histogram(values.round(6), edges)[0]
                axes.stairs(counts, edges, fill=filled, label=name, linewidth=0 if filled else 1.5)
        unit = " (%)" if self.is_probability else ""
        axes.set(
            xlabel=self.measure.removeprefix("mean ") + unit, ylabel=f"{self.about.start_word}s"
        )
        if any(len(values) for values in finite.values()):
            axes.legend()
