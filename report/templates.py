"""Fills the templates that lie beside this file."""

from importlib.resources import files
from typing import Any

from jinja2 import Environment, FunctionLoader, StrictUndefined, select_autoescape

CITATION = (
    "Elena Sierra, Lauren E. Gillespie, Salim Soltani, Moises Exposito-Alonso and Teja Kattenborn. "
    "DivShift: Exploring Domain-Specific Distribution Shifts in Large-Scale, Volunteer-Collected Biodiversity "
    "Datasets. AAAI 39(27), 2025. doi:10.1609/aaai.v39i27.35060"
)


def credit(manifest: dict[str, Any]) -> str:
    """Say whom to credit. Only a dump is known to be iNaturalist's alone."""
    return "iNaturalist's volunteers" if manifest["input_rows"].get("observers") else "those whom their source credits"


def render(template: str, **values: Any) -> str:
    environment = Environment(
        loader=FunctionLoader(lambda name: files("divshift.report").joinpath(name).read_text("utf-8")),
        autoescape=select_autoescape(["html.j2"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["count"] = "{:,}".format
    return environment.get_template(template).render(values)
