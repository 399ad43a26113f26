"""Build the tables of a report, with one module for each topic.

Each builder returns a list, which is empty if the report has no data for the table.
"""
