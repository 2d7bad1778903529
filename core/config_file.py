"""Turns TOML files and `--set` overrides into a checked `Config`."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import reduce
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

from pydantic import ValidationError
from upath import UPath

from divshift.config import YEAR, Config, Section
from divshift.errors import InputError, suggest
from divshift.identity import FIXED_BY_BUILD, settings
from divshift.io.files import Place, locate

Toml = dict[str, Any]

MAX_BYTES = 1 << 20
MAX_EXTENDS = 10
DEFAULT_PRESET = "everything"
COLUMN_NAME = re.compile(r"[A-Za-z_*][A-Za-z0-9_*]*")
PARTITION_NAME = re.compile(r"[\w*][\w*.-]*")


def load_config(path: Place, overrides: Sequence[str] = ()) -> Config:
    """Read a config over whatever it extends. All of its problems are reported together."""
    preset, own = _read_chain(locate(path))
    return config_from(preset, own, overrides, str(path))


def config_from(preset: Toml, own: Toml, overrides: Sequence[str], where: str) -> Config:
    preset = preset or _defaults_for(own)
    own = with_overrides(own, overrides)
    if "regions" not in own and not flatten(preset).get("regions.path"):
        own = own | {"regions": False}
    config = _validate(_with_snapping(_merge(preset, own)), where)
    return _check_pairs(config, set(own.get("biases", {})), where)


def config_of(own: Toml, where: str) -> Config:
    """Make a config from what a file that extends a preset would hold."""
    table = _anchor_paths(deepcopy(own), locate("."))
    if (preset := table.pop("extends")) not in preset_names():
        raise InputError(f"{where}: there is no preset {preset}. {suggest(str(preset), preset_names())}")
    return config_from(read_preset(preset), table, (), where)


def with_overrides(table: Toml, overrides: Sequence[str]) -> Toml:
    return reduce(_merge, map(_parse_override, overrides), table)


def keeping_regions(config: Config, regions: list[str]) -> Config:
    """Once the regions' file has been read, every name in a pair can be checked."""
    config = config.model_copy(update={"regions": config.regions.model_copy(update={"keep": regions})})
    return _check_pairs(config, set(config.biases), config.regions.path or "regions")


def adjust_config(built: Toml, overrides: Sequence[str] = (), recipe: str | None = None) -> Config:
    """Give a release's own config, changed in ways that need no rebuild."""
    changes = with_overrides({}, overrides)
    if recipe is not None:
        # A release also has the recipes that the preset has gained since it was built.
        recipes = _merge({"recipes": read_preset("nawc")["recipes"] | built["recipes"]}, changes)["recipes"]
        if recipe not in recipes:
            raise InputError(f"--recipe: there is no recipe {recipe}. {suggest(recipe, recipes)}")
        changes = _merge({"training": recipes[recipe]}, changes)
    config = _validate(_merge(built, changes), "--set")
    before = settings(Config.model_validate(built), *FIXED_BY_BUILD, places=True)
    after = settings(config, *FIXED_BY_BUILD, places=True)
    for key in before | after:
        if before.get(key) != after.get(key):
            raise InputError(f"--set: {key} is fixed when a release is built. Pass it to `divshift build`.")
    return _check_pairs(config, set(changes.get("biases", {})), "--set")


def flatten(table: Toml, prefix: str = "") -> Toml:
    """Turn nested tables into one table of dotted keys."""
    flat: Toml = {}
    for key, value in table.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def read_preset(name: str) -> Toml:
    table = tomllib.loads(files("divshift.conf").joinpath(f"{name}.toml").read_text("utf-8"))
    if "." not in name:
        table = _anchor_paths(table, locate(str(files("divshift.conf"))))
    return _merge(read_preset(table.pop("extends")), table) if "extends" in table else table


def preset_names() -> list[str]:
    names = (file.name for file in files("divshift.conf").iterdir())
    return [name.removesuffix(".toml") for name in names if re.fullmatch(r"[\w-]+\.toml", name)]


def _defaults_for(own: Toml) -> Toml:
    """Give what a config that extends nothing starts from. If it lists partitions, it has no others."""
    left_out = ("partitions", "biases", "events") if "partitions" in own else ()
    return {key: value for key, value in read_preset(DEFAULT_PRESET).items() if key not in left_out}


def _read_chain(path: UPath, depth: int = 0) -> tuple[Toml, Toml]:
    """Read the preset at the end of a chain of `extends`, and all that the user's files lay over it."""
    if depth > MAX_EXTENDS:
        raise InputError(f"{path}: `extends` goes over {MAX_EXTENDS} files deep. Remove the loop.")
    table = _anchor_paths(_read_toml(path), path.parent)
    parent = table.pop("extends", None)
    if parent is None:
        return {}, table
    if str(parent).endswith(".toml"):
        preset, inherited = _read_chain(_anchor(parent, path.parent), depth + 1)
        return preset, _merge(inherited, table)
    if parent not in preset_names():
        raise InputError(f"{path}: there is no preset {parent}. {suggest(str(parent), preset_names())}")
    return read_preset(parent), table


def _read_toml(path: UPath) -> Toml:
    if not path.is_file():
        raise InputError(f"{path}: there is no such config file. Check the path.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: a config is at most 1 MB, so this is not one. Check the path.")
    try:
        return tomllib.loads(path.read_bytes().decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}. Mend it and save it as UTF-8.") from None


def _parse_override(override: str) -> Toml:
    key, equals, value = override.partition("=")
    try:
        table = tomllib.loads(f"{key} = 0") if equals else {}
    except tomllib.TOMLDecodeError:
        table = {}
    if not table:
        raise InputError(f"--set {key}: write it as key=value, such as training.epochs=3.")
    leaf = table
    while isinstance(inner := next(iter(leaf.values())), dict):
        leaf = inner
    last_key = next(iter(leaf))
    try:
        leaf[last_key] = tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        leaf[last_key] = value  # The shell has eaten the quotes around a string.
    return _anchor_paths(table, locate("."))


def _anchor(path: str, folder: UPath) -> UPath:
    url = urlsplit(path)
    if url.scheme and url.netloc and (url.password or url.username or url.query):
        raise InputError(
            f"The address on {url.hostname} holds a login or a query, which would be written into the "
            "release. Remove it, and give credentials through the environment."
        )
    return locate(path if url.netloc or path.startswith(("/", "~", "file:")) else folder / path)


def _anchor_paths(table: Toml, folder: UPath) -> Toml:
    bands = table["patches"].get("rasters") if isinstance(table.get("patches"), dict) else None
    for section in (
        *map(table.get, ("source", "regions", "patches")),
        *_entries(table.get("layers")),
        *_entries(bands),
    ):
        for key in ("dump", "photos", "taxa", "path", "folder"):
            if isinstance(section, dict) and isinstance(section.get(key), str):
                section[key] = str(_anchor(section[key], folder))
        if isinstance(section, dict) and str(section.get("portal")).endswith(".toml"):
            section["portal"] = str(_anchor(section["portal"], folder))
    return table


def _merge(base: Toml, changes: Toml) -> Toml:
    merged = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if both_tables else value
    return merged


def _with_snapping(table: Toml) -> Toml:
    """A preset asks for snapping by the field of a layer, so that it does not carry over to a user's own."""
    metres = {field.lower(): distance for field, distance in (table.pop("snap_m_by_field", None) or {}).items()}
    for layer in (table.get("regions"), *_entries(table.get("layers"))):
        if isinstance(layer, dict) and (field := str(layer.get("field")).lower()) in metres:
            layer.setdefault("snap_m", metres[field])
    return table


def _entries(section: object) -> list[Any]:
    return list(section.values()) if isinstance(section, dict) else []


def _validate(table: Toml, where: str) -> Config:
    for section in ("layers", "events", "partitions", "biases"):
        if isinstance(table.get(section), dict):  # `name = false` takes an inherited entry away.
            table[section] = {name: entry for name, entry in table[section].items() if entry is not False}
    if table.get("regions") is False:
        del table["regions"]
    try:
        config = Config.model_validate(table)
        problems = list(_misnamed(config))
    except ValidationError as error:
        problems = [_explain(detail) for detail in error.errors()]
    if problems:
        raise InputError("\n".join(f"{where}: {problem}" for problem in problems))
    return config


def _explain(detail: Any) -> str:
    key = ".".join(map(str, detail["loc"]))
    if detail["type"] == "extra_forbidden":
        return f"{key} is not a config key. {suggest(detail['loc'][-1], _keys_beside(detail['loc']))}"
    if detail["type"] == "missing":
        return f"{key} is missing. Add it."
    given = "" if isinstance(detail["input"], dict) else f", not {detail['input']!r}"
    return f"{key}: {detail['msg'].removeprefix('Value error, ')}{given}."


def _keys_beside(location: tuple[str, ...]) -> list[str]:
    """List the keys of the section in which an unknown key stands."""
    section: Any = Config
    for part in location[:-1]:
        if part in section.model_fields:
            annotation = section.model_fields[part].annotation
            inner = (annotation, *getattr(annotation, "__args__", ()))
            sections = [kind for kind in inner if isinstance(kind, type) and issubclass(kind, Section)]
            if not sections:
                return []
            section = sections[0]
    return list(section.model_fields)


def _misnamed(config: Config) -> Iterator[str]:
    for section, names in (("layers", config.layers), ("events", config.events)):
        for name in names:
            if not COLUMN_NAME.fullmatch(name):
                yield f"{section}.{name} cannot name a column. Use letters, digits and underscores."
    for name, layer in config.layers.items():
        if name.count("*") > 1 or name.count("*") != layer.path.count("*"):
            yield f"layers.{name}: put one * in both the name and the path, or none in either."
        if "*" in name and YEAR in layer.path:
            yield f"layers.{name}: a path cannot hold both * and {YEAR}. Write a layer for each."
    for name, rule in config.partitions.items():
        if not PARTITION_NAME.fullmatch(name):
            yield f"partitions.{name}: use letters, digits, dots, hyphens and underscores in the name."
        if name.count("*") != bool(rule.each):
            yield f"partitions.{name}: `each` needs one * in the name, and a * needs `each`."
        if rule.each and rule.sampler:
            yield f"partitions.{name}: `each` and `sampler` cannot be combined. Write one partition a value."
    for name, spans in config.events.items():
        if any(first > last for first, last in spans):
            yield f"events.{name}: a span ends before it begins. Write [first, last]."


def _check_pairs(config: Config, own_biases: set[str], where: str) -> Config:
    """Inherited pairs go when their partitions do. In the user's own, an unknown name is a slip."""
    biases = {}
    for name, bias in config.biases.items():
        unknown = [side for pair in bias.pairs for side in pair if config.partition_rule(side) is None]
        if name in own_biases and not config.regions.keep:  # They may be regions, which have yet to be read.
            unknown = []
        if unknown and name in own_biases:
            hint = suggest(unknown[0], (name for _, name in config.named_partitions()))
            raise InputError(f"{where}: biases.{name} names {unknown[0]}, which is no partition. {hint}")
        if pairs := [pair for pair in bias.pairs if not set(pair) & set(unknown)]:
            biases[name] = bias.model_copy(update={"pairs": pairs})
    return config.model_copy(update={"biases": biases})
