"""The Jinja templates of the HTML pages and the charts. Every inserted value is escaped."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from salf_async.items import sanitize_for_terminal

get_template = Environment(
    loader=FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=lambda value: sanitize_for_terminal(value) if type(value) is str else value,
    trim_blocks=True,
    lstrip_blocks=True,
    optimized=False,  # a template is rendered too few times to repay the optimiser's cost
).get_template
