"""Print the dataset profile of `salf data`."""

from collections.abc import Mapping

from salf_async.data.profile_schema import DatasetProfile, LabelCounts
from salf_async.report.render.console import print_paragraph, print_table
from salf_async.report.render.table_model import (
    NumberCell,
    ReportTable,
    Row,
    build_table,
    create_count_cell,
)

_MAX_DOMAIN_ROWS = 12


def print_profile(profile: DatasetProfile) -> None:
    """Print the columns, counts, leaks and duplicates of `profile`."""
    print_paragraph(profile["name"], "bold")
    if columns := profile["columns"]:
        roles = "; ".join(f"{role}: {', '.join(names)}" for role, names in columns.items())
        print_paragraph(f"Columns read: {roles}.")
    for note in profile["notes"]:
        print_paragraph(note)
    print()
    for table in _build_count_tables(profile) + _build_leak_tables(profile):
        print_table(table)
    for line in _list_findings(profile):
        print_paragraph(line)


def _build_count_tables(profile: DatasetProfile) -> list[ReportTable]:
    def build_rows(key_column: str, counts_by_name: Mapping[str, LabelCounts]) -> list[Row]:
        rows = []
        for name, counts in counts_by_name.items():
            row: Row = {
                key_column: name,
                "items": create_count_cell(counts["items"]),
                "fake": create_count_cell(counts["fake"]),
                "real": create_count_cell(counts["real"]),
            }
            if profile["unlabelled"]:
                row["unlabelled"] = create_count_cell(counts["unlabelled"])
            rows.append(row)
        return rows

    splits = {
        f"{name} (made)" if name in profile["made_splits"] else name: counts
        for name, counts in profile["splits"].items()
    }
    domain_rows = build_rows("domain", profile["domains"])
    domain_title = "Domains" if len(domain_rows) <= _MAX_DOMAIN_ROWS else "The largest domains"
    return [
        *build_table("splits", "Items", build_rows("split", {**splits, "all": profile})),
        *build_table("domains", domain_title, domain_rows[:_MAX_DOMAIN_ROWS]),
    ]


def _build_leak_tables(profile: DatasetProfile) -> list[ReportTable]:
    split_rows: list[Row] = [
        {
            "items of": f"{leak['split']} that are in {leak['source']}",
            "copies": create_count_cell(leak["exact"]),
            "near copies": create_count_cell(leak["near"]),
            "such as": " = ".join(leak["examples"][0]) if leak["examples"] else "",
        }
        for leak in profile["leaks"]
        if leak["exact"] or leak["near"]
    ]
    word_rows: list[Row] = [
        {
            "word": word["word"],
            "in fake items": NumberCell(word["share_fake"], "share"),
            "in real items": NumberCell(word["share_real"], "share"),
        }
        for word in profile["giveaways"]
    ]
    return [
        *build_table(
            "leaks",
            "Leaks between splits",
            split_rows,
            "Figures leave out copies of training items, and are also given without near copies.",
        ),
        *build_table(
            "words",
            "Words that give the label away",
            word_rows,
            "A detector may learn these in place of the news. `salf stress` shows whether it has.",
        ),
    ]


def _list_findings(profile: DatasetProfile) -> list[str]:
    lines = []
    if profile["leaks"] and not any(leak["exact"] or leak["near"] for leak in profile["leaks"]):
        lines.append("No item has a copy or near copy in another split.")
    if profile["fake"] and profile["real"] and not profile["giveaways"]:
        lines.append("No single word gives the label away.")
    if lengths := profile["median_characters"]:
        medians = ", ".join(f"{length:,} {label}" for label, length in lengths.items())
        lines.append(f"Median length in characters: {medians}.")
    if profile["synthetic"]:
        lines.append(f"Synthetic items: {profile['synthetic']:,}.")
    lines.append(f"Items that repeat an earlier text: {profile['duplicates']:,}.")
    if id_pairs := profile["conflicting_examples"]:
        conflict_count, example = profile["conflicting_labels"], " and ".join(id_pairs[0])
        lines.append(f"Texts labelled both fake and real: {conflict_count:,}, such as {example}.")
    return [*lines, f"Fingerprint: {profile['fingerprint']}"]
