"""Finds the newest of a folder's dated dumps."""

import re

from divshift.config import Config
from divshift.errors import InputError
from divshift.io import files

DATE = r"(?<!\d)(?:\d{8}|\d{4}-\d\d-\d\d)(?!\d)"


def with_dump_chosen(config: Config) -> Config:
    """A `*` in the name of source.dump stands for the newest date."""
    pattern = files.locate(config.source.dump)
    if "*" not in pattern.name:
        return config
    dated = re.compile(DATE.join(map(re.escape, pattern.name.split("*"))))
    found = [str(path) for path in pattern.parent.glob(pattern.name) if dated.fullmatch(path.name)]
    if not found:
        raise InputError(
            f"{pattern}: no dump has such a name, with a date like 20261127 or 2026-11-27 for the *. Check source.dump."
        )
    return _with_dump(config, max(found))


def with_any_date(config: Config) -> Config:
    return _with_dump(config, undated(config.source.dump))


def undated(dump: str) -> str:
    path = files.locate(dump)
    return str(path.with_name(re.sub(DATE, "*", path.name)))


def is_older(dump: str, than: str) -> bool:
    dates = re.findall(DATE, files.locate(dump).name)
    other_dates = re.findall(DATE, files.locate(than).name)
    return bool(dates) and dates < other_dates


def _with_dump(config: Config, dump: str) -> Config:
    return config.model_copy(update={"source": config.source.model_copy(update={"dump": dump})})
