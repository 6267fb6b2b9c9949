"""The result of `experiment`: the thesis's tables, with the spread over seeds."""

import statistics
from collections.abc import Callable
from typing import ClassVar

from msgspec import field

from dsmr_formal.reports.blocks import Block, Sections, Table, Text, number, percent
from dsmr_formal.reports.result import Record, Result, Row

FIRST_POLICY = "(trained)"


class Counts(Record, frozen=True):
    finished: int
    failed: int


class ExperimentResult(Result, frozen=True, kw_only=True, tag="experiment"):
    file: str
    counts: Counts = field(name="summary")
    runs: list[Row]

    table_file: ClassVar[str] = "runs.csv"

    @property
    def failures(self) -> list[Row]:
        return [run for run in self.runs if run["error"]]

    def finding(self) -> str:
        ending = f", and {self.counts.failed} failed." if self.counts.failed else "."
        share = f"{self.counts.finished} of the {len(self.runs)} runs"
        return f"{share} of {self.file} are finished{ending}"

    def rows(self) -> list[Row]:
        return [dict(run) for run in self.runs]

    def sections(self, whole: bool) -> Sections:
        finished = [run for run in self.runs if not run["error"]]
        blocks: list[Block] = [Text("Each figure is a mean over seeds +- its standard deviation.")]
        for subject in dict.fromkeys(run["subject"] for run in finished):
            blocks.append(_table(subject, [run for run in finished if run["subject"] == subject]))
        return Sections(
            blocks, [Text(f"Failed: {x['folder']}: {x['error']}") for x in self.failures]
        )


def _table(subject: str, runs: list[Row]) -> Table:
    measure = runs[0]["measure"]
    share: Callable[[float], str] = number if measure == "reward" else lambda v: percent(v)[:-1]
    columns = {"value": (measure if measure == "reward" else f"{measure} (%)", share)}
    if runs[0].get("region") is not None:
        columns["variance"] = ("variance (1e-4)", lambda v: f"{1e4 * v:.2f}")
        columns["region"] = ("region (%)", share)
    columns["seconds"] = ("seconds", "{:.0f}".format)

    def spread(values: list[float | None], form: Callable[[float], str]) -> str:
        known = [value for value in values if value is not None]
        if len(known) < 2 or not all(abs(value) < float("inf") for value in known):
            return form(sum(known) / len(known)) if known else "-"
        return f"{form(statistics.mean(known))} +- {form(statistics.stdev(known))}"

    rows = []
    if "optimal_value" in runs[0]:
        best = [spread([runs[0].get(f"optimal_{key}")], form) for key, (_, form) in columns.items()]
        rows.append(["(optimum)", "", *best])
    for strategy in dict.fromkeys(run["strategy"] for run in runs):
        group = [run for run in runs if run["strategy"] == strategy]
        cells = [spread([run[key] for run in group], form) for key, (_, form) in columns.items()]
        name = (strategy or FIRST_POLICY) + ", estimated" * any(x.get("estimated") for x in group)
        rows.append([name, str(len(group)), *cells])
    return Table(subject, ["agent", "seeds", *(name for name, _ in columns.values())], rows)
