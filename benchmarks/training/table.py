"""Alternates contenders, and prints what they did as rows of a Markdown table."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median

Turn = Callable[[], list[float]]


@dataclass(frozen=True)
class Figures:
    """One contender's measurements, by round."""

    rounds: Sequence[Sequence[float]]

    @property
    def median(self) -> float:
        return median(x for figures in self.rounds for x in figures)

    def rates(self, work: float) -> "Figures":
        """From seconds to work per second."""
        return Figures([[work / seconds for seconds in figures] for figures in self.rounds])


def alternate(rounds: int, *turns: Turn) -> list[Figures]:
    """Takes the turns one after another, so that a drifting machine treats all alike."""
    results = [[turn() for turn in turns] for _ in range(rounds)]
    return [Figures(figures) for figures in zip(*results, strict=True)]


@dataclass(frozen=True)
class Row:
    measure: str
    plait: Figures
    against: str
    other: Figures
    unit: str
    target: float | None = None
    lower_is_better: bool = False

    @property
    def ratios(self) -> list[float]:
        """One for each round, whose two turns saw about the same machine."""
        pairs = zip(self.plait.rounds, self.other.rounds, strict=True)
        return [median(ours) / median(theirs) for ours, theirs in pairs]

    @property
    def ratio(self) -> float:
        return median(self.ratios)

    def cells(self) -> Iterator[str]:
        yield self.measure
        yield self.against
        for figures in (self.plait, self.other):
            digits = 0 if figures.median >= 100 else 2
            yield f"{figures.median:,.{digits}f} {self.unit}"
        ratios = self.ratios
        spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(ratios) > 1 else ""
        yield f"{self.ratio:.2f}{spread}"
        if self.target is None:
            yield ""
        else:
            met = self.ratio <= self.target if self.lower_is_better else self.ratio >= self.target
            bound = "≤" if self.lower_is_better else "≥"
            yield f"{bound} {self.target:.2f}, {'met' if met else '**missed**'}"


def print_cells(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(*more: str) -> None:
    print_cells("Measure", "Against", "Plait", "Other", "Ratio (range of rounds)", "Target", *more)
    print("|---|---|--:|--:|---|---|" + "--:|" * len(more), flush=True)


def print_row(row: Row, *more: str) -> None:
    print_cells(*row.cells(), *more)
