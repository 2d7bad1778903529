"""The config that an audit makes up for a file of records, and leaves for the user to go on from."""

from collections.abc import Mapping, Sequence
from itertools import count

import polars as pl
import shapely
import tomli_w
from upath import UPath

from divshift.config import YEAR
from divshift.config_file import DEFAULT_PRESET, Toml, with_overrides
from divshift.errors import InputError
from divshift.io import files
from divshift.io.files import Place
from divshift.udfs.layers.polygons.reading import PolygonFile

HEADING = "# Written by `divshift audit`. Add filters, partitions and biases, and give it to `divshift build`.\n"
AREAS = (shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON)


def config_for(source: UPath, boundary: Place | None, layers: Mapping[str, Place], overrides: Sequence[str]) -> Toml:
    own: Toml = {"extends": DEFAULT_PRESET, "source": {"dump": str(source)}}
    if boundary:
        own["regions"] = {"path": str(files.locate(boundary))}
    if layers:
        own["layers"] = {name: {"path": str(files.locate(path))} for name, path in layers.items()}
    own = with_overrides(own, overrides)
    file = _shapes_of(own["regions"], "regions") if boundary else None
    if file and (field := _naming_field(file)):
        own["regions"]["field"] = field
    for name in layers:
        if file := _shapes_of(own["layers"][name], f"layers.{name}"):
            own["layers"][name] |= _what_to_take(file)
    return own


def save_config(own: Toml, folder: UPath, stem: str) -> UPath:
    """Write a config under a free name.

    It replaces no other, which the user may have edited. Spark's settings may hold credentials, and stay out.
    """
    text = (HEADING + tomli_w.dumps({key: value for key, value in own.items() if key != "spark"})).encode()
    paths = (folder / (f"{stem}.toml" if number == 1 else f"{stem}-{number}.toml") for number in count(1))
    path = next(each for each in paths if not each.exists() or each.read_bytes() == text)
    files.write_bytes(path, text)
    return path


def _shapes_of(entry: object, key: str) -> PolygonFile | None:
    """Open an entry's file of shapes.

    Give None if it is no such file, or if the user has said what to take from it. The build explains any fault.
    """
    if not isinstance(entry, dict) or entry.keys() & {"field", "distance", "kind"} or YEAR in entry["path"]:
        return None
    file = PolygonFile(files.locate(entry["path"]), entry.get("table"), entry.get("crs"), entry.get("encoding"), key)
    return file if file.holds_shapes else None


def _what_to_take(file: PolygonFile) -> Toml:
    """Polygons that have names are classes, and any other shapes are something to be near."""
    first_shapes = list(filter(None, file.shapes()))[:1000]
    kinds = shapely.get_type_id(shapely.from_wkb(first_shapes, on_invalid="ignore"))
    field = _naming_field(file) if all(kind in AREAS for kind in kinds) else None
    return {"field": field} if field else {"distance": True}


def _naming_field(file: PolygonFile) -> str | None:
    """Find the first text field that all polygons have and that tells them apart. One called a name comes first."""

    def tells_apart(field: str) -> bool:
        try:
            values = file.values(field)
        except InputError:
            return False
        return values.dtype == pl.String and not values.has_nulls() and values.n_unique() > 1

    fields = sorted(file.fields, key=lambda field: (field.lower() != "name", "name" not in field.lower()))
    return next(filter(tells_apart, fields), None)
