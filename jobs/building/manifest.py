"""What a release says about itself."""

import platform
from dataclasses import asdict, dataclass, field, fields
from importlib.metadata import version
from typing import Any, Self

import rasterio

import divshift
from divshift.config import Config
from divshift.identity import Decides, digest, settings
from divshift.store import Draft, Release, own_files

LIBRARIES = ("polars", "pyarrow", "numpy", "shapely", "pyproj", "rasterio")


@dataclass(frozen=True)
class Facts:
    """What the stages counted."""

    input_rows: dict[str, int]
    photo_funnel: dict[str, int]
    layers: dict[str, int]  # Each layer's number of nulls.
    layer_kinds: dict[str, str]
    snapped: dict[str, int]
    from_gbif: int = 0
    blanked: dict[str, int] = field(default_factory=dict)  # Each field's cells that could not be read.
    source_citation: str | None = None
    partitions: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, release: Release) -> Self:
        return cls(**{each.name: release.manifest[each.name] for each in fields(cls)})


def release_keys(observations: str, config: Config) -> dict[str, str]:
    """What names a release's tables, and what names the release, which also keeps its whole config."""
    tables = digest(observations, settings(config, Decides.PARTITIONS))
    return {"tables_key": tables, "key": digest(tables, config.model_dump())}


def describe_release(config: Config, facts: Facts, draft: Draft, spark_version: str) -> dict[str, Any]:
    tables = ("observations", "photos", "species", "malformed", "unlabelled")
    rows = {table: own_files.count_rows(draft.table(table)) for table in tables}
    rows["partitions"] = sum(facts.partitions.values())
    versions = {"divshift": divshift.__version__, "python": platform.python_version(), "spark": spark_version}
    versions["gdal"] = rasterio.__gdal_version__
    versions |= {library: version(library) for library in LIBRARIES}
    return {"rows": rows, **asdict(facts), "config": config.model_dump(mode="json"), "versions": versions}
