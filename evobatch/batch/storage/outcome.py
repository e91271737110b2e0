"""The outcome of a run, and the lines that report it in the terminal."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from evobatch.batch.storage.output_directory import REPORT_FILENAME

MAX_TERMINAL_LINES = 12


@dataclass(frozen=True)
class PointMessage:
    """A finding, warning or failure, and the grid point that it is about."""

    point_label: str  # such as "dimensions=2 seed=1"; empty without a grid
    text: str

    @classmethod
    def from_stored_line(cls, line: str) -> PointMessage:
        """Return the message that `format_line` wrote as `line`, the form that `results.nc` stores.

        `line` is "[key=value ...] text", or only the text in a run without a grid."""
        match = re.match(r"\[(\w+=.*?)\] (?!\w+=)", line)
        return cls(match[1], line[match.end() :]) if match else cls("", line)

    def format_line(self) -> str:
        """Return the text, after the point's label in brackets if there is one."""
        return f"[{self.point_label}] {self.text}" if self.point_label else self.text


@dataclass(frozen=True)
class RunOutcome:
    """The output directory of a run, and its messages for the user."""

    output_directory: Path
    findings: list[str]
    point_warnings: list[PointMessage]
    failures: list[str]  # tasks without a result, each with its reason
    remarks: list[str] = field(default_factory=list)  # about this invocation; they are not stored
    report_error: str = ""  # why the report could not be written

    @property
    def warnings(self) -> list[str]:
        """One line for each warning of each grid point, as `results.nc` stores them."""
        return [warning.format_line() for warning in self.point_warnings]

    def format_lines(self, table: Sequence[str] = ()) -> list[str]:
        """Return the lines to show in the terminal.

        `table` has the lines of a grid's summary table, which replaces the findings if they are too many.
        """
        lines = list(self.remarks)
        if not table or len(self.findings) <= MAX_TERMINAL_LINES:
            lines += _truncate_lines(self.findings) + list(table)
        else:
            lines += [
                *table,
                f"Each point's findings are in {REPORT_FILENAME}, and its numbers in summary.csv.",
            ]
        lines += _truncate_lines([f"Warning: {line}" for line in group_messages(self.point_warnings)])
        if self.failures:
            lines.append(f"The run is incomplete: {len(self.failures):,} of its tasks gave no result.")
            lines += _truncate_lines([f"  {line}" for line in self.failures])
        return [*lines, f"Results: {self.output_directory}"]


def group_messages(messages: Sequence[PointMessage]) -> list[str]:
    """Return one line for each distinct text in `messages`, with a count if several grid points share it."""
    groups: dict[str, list[PointMessage]] = {}
    for message in messages:
        groups.setdefault(message.text, []).append(message)
    return [
        group[0].format_line() if len(set(group)) == 1 else f"[{len(group):,} points] {text}"
        for text, group in groups.items()
    ]


def _truncate_lines(lines: list[str]) -> list[str]:
    """Return `lines`, with two or more beyond `MAX_TERMINAL_LINES` replaced by a line that counts them."""
    excess_count = len(lines) - MAX_TERMINAL_LINES
    return (
        lines
        if excess_count <= 1
        else [*lines[:MAX_TERMINAL_LINES], f"... and {excess_count:,} more lines in {REPORT_FILENAME}"]
    )
