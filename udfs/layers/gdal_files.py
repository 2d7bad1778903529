"""Paths as GDAL spells them, and every file that it reads for a layer."""

import re
from contextlib import suppress
from xml.etree import ElementTree

from upath import UPath

from divshift.errors import InputError, some
from divshift.io import files
from divshift.io.streams import zip_members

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


def archive_of(path: UPath) -> UPath | None:
    """Return the zip that a path is, or leads into."""
    return next((each for each in (path, *path.parents) if each.suffix.lower() == ".zip" and each.is_file()), None)


def gdal_name(path: UPath, endings: tuple[str, ...], table: str | None, key: str) -> tuple[str, str | None]:
    """Return the name for GDAL to open, and the table in that.

    In a zip it is the one file with such an ending, or the one named `table`.
    """
    archive = archive_of(path)
    if archive is None:
        return to_gdal(path), table
    if archive != path:
        return f"/vsizip/{to_gdal(path)}", table
    members = {each for member in zip_members(archive) for each in (member, member.parent)}
    found = sorted((each for each in members if each.suffix.lower() in endings and is_shown(each)), key=str)
    named = [each for each in found if each.stem == table]
    if len(found) > 1 and named:
        found = named
        table = None
    if len(found) != 1:
        fix = f"Set {key}.table to one of {some((each.stem for each in found), 30)}" if found else f"Check {key}.path"
        raise InputError(f"{path}: it holds {len(found)} files that could be the layer. {fix}.")
    return f"/vsizip/{to_gdal(found[0])}", table


def is_shown(path: UPath) -> bool:
    """macOS and editors leave hidden files that have a real one's ending."""
    return not path.name.startswith(".")


def from_gdal(name: str) -> UPath | None:
    """Return the file or archive behind a name in GDAL's spelling, or None if it is on no disk or bucket."""
    name = re.sub(r"^(/vsi(zip|gzip|tar)/)+", "", name).replace("/vsis3/", "s3://", 1)
    if name.startswith("/vsi") or not name.startswith(("/", "s3://")):
        return None
    path = files.locate(name)
    return path if path.exists() else next((archive for archive in path.parents if archive.is_file()), None)


def files_in(path: UPath) -> list[UPath]:
    """List the files of a layer, since some formats are folders."""
    if not path.is_dir():
        return [path]
    return sorted((part for part in path.rglob("*") if part.is_file() and is_shown(part)), key=str)


def vector_files(path: UPath, seen: frozenset[UPath] = frozenset()) -> list[UPath]:
    if path.is_dir() or archive_of(path):
        return files_in(archive_of(path) or path)
    endings = VECTOR_SIDECARS.get(path.suffix.lower(), ())
    beside = (path.with_suffix(spelt) for ending in endings for spelt in (ending, ending.upper()))
    found = [path, *(part for part in beside if part.exists())]
    if path.suffix.lower() == ".vrt" and path not in seen:
        found += [part for source in _vrt_sources(path) for part in vector_files(source, seen | {path})]
    return found


def _vrt_sources(path: UPath) -> list[UPath]:
    """Read the files that a VRT names, since Pyogrio does not list a dataset's files."""
    sources = []
    with suppress(ElementTree.ParseError):  # GDAL says what is wrong, when it opens the file.
        for element in ElementTree.fromstring(path.read_bytes()).iter():
            name = (element.text or "").strip()
            if element.tag.lower() == "srcdatasource" and name:
                flags = {key.lower(): value.lower() for key, value in element.items()}
                folder = path.parent if flags.get("relativetovrt") in ("1", "true", "yes", "on") else files.locate(".")
                sources.append(from_gdal(name if name.startswith("/") else str(folder / name)))
    return list(filter(None, sources))
