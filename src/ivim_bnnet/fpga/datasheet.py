"""The data sheet of one generated design."""

from importlib import resources
from typing import Any

import jinja2

from ivim_bnnet.fpga import formats, model
from ivim_bnnet.fpga.synthesis import VU13P
from ivim_bnnet.networks.published.network import LARGEST_INPUT


def datasheet(record: dict[str, Any]) -> str:
    """Markdown, from what fpga.json holds."""
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    environment.filters["as"] = format
    template = resources.files(__package__).joinpath("datasheet.md.j2").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        record, formats=formats, model=model, available=VU13P, largest_input=LARGEST_INPUT
    )
