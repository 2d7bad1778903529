"""The one rule for reuse: whatever is stored is named by all that decides it, contents included, and by nothing else.

Each config key is marked with the first thing that it decides. A name is the `digest` of the `settings` with
that mark, of the `contents` of the files that are read, and of the names of what it is made from.
"""

import hashlib
import json
import time
from collections.abc import Iterable
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from typing import Any

import xxhash
from upath import UPath

from divshift.io import files
from divshift.io.threads import map_ahead, usable_cores

# A file that is younger than this could change again without its times moving.
SETTLED_SECONDS = 2
REQUESTS_AT_ONCE = 32  # A snapshot of GBIF has thousands of parts.


class Decides(Enum):
    SCAN = auto()
    OBSERVATIONS = auto()
    PARTITIONS = auto()
    MANIFEST = auto()  # Only what a release says of itself.
    PATCHES = auto()
    EMBEDDINGS = auto()
    RUN = auto()
    RESULTS = auto()
    OPEN_SET = auto()
    AUDIT = auto()
    NOTHING = auto()  # How the work is done, or which of it is asked for.


FIXED_BY_BUILD = (Decides.SCAN, Decides.OBSERVATIONS, Decides.PARTITIONS, Decides.MANIFEST)
# A second mark, for a key that says where a file is. The file's contents count, and its place does not.
LOCATION = object()


def digest(*parts: Any) -> str:
    """Give a short name that changes whenever any part does."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def settings(section: Any, *decided: Decides, places: bool = False) -> dict[str, Any]:
    """Give the dotted keys of a config, or of one of its sections, that have one of these marks."""
    found: dict[str, Any] = {}
    for key, field in type(section).model_fields.items():
        marks = [mark for mark in field.metadata if isinstance(mark, Decides)]
        value = getattr(section, key)
        if not marks:
            is_table_of_sections = isinstance(value, dict)
            entries = {f"{key}.{name}": each for name, each in value.items()} if is_table_of_sections else {key: value}
            for prefix, entry in entries.items():
                found |= {f"{prefix}.{inner}": each for inner, each in settings(entry, *decided, places=places).items()}
        elif marks[0] in decided and (places or LOCATION not in field.metadata):
            found[key] = section.model_dump(mode="json", include={key}).get(key)
    return found


def contents(paths: Iterable[UPath]) -> dict[str, str]:
    """Give a digest of each file's bytes, by its path."""
    distinct = list(dict.fromkeys(paths))
    threads = usable_cores() if all(map(files.is_local, distinct)) else REQUESTS_AT_ONCE
    return dict(zip(map(str, distinct), map_ahead(_contents, distinct, threads), strict=True))


def changed(known: dict[str, str]) -> list[str]:
    """List the paths whose contents are no longer these."""
    now = contents(map(files.locate, known)).values()
    return [path for (path, before), after in zip(known.items(), now, strict=True) if before != after]


def memo_of(path: UPath) -> UPath:
    """Say where this machine keeps a local file's digest."""
    return files.machine_cache() / "contents" / f"{digest(path.path)}.json"


def _contents(path: UPath) -> str:
    if path.is_dir():
        return _listing(path)
    if not files.is_local(path):
        return _stamp(path.fs.info(path.path))  # An ETag follows the bytes.
    # No program can set a file's change time back, so a digest holds for as long as that stands.
    stat = Path(path.path).stat()
    began = time.time()
    state = [stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
    memo = memo_of(path)
    if (known := files.read_json_if_there(memo)) and known["state"] == state:
        return known["contents"]
    hashed = files.hash_of(path, xxhash.xxh3_128())
    if began - stat.st_ctime > SETTLED_SECONDS:
        with suppress(OSError):  # The cache may be read-only.
            files.write_json(memo, {"state": state, "contents": hashed})
    return hashed


def _listing(folder: UPath) -> str:
    """A challenge's folder has millions of numbered files, too many to read. Their sizes and times stand in."""
    total = 0
    for parent, _, found in folder.fs.walk(folder.path, detail=True):
        for name, info in found.items():
            if name.lower().endswith((".xml", ".npy", ".jpg", ".tif")):
                total ^= int(digest(parent.removeprefix(folder.path), name, _stamp(info)), 16)
    return f"{total:016x}"


def _stamp(info: dict[str, Any]) -> str:
    return f"{info['size']}:{info.get('ETag') or info.get('mtime')}"
