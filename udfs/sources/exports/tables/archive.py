"""Opens the tables of a Darwin Core archive as its `meta.xml` describes them, by TDWG's Darwin Core text guide."""

import codecs
import csv
from collections.abc import Mapping
from dataclasses import dataclass, replace
from xml.etree import ElementTree

from upath import UPath

from divshift.errors import InputError, first_line
from divshift.io.streams import open_stream
from divshift.tables.lines import Header
from divshift.udfs.sources.exports.tables.joined import JoinedTable
from divshift.udfs.sources.exports.tables.table import Table, column_at, titled
from divshift.udfs.sources.exports.tables.text import TextTable, read_head

MAX_META_BYTES = 4 << 20


@dataclass(frozen=True)
class Archive:
    records: Table
    record_key: str | None  # The column that the media refer to.
    media: Table | None
    media_key: str | None
    files: list[UPath]


def open_archive(meta: UPath, named: Mapping[str, UPath], encoding: str | None) -> Archive:
    """`named` has the archive's files by their names in lower case. An `encoding` overrides the stated one."""
    try:
        with open_stream(meta) as stream:
            parts = list(ElementTree.fromstring(stream.read(MAX_META_BYTES)))
    except ElementTree.ParseError as error:
        raise InputError(f"{meta}: this is not XML of under 4 MB ({first_line(error)}). Download it again.") from None

    def opened(*row_types: str) -> tuple[TextTable, str | None] | tuple[None, None]:
        core_first = sorted(parts, key=lambda part: not part.tag.endswith("core"))
        found = (part for part in core_first if part.get("rowType", "").endswith(row_types))
        return next((_table(meta, part, named, encoding) for part in found), (None, None))

    occurrences, key = opened("/Occurrence", "/SimpleDarwinRecord")
    if occurrences is None:
        raise InputError(f"{meta}: this archive has no table of occurrences. Get one that has.")
    core_type = next((part.get("rowType", "") for part in parts if part.tag.endswith("core")), "")
    if core_type.endswith(("/Occurrence", "/SimpleDarwinRecord")):
        media, media_key = opened("/Multimedia", "/Image")
        read = [meta, occurrences.path, *([media.path] if media else [])]
        return Archive(occurrences, key, media, media_key, read)
    core, core_key = opened(core_type)
    if not (core and core_key and key):
        raise InputError(f"{meta}: it does not say how the occurrences refer to the core. Download it again.")
    joined = JoinedTable(occurrences.path, occurrences, core, key, core_key)
    return Archive(joined, None, None, None, [meta, occurrences.path, core.path])


def _table(
    meta: UPath, part: ElementTree.Element, named: Mapping[str, UPath], encoding: str | None
) -> tuple[TextTable, str | None]:
    """Give the table, and its column of ids."""
    locations = [(each.text or "").strip().rpartition("/")[2] for each in part.iterfind(".//{*}location")]
    if len(locations) != 1 or locations[0].lower() not in named:
        raise InputError(f"{meta}: a table must be one file beside it, and not {locations}. Download it again.")
    path = named[locations[0].lower()]
    encoding = encoding or _stated_encoding(meta, part)
    head, bare_returns = read_head(path, encoding)
    separator = part.get("fieldsTerminatedBy", ",").replace("\\t", "\t")
    # The guide's default is a quote mark, but tab-separated archives that name none hold them as plain text.
    quote = part.get("fieldsEnclosedBy", "" if separator == "\t" else '"')
    if len(separator.encode()) != 1 or quote not in ("", '"'):
        raise InputError(f'{meta}: fields must be parted by one character, and enclosed by " or nothing.')
    skipped = _number(meta, part.get("ignoreHeaderLines") or "0")
    lines = head.split(b"\n", skipped + 1)
    first = lines[0].decode(errors="replace").rstrip("\r")
    width = len(next(csv.reader([first], delimiter=separator)) if quote else first.split(separator))

    titles = [""] * width
    key = None
    defaults = {}
    constants = []
    for element in part:
        title = element.get("term", "").rpartition("/")[2] or element.tag.rpartition("}")[2]
        if (index := element.get("index")) is not None:
            place = _number(meta, index)
            titles += [""] * (place + 1 - len(titles))
            titles[place] = title if element.get("term") else titles[place] or "id"
            key = key if element.get("term") else column_at(place)
            defaults[column_at(place)] = element.get("default")
        elif element.get("default"):
            constants.append((title, element.get("default", "")))
    end = sum(len(line) + 1 for line in lines[:skipped])
    header = Header(tuple(titled(titles)), separator, bool(quote), skipped, end, tuple(titles))
    table = TextTable.under(header, path, head, encoding, bare_returns)
    stated = tuple((column, value) for column, value in defaults.items() if value)
    return replace(table, defaults=stated, constants=tuple(constants)), key


def _stated_encoding(meta: UPath, part: ElementTree.Element) -> str | None:
    try:
        name = codecs.lookup(part.get("encoding") or "utf-8").name
    except LookupError:
        raise InputError(f"{meta}: {part.get('encoding')} is no known encoding. Set source.encoding.") from None
    return None if name == "utf-8" else name


def _number(meta: UPath, text: str) -> int:
    if not text.strip().isdecimal() or int(text) > 10_000:
        raise InputError(f"{meta}: {text[:20]} stands where the number of a column or of lines should. Mend it.")
    return int(text)
