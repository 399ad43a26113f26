"""The command line of `salf show`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument

from salf_async.cli.common import add_flags, print_json, resolve_run_directory
from salf_async.cli.flags import SETTINGS_FLAGS, JsonOption, RunArgument

if TYPE_CHECKING:
    from salf_async.commands.options import RunOptions


@add_flags(*SETTINGS_FLAGS)
def run_command(
    run: RunArgument,
    item: Annotated[
        str | None,
        Argument(metavar="[ITEM]", help="An item's id. Without one, list the items that flipped."),
    ] = None,
    as_json: JsonOption = False,
    *,
    options: "RunOptions",
) -> None:
    """Show an item's verdicts, what each rewrite changed, and any debates."""
    from salf_async.report.loading.corrupt_lines import CorruptLineCollector
    from salf_async.report.loading.item_records import (
        ItemRecordIndex,
        find_item_records,
        iter_flipped_items,
    )
    from salf_async.report.loading.listing import get_run_argument
    from salf_async.report.render.console import print_to_stderr
    from salf_async.report.render.export_rows import iter_export_rows
    from salf_async.report.render.item_view import print_item
    from salf_async.report.render.lists import print_items

    directory, corrupt_lines = resolve_run_directory(run, options).resolve(), CorruptLineCollector()
    try:
        if item is None:
            index = ItemRecordIndex(directory, corrupt_lines)
            items = iter_flipped_items(index.iter_records(main_set_first=True))
            print_json([*items]) if as_json else print_items(items, get_run_argument(directory))
            return
        records, run_id = find_item_records(directory, item, corrupt_lines), directory.name
        if as_json:
            print_json([row for record in records for row in iter_export_rows(record, run_id)])
        else:
            print_item(records, run_id)
    finally:
        print_to_stderr(corrupt_lines.format_warnings())
