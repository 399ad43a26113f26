"""The types of `report.json` and of the JSON that commands print.

These `TypedDict`s are the only description of that JSON. mypy checks producers and consumers
against them, `--require` validates keys against them, and `reference.py` generates
`docs/reference/report-json.md` from their docstrings. A released key is never renamed.

The modules import no numerical library, so that `salf cost` and `salf runs` start quickly.
"""
