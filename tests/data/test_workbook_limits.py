"""Workbooks that would exhaust memory in the xlsx parser are refused before it runs."""

import zipfile

import openpyxl
import pytest

from salf_async.data import limits
from salf_async.errors import InputError
from tests.helpers.rows import load_source

SCHEMA = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def make_cell(reference, text):
    return f'<c r="{reference}" t="inlineStr"><is><t>{text}</t></is></c>'


def make_relationships(kind, target):
    relationship = f'<Relationship Id="r1" Type="{SCHEMA}/{kind}" Target="{target}"/>'
    return f"<Relationships>{relationship}</Relationships>"


def write_workbook(cells, shared="<sst><si><t>Shared</t></si></sst>", sheet_count=1, prolog=""):
    """Write a header and one row, followed by the XML in `cells`."""
    sheets = "".join(f'<sheet name="S{n}" sheetId="{n}" r:id="r1"/>' for n in range(sheet_count))
    rows = f"<row>{make_cell('A1', 'text')}</row><row>{make_cell('A2', 'Rain')}</row>"
    parts = {
        "_rels/.rels": make_relationships("officeDocument", "xl/workbook.xml"),
        "xl/workbook.xml": f'<workbook xmlns:r="{SCHEMA}"><sheets>{sheets}</sheets></workbook>',
        "xl/_rels/workbook.xml.rels": make_relationships("worksheet", "worksheets/a.xml"),
        "xl/sharedStrings.xml": shared,
        "xl/worksheets/a.xml": f"{prolog}<worksheet><sheetData>{rows}<row>{cells}</row>"
        "</sheetData></worksheet>",
    }
    with zipfile.ZipFile("book.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return "book.xlsx"


@pytest.mark.parametrize(
    "cells",
    [
        make_cell("XFD1048576", "x"),
        make_cell("Z1048576", "x"),
        make_cell("A4000000000", "x"),
        "<x:c xmlns:x='x' r = 'xfd1048576'><x:v>1</x:v></x:c>",
        '</row><row r="1048576">' + "<c/>" * 9000 + "<c><v>1</v></c>",
    ],
    ids=lambda cells: cells[:20],
)
def test_distant_cell_is_refused(cells):
    with pytest.raises(InputError, match=r"sheet 'S0'.*row [\d,]+ and column"):
        load_source(write_workbook(cells))


def test_distant_cell_with_only_a_style_is_ignored():
    dataset = load_source(write_workbook('<c t="s"><v>0</v></c><c r="XFD1048576" s="0"/>'))
    assert [item.text for item in dataset.items] == ["Rain", "Shared"]


@pytest.mark.parametrize(
    "options",
    [
        {"cells": make_cell("A3", "x" * 1001)},
        {"cells": make_cell("A3", "x" * 600) + make_cell("B3", "x" * 600)},
        {"cells": "", "shared": f"<sst><si><t>{'x' * 1001}</t></si></sst>"},
    ],
)
def test_row_limit_applies_to_cells(monkeypatch, options):
    monkeypatch.setattr(limits, "MAX_ROW_CHARACTERS", 1000)
    with pytest.raises(InputError, match="over the limit of 1,000 characters"):
        load_source(write_workbook(**options))


@pytest.mark.parametrize(
    "options",
    [
        {"cells": make_cell("A3", "x" * 2_000_000)},
        {"cells": '<c t="s"><v>0</v></c></row><row>' * 200},
        {"cells": '<c t="s"><v>0</v></c>', "sheet_count": 200},
    ],
    ids=["compressed", "shared string", "repeated sheet"],
)
def test_expansion_is_bounded_by_the_file_size(monkeypatch, options):
    monkeypatch.setattr(limits, "WORKBOOK_BYTE_ALLOWANCE", 1_000_000)
    shared = f"<sst><si><t>{'x' * 10_000}</t></si></sst>"
    with pytest.raises(InputError, match="over the limit of 1,000,000"):
        load_source(write_workbook(shared=shared, **options))


@pytest.mark.parametrize(
    "options",
    [
        {"cells": f'<c s="{"0" * 3_000_000}"/>'},
        {"cells": '<c t="s"><v>7</v></c>'},
        {"cells": "", "prolog": '<!DOCTYPE a [<!ENTITY a "aa">]>'},
        {"cells": "<a>" * 1000 + "</a>" * 1000},
        {"cells": "<c <"},
        {"cells": make_cell("3A", "x")},
    ],
)
def test_malformed_workbook_is_refused(options):
    with pytest.raises(InputError, match=r"book\.xlsx"):
        load_source(write_workbook(**options))


@pytest.mark.parametrize("value", [-1e300, 1e300])
def test_duration_out_of_range_is_refused(value):
    book = openpyxl.Workbook()
    book.active.append(["text", "duration"])
    book.active.append(["Rain", value])
    book.active["B2"].number_format = "[h]:mm:ss"
    book.save("book.xlsx")
    with pytest.raises(InputError, match="out of range"):
        load_source("book.xlsx")
