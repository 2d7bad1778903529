"""The command that says how biased a set of records is."""

import os
from typing import Annotated

from typer import Argument, Option

from divshift import commands
from divshift.cli.options import Overrides, ReleaseOption
from divshift.cli.results import show_findings
from divshift.errors import InputError, printable

Records = Annotated[
    str | None, Argument(help="An export, a dump or a config. Or else the store's release.", metavar="[FILE]")
]
Layers = Annotated[
    list[str] | None, Option("--layer", help="A raster, polygons, lines or points. Repeatable.", metavar="NAME=PATH")
]
AnyStore = Annotated[
    str | None, Option("--store", help="By default FILE-audit, or with no file DIVSHIFT_STORE.", metavar="STORE")
]


def audit(
    file: Records = None,
    boundary: Annotated[
        str | None, Option(help="The study area. By default, where the records are.", metavar="POLYGONS")
    ] = None,
    layers: Layers = None,
    store: AnyStore = None,
    release: ReleaseOption = None,
    overrides: Overrides = None,
) -> None:
    """Say how biased a set of records is, and where to look next."""
    # A file's release must not land in a store that was never named.
    store = store or (None if file else os.environ.get("DIVSHIFT_STORE"))
    audited = commands.audit(file, store, boundary, _by_name(layers or []), release, overrides or ())
    show_findings(audited.findings)
    print()
    if audited.config:
        print(printable(f"The config is {audited.config}"))
    print(printable(f"The files for a GIS are in {audited.folder}"))
    print(printable(f"The report is {audited.report}"))


def _by_name(layers: list[str]) -> dict[str, str]:
    paths = dict[str, str]()
    for layer in layers:
        name, _, path = layer.partition("=")
        if not (name and path) or name in paths:
            raise InputError(f"--layer {layer}: write it as NAME=PATH with a name of its own, such as roads=roads.shp.")
        paths[name] = path
    return paths
