"""Fill a template. Everything that is put into it is escaped."""

import functools
import os
from pathlib import Path
from typing import Any

import jinja2

from ivim_bnnet.analysis.verdict import VERDICTS
from ivim_bnnet.formatting import count, number, percent


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(count=count, number=number, percent=percent, grouped="{:,}".format)
    environment.filters["tick"] = lambda value: f"{value:.6g}".replace("-", "−")
    environment.globals["VERDICTS"] = VERDICTS
    return environment


def render(path: str | os.PathLike[str], template: str, **values: Any) -> None:
    """Write the page. A file name that is no valid Unicode gets question marks."""
    page = _environment().get_template(template).render(**values)
    Path(path).write_text(page, encoding="utf-8", errors="replace")
