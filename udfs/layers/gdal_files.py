"""Paths as GDAL spells them, and every file that it reads for a layer."""

import re
from contextlib import suppress
from xml.etree import ElementTree

from upath import UPath

from divshift.io import files

VECTOR_SIDECARS = {
    ".shp": (".shx", ".dbf", ".prj", ".cpg"),
    ".tab": (".dat", ".map", ".id"),
    ".mif": (".mid",),
    ".csv": (".csvt", ".prj"),
    ".gml": (".xsd",),
    ".gpkg": (".gpkg-wal",),
}


def to_gdal(path: UPath) -> str:
    return f"/vsis3/{path.path}" if path.protocol == "s3" else str(path)


def from_gdal(name: str) -> UPath | None:
    """The file behind a name in GDAL's spelling, which may lie in an archive. None if it is on no disk or bucket."""
    name = re.sub(r"^(/vsi(zip|gzip|tar)/)+", "", name).replace("/vsis3/", "s3://", 1)
    if name.startswith("/vsi") or not name.startswith(("/", "s3://")):
        return None
    path = files.locate(name)
    return path if path.exists() else next((archive for archive in path.parents if archive.is_file()), None)


def files_in(path: UPath) -> list[UPath]:
    """Some formats are folders."""
    return sorted((part for part in path.rglob("*") if part.is_file()), key=str) if path.is_dir() else [path]


def vector_files(path: UPath, seen: frozenset[UPath] = frozenset()) -> list[UPath]:
    if path.is_dir():
        return files_in(path)
    endings = VECTOR_SIDECARS.get(path.suffix.lower(), ())
    beside = (path.with_suffix(spelt) for ending in endings for spelt in (ending, ending.upper()))
    found = [path, *(part for part in beside if part.exists())]
    if path.suffix.lower() == ".vrt" and path not in seen:
        found += [part for source in _vrt_sources(path) for part in vector_files(source, seen | {path})]
    return found


def _vrt_sources(path: UPath) -> list[UPath]:
    """Pyogrio does not list a dataset's files."""
    sources = []
    with suppress(ElementTree.ParseError):  # GDAL says what is wrong, when it opens the file.
        for element in ElementTree.fromstring(path.read_bytes()).iter():
            if element.tag.lower() == "srcdatasource" and (name := (element.text or "").strip()):
                flags = {key.lower(): value.lower() for key, value in element.items()}
                folder = path.parent if flags.get("relativetovrt") in ("1", "true", "yes", "on") else files.locate(".")
                sources.append(from_gdal(name if name.startswith("/") else str(folder / name)))
    return list(filter(None, sources))
