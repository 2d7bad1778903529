"""Writes a synthetic dump in the layout of iNaturalist's, a chunk at a time."""

import shutil
import tarfile
from collections.abc import Iterator, Sequence
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from isal import igzip
from numpy.typing import NDArray

from divshift.io.streams import read_chunks
from divshift.synthetic.world import CLADE, LAND_WIDTH, NORTH, SOUTH, Floats, World, coast

CHUNK = 500_000
DAY = np.timedelta64(1, "D")
FIRST_SPECIES = 1_000_000
# Each number has an id for each of these kinds of taxon.
KINDS = 4
SPECIES, SUBSPECIES, GENUS, FAMILY = range(KINDS)
SPECIES_PER_GENUS = 2
GENERA_PER_FAMILY = 2
PLANTS = "48460/47126"
ANIMALS = "48460/1"
LICENSES = {"CC-BY-NC": 0.8, "CC-BY": 0.1, "CC0": 0.05, "CC-BY-NC-SA": 0.03, "CC-BY-SA": 0.02}
SYLLABLES = ["ba", "ce", "di", "fo", "gu", "la", "me", "ni", "po", "ru", "sa", "te", "vi", "xo", "zu", "ly"]

Integers = NDArray[np.int64]


def write_dump(world: World, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)

    def write(file: igzip.IGzipFile, rows: pl.DataFrame, header: bool = True) -> None:
        text = rows.write_csv(separator="\t", quote_style="never", include_header=header, float_precision=10)
        file.write(text.encode())

    for name, rows in (("taxa", taxa(world)), ("observers", observers(world))):
        with igzip.IGzipFile(folder / f"{name}.csv.gz", "wb") as file:
            write(file, rows)
    with (
        igzip.IGzipFile(folder / "observations.csv.gz", "wb") as observation_file,
        igzip.IGzipFile(folder / "photos.csv.gz", "wb") as photo_file,
    ):
        for number, (observations, photos) in enumerate(chunks(world)):
            write(observation_file, observations, header=number == 0)
            write(photo_file, photos, header=number == 0)


def write_archive(
    dump: Path, archive: Path, order: Sequence[str] = ("observations", "observers", "photos", "taxa")
) -> None:
    """Write a dump's tables as a dated tar.gz. Gzip streams can be joined, so they are not compressed again."""
    with archive.open("wb") as out:
        for table in order:
            member = tarfile.TarInfo(f"{archive.name.split('.')[0]}/{table}.csv")
            path = dump / f"{table}.csv.gz"
            with igzip.IGzipFile(path) as text:
                member.size = sum(map(len, read_chunks(text)))
            out.write(igzip.compress(member.tobuf()))
            with path.open("rb") as compressed:
                shutil.copyfileobj(compressed, out)
            out.write(igzip.compress(bytes(-member.size % tarfile.BLOCKSIZE)))
        out.write(igzip.compress(bytes(tarfile.RECORDSIZE)))


def taxa(world: World) -> pl.DataFrame:
    """Make the coast's species, each with a subspecies. The rest is filler, a third of it plants."""
    species = np.arange(max(world.taxa // 4, world.species + 12))
    tree = pl.DataFrame({"n": species}).with_columns(
        genus=pl.col("n") // SPECIES_PER_GENUS, family=pl.col("n") // (SPECIES_PER_GENUS * GENERA_PER_FAMILY)
    )
    is_plant = pl.col("family") <= _last_plant(world) // (SPECIES_PER_GENUS * GENERA_PER_FAMILY)
    lineage = [
        pl.when(is_plant).then(pl.lit(f"{PLANTS}/{CLADE}/47125/47124")).otherwise(pl.lit(f"{ANIMALS}/47120/47158"))
    ]
    genus = _word("genus", "a").str.to_titlecase()
    epithet = _word("n", "is")
    ranks = [
        ("family", 30, _taxon_id(pl.col("family"), FAMILY), _word("family", "aceae").str.to_titlecase()),
        ("genus", 20, _taxon_id(pl.col("genus"), GENUS), genus),
        ("species", 10, _taxon_id(pl.col("n"), SPECIES), pl.format("{} {}", genus, epithet)),
        ("subspecies", 5, _taxon_id(pl.col("n"), SUBSPECIES), pl.format("{} {} minor", genus, epithet)),
    ]
    root = {"taxon_id": CLADE, "ancestry": PLANTS, "rank_level": 60, "rank": "phylum", "name": "Tracheophyta"}
    tables = [pl.DataFrame([root])]
    for rank, level, taxon_id, name in ranks:
        columns = {"ancestry": pl.concat_str(lineage, separator="/"), "rank_level": pl.lit(level, pl.Int64)}
        tables.append(
            tree.select(taxon_id=taxon_id, **columns, rank=pl.lit(rank), name=name).unique(maintain_order=True)
        )
        lineage.append(taxon_id)
    return pl.concat(tables).with_columns(active=True)


def observers(world: World) -> pl.DataFrame:
    ids = pl.DataFrame({"observer_id": np.arange(1, world.observers + 1)})
    name = pl.when(pl.col("observer_id") % 2 == 0).then(pl.format("Synthetic observer {}", "observer_id"))
    return ids.with_columns(login=pl.format("synthetic{}", "observer_id"), name=name)


def chunks(world: World) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Yield the observations a chunk at a time, each chunk with its photos."""
    first_photo = 1
    for start in range(0, world.observations, CHUNK):
        random = world.random(1, start)
        observations = _observations(world, random, min(CHUNK, world.observations - start))
        photos = _photos(observations, random, first_photo)
        first_photo += len(photos)
        yield observations, photos


def species_number(taxon_id: pl.Expr) -> pl.Expr:
    """Say which species a taxon shows. A genus shows its first."""
    number = (taxon_id - FIRST_SPECIES) // KINDS
    kind = (taxon_id - FIRST_SPECIES) % KINDS
    return pl.when(kind == GENUS).then(number * SPECIES_PER_GENUS).otherwise(number)


def _observations(world: World, random: np.random.Generator, count: int) -> pl.DataFrame:
    def flawed(chance: float) -> NDArray[np.bool_]:
        return random.random(count) < chance * world.flaws

    def blank_where(values: Any, blank: NDArray[np.bool_]) -> pl.Series:
        return pl.Series(pa.array(values, mask=blank))

    outing = np.cumsum(random.random(count) < 0.4)
    outings = int(outing[-1]) + 1
    outing_longitudes, outing_latitudes = _places(world, random, outings)
    longitude = outing_longitudes[outing] + random.normal(0, 0.005, count)
    latitude = outing_latitudes[outing] + random.normal(0, 0.005, count)
    # The commonest species changes along the coast.
    shift = (latitude - SOUTH) * world.species // 150
    species = (_long_tail(random, world.species, count) + shift) % world.species
    other = random.integers(_last_plant(world) + 5, max(world.taxa // 4, world.species + 12), count)
    number = np.where(flawed(0.6), other, species).astype(np.int64)
    kind = random.choice([SPECIES, SUBSPECIES, GENUS], count, p=[0.86, 0.04, 0.1])
    taxon = _taxon_id(np.where(kind == GENUS, number // SPECIES_PER_GENUS, number), kind)
    is_casual = flawed(0.1)
    needs_id = (kind == GENUS) | (random.random(count) < 0.25)
    grade = np.where(is_casual, 2, needs_id)  # Its place among research, needs_id and casual.
    accuracy = np.where(flawed(0.3), 120 + _long_tail(random, 30_000, count), 2 + _long_tail(random, 100, count))
    unplaced = flawed(0.01)
    return pl.DataFrame(
        {
            "observation_uuid": _uuids(random, count),
            "observer_id": 1 + _long_tail(random, world.observers, outings)[outing],
            "latitude": blank_where(latitude, unplaced),
            "longitude": blank_where(longitude, unplaced),
            "positional_accuracy": blank_where(accuracy, flawed(0.22)),
            "taxon_id": blank_where(taxon, flawed(0.005)),
            "quality_grade": pl.Series(["research", "needs_id", "casual"]).gather(grade),
            "observed_on": blank_where(_days(world, random, outings)[outing], flawed(0.002)),
            "anomaly_score": blank_where(random.random(count) * 9, random.random(count) < 0.8),
        }
    )


def _places(world: World, random: np.random.Generator, count: int) -> tuple[Floats, Floats]:
    """Outings cluster around towns. Half of the coast's are in one stretch of ten degrees."""
    towns = world.random(2)
    latitudes = np.where(
        np.arange(world.towns) % 5 < 2, towns.uniform(32, 42, world.towns), towns.uniform(SOUTH, NORTH, world.towns)
    )
    longitudes = coast(latitudes) + 0.1 + LAND_WIDTH * towns.random(world.towns) ** 3
    town = _long_tail(random, world.towns, count)
    spread = np.where(random.random(count) < 0.8, 0.08, 0.6)
    local = random.random(count) < world.local_share
    return (
        np.where(local, longitudes[town] + random.normal(0, spread), random.uniform(-95, 175, count)),
        np.where(local, latitudes[town] + random.normal(0, spread), random.uniform(-50, 65, count)),
    )


def _days(world: World, random: np.random.Generator, count: int) -> NDArray[np.datetime64]:
    def between(first: date, last: date) -> NDArray[np.datetime64]:
        return np.datetime64(first) + DAY * random.integers(0, (last - first).days + 1, count)

    days = between(date(2019, 1, 1), date(2023, 12, 31))
    to_weekend = ~np.is_busday(days + 2 * DAY) & (random.random(count) < 0.4)
    days = np.where(to_weekend, days + 2 * DAY, days)
    challenges = np.array(["2019-04-26", "2020-04-24", "2021-04-30", "2022-04-29", "2023-04-28"], "datetime64[D]")
    in_challenge = random.random(count) < world.challenge_share
    challenge_days = random.choice(challenges, count) + DAY * random.integers(0, 4, count)
    days = np.where(in_challenge, challenge_days, days)
    is_early = random.random(count) < 0.2
    early_days = between(date(2008, 1, 1), date(2018, 12, 31))
    late_days = between(date(2024, 1, 1), date(2026, 11, 1))
    is_outside = random.random(count) < 0.55 * world.flaws
    return np.where(is_outside, np.where(is_early, early_days, late_days), days)


def _photos(observations: pl.DataFrame, random: np.random.Generator, first_id: int) -> pl.DataFrame:
    each = random.geometric(1 / 1.74, len(observations))
    owners = observations[np.repeat(np.arange(len(observations)), each)]
    count = len(owners)
    return pl.DataFrame(
        {
            "photo_uuid": _uuids(random, count),
            "photo_id": first_id + np.arange(count),
            "observation_uuid": owners["observation_uuid"],
            "observer_id": owners["observer_id"],
            "extension": pl.Series(["jpg", "jpeg", "JPG"]).gather(random.choice(3, count, p=[0.55, 0.4, 0.05])),
            "license": pl.Series(list(LICENSES)).gather(random.choice(len(LICENSES), count, p=list(LICENSES.values()))),
            "width": random.choice([2048, 1536, 1152, 1365], count),
            "height": random.choice([2048, 1536, 1152, 1365], count),
            "position": np.arange(count) - np.repeat(np.cumsum(each) - each, each),
        }
    )


def _long_tail(random: np.random.Generator, kinds: int, count: int) -> Integers:
    """Draw numbers below `kinds`, where the nth is about as common as 1 / (n + head)."""
    head = 1 + kinds**0.35
    return (head * ((1 + kinds / head) ** random.random(count) - 1)).astype(np.int64)


def _uuids(random: np.random.Generator, count: int) -> pl.Series:
    digits = np.frombuffer(random.bytes(16 * count).hex().encode(), np.uint8).reshape(count, 32)
    text = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1)
    text[:, 14] = ord("4")
    offsets = pa.py_buffer(np.arange(count + 1, dtype=np.int32) * 36)
    return pl.Series(pa.StringArray.from_buffers(count, offsets, pa.py_buffer(text.tobytes())))


def _last_plant(world: World) -> int:
    return max(world.species, world.taxa // 12)


def _taxon_id(number: Any, kind: int | Integers) -> Any:
    return FIRST_SPECIES + KINDS * number + kind


def _word(number: str, ending: str) -> pl.Expr:
    """Make a Latin-sounding word that only this number has."""
    places = [(pl.col(number) // 16**place % 16 + 5 * place) % 16 for place in range(5)]
    syllables = [place.replace_strict(range(16), SYLLABLES) for place in places]
    longer = [pl.when(pl.col(number) >= 16**place).then(syllables[place]) for place in range(2, 5)]
    return pl.concat_str(*syllables[:2], *longer, pl.lit("n" + ending), ignore_nulls=True)
