"""Render the output of `salf explain`, in the terminal and as an HTML page."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from rich.text import Text

from salf_async.evaluation.explanation_schema import FragilityOutput, ItemExplanation, WordEffect
from salf_async.items import sanitize_for_terminal
from salf_async.report.render.console import create_console, print_table, truncate_text
from salf_async.report.render.table_model import NumberCell, Row, build_table
from salf_async.report.render.terminal import print_report
from salf_async.report.schema.names import ClassName
from salf_async.report.schema.report import Report
from salf_async.storage.atomic_files import write_atomically

EXPLANATION_FILE = "explanation.html"
# Colour-blind readers can distinguish these too.
_CLASS_COLOURS: dict[ClassName, tuple[int, int, int]] = {
    "fake": (214, 96, 60),
    "real": (67, 147, 195),
}
_MIN_HIGHLIGHTED_STRENGTH = 0.05
_MAX_FRAGILE_ROWS = 8
_REMOVED_WORDS_WIDTH = 38


@dataclass(frozen=True)
class _Segment:
    """A substring of the explained text, or an entry of the legend."""

    text: str
    favoured_class: ClassName | None = None  # None if the segment is not highlighted
    strength: float = 0  # the word's absolute effect, as a share of the largest
    word: WordEffect | None = None

    @property
    def colour(self) -> str:
        """The class's colour, paler for a weaker word. Black text is legible on every tint."""
        rgb = _CLASS_COLOURS[self.favoured_class] if self.favoured_class else (255, 255, 255)
        opacity = 0.15 + 0.85 * self.strength
        red, green, blue = (round(255 - (255 - channel) * opacity) for channel in rgb)
        return f"#{red:02x}{green:02x}{blue:02x}"


def _iter_segments(explanation: ItemExplanation) -> Iterator[_Segment]:
    measured = [
        (word, effect) for word in explanation["words"] if (effect := word["effect"]) is not None
    ]
    max_effect = max((abs(effect) for _, effect in measured), default=0) or 1
    occurrences = [(span, word, effect) for word, effect in measured for span in word["spans"]]
    text, offset = explanation["text"], 0
    for (start, end), word, effect in sorted(occurrences, key=lambda occurrence: occurrence[0]):
        strength = abs(effect) / max_effect
        favoured_class: ClassName | None = None
        if strength >= _MIN_HIGHLIGHTED_STRENGTH:
            favoured_class = "fake" if effect > 0 else "real"
        yield _Segment(sanitize_for_terminal(text[offset:start]))
        yield _Segment(sanitize_for_terminal(text[start:end]), favoured_class, strength, word)
        offset = end
    yield _Segment(sanitize_for_terminal(text[offset:]))


def _build_legend(explanation: ItemExplanation) -> list[_Segment]:
    def format_suffix(class_name: ClassName) -> str:
        if not explanation["label"]:
            return ""
        return " (helps)" if class_name == explanation["label"] else " (misleads)"

    return [
        _Segment(f" towards {class_name}{format_suffix(class_name)} ", class_name, 0.7)
        for class_name in _CLASS_COLOURS
    ]


def write_explanation_page(explanation: ItemExplanation, run_directory: Path) -> None:
    """Write `explanation` to `explanation.html` in `run_directory`."""
    from salf_async.report.render.templates import get_template

    page = get_template("explanation.html").render(
        explanation,
        feature_weights=explanation.get("votes"),
        certified_radius=explanation.get("holds_to"),
        segments=_iter_segments(explanation),
        legend=_build_legend(explanation),
        run_id=run_directory.name,
    )
    with write_atomically(run_directory / EXPLANATION_FILE) as temporary_path:
        temporary_path.write_text(page, "utf-8")


def print_explanation(
    explanation: ItemExplanation,
    report: Report,
    run_directory: Path,
    *,
    printed_messages: Collection[str] = (),
) -> None:
    """Print the item with each word coloured by its effect, then `report` (see `print_report`)."""
    console = create_console()

    def get_style(segment: _Segment) -> str:
        if not segment.favoured_class:
            return ""
        if console.color_system in ("256", "truecolor"):
            return f"#000000 on {segment.colour}"
        # A 16-colour terminal would show every pale tint as grey.
        colour = "red" if segment.favoured_class == "fake" else "cyan"
        return f"black on bright_{colour}" if segment.strength > 0.4 else colour

    def print_segments(segments: Iterable[_Segment]) -> None:
        text = Text.assemble(*((segment.text, get_style(segment)) for segment in segments))
        console.print(text, end="\n\n")

    print_segments(_iter_segments(explanation))
    if console.color_system and not console.no_color:
        print_segments(_build_legend(explanation))
    footer = f"Explanation: {run_directory / EXPLANATION_FILE}"
    print_report(report, run_directory, printed_messages=printed_messages, footer=footer)


def print_fragility(
    fragility: FragilityOutput,
    report: Report,
    run_directory: Path,
    *,
    printed_messages: Collection[str] = (),
) -> None:
    """Print the most fragile predictions of `fragility`, then `report` (see `print_report`)."""
    rows: list[Row] = [
        {
            "Item": row["id"],
            "Verdict": str(row["verdict"]),
            "P(fake)": NumberCell(row["p_fake"]),
            "Without": NumberCell(row["p_fake_without"]),
            "Words removed": truncate_text(row["words"], _REMOVED_WORDS_WIDTH),
        }
        for row in fragility["flagged"][:_MAX_FRAGILE_ROWS]
    ]
    for table in build_table("flagged", "The verdicts that swing most", rows):
        print_table(table)
    footer = f"Every item: {fragility['file']}"
    print_report(report, run_directory, printed_messages=printed_messages, footer=footer)
