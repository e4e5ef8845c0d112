"""The templates of the two pages and of a notebook's output, which escape all that they show."""

from functools import cache

import jinja2
from markupsafe import Markup, escape

from debias_cli.report import text

LONGEST_NAME = 300


def rendered(template: str, **context: object) -> str:
    return _environment().get_template(template).render(**context)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("debias_cli.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": text.percent,
        "whole_percent": text.whole_percent,
        "count": "{:,}".format,
        "uri": Markup,
        "whole": lambda value: escape(text.visible(value)),
    }
    return environment


def _shown(value: object) -> object:
    if isinstance(value, Markup):
        return value
    shown = text.visible(value)
    return shown if len(shown) <= LONGEST_NAME else f"{shown[:LONGEST_NAME]}…"
