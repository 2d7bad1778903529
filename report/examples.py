"""A few photos of the species that lose most under each clear shift, and what they were taken for."""

from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import polars as pl
from PIL import Image

from divshift.io import files
from divshift.photos import images
from divshift.photos.packing import with_images
from divshift.query.partitions import Partitions
from divshift.report.studied import PAIR, Studied
from divshift.report.tables import MIN_PHOTOS_A_SIDE
from divshift.stats.results import file_of

SPECIES = 3
PHOTOS_A_SIDE = 3
SIDE_PIXELS = 200


@dataclass(frozen=True)
class Example:
    jpeg: bytes
    partition: str
    taken_for: str | None  # None if it was named right.
    credit: str


@dataclass(frozen=True)
class Loser:
    title: str
    examples: list[Example]


@dataclass(frozen=True)
class Gallery:
    title: str
    species: list[Loser]


def galleries(studied: Studied) -> Iterator[Gallery]:
    """Give a gallery for each bias's largest change that is beyond noise, which is the one in its finding."""
    clear = studied.compared.filter("significant", reference="same_model")
    clear = clear.sort(-pl.col("diff").abs(), maintain_order=True)
    for row in clear.unique("bias", keep="first", maintain_order=True).iter_rows(named=True):
        path = studied.database.release.ranks / file_of(row)
        if not path.exists():
            continue
        species = list(_losers(studied, row, files.read_parquet(path)))
        if species:
            yield Gallery(f"From {row['train']} to {row['test']}", species)


def _losers(studied: Studied, row: dict[str, Any], ranks: pl.DataFrame) -> Iterator[Loser]:
    database = studied.database
    fall = pl.col("in_domain") - pl.col("shifted")
    config = database.release.config([f"training.rank={row['rank']}"])
    names = Partitions(database, config).label_names()
    losing = studied.groups.filter(fall > 0, kind="species", **{key: row[key] for key in PAIR})
    losing = losing.filter(pl.min_horizontal("photos", "in_domain_photos") >= MIN_PHOTOS_A_SIDE)
    # By the photos that the fall cost, so that a few unlucky ones do not decide it.
    losing = losing.sort(-fall * pl.col("photos"), "value").head(SPECIES)
    # Only a photo with an open licence may be passed on.
    query = f"""
        SELECT photo_id, coalesce(s.{row["rank"]}, s.species) AS name, license, attribution, size, file
        FROM photos JOIN species AS s USING (species_id) JOIN downloads USING (photo_id)
        WHERE status = 'ok' AND size = ? AND license IS NOT NULL AND list_contains(?, name) ORDER BY hash(photo_id)
    """
    photos = database.frame(query, [config.photos.size, losing["value"].to_list() or [""]])
    photos = photos.join(ranks, on="photo_id", maintain_order="left")
    is_right = pl.col("rank").eq_missing(1)
    folder = database.release.store.photos(config.photos.size)
    # What the model gets right at home, beside what it gets wrong away.
    telling = photos.filter(pl.col("guess").is_not_null(), is_right != pl.col("is_shifted"))
    for name, at_home, away in losing.select("value", "in_domain", "shifted").iter_rows():
        shown = telling.filter(name=name).group_by("is_shifted", maintain_order=True).head(PHOTOS_A_SIDE)
        if len(shown):
            shown = pl.concat(with_images(folder / str(file), rows) for (file,), rows in shown.group_by("file"))
            examples = [
                _example(each, row, names) for each in shown.sort("is_shifted", "photo_id").iter_rows(named=True)
            ]
            yield Loser(f"{name}: {at_home:.0%} right in {row['train']}, and {away:.0%} in {row['test']}", examples)


def _example(photo: dict[str, Any], pair: dict[str, Any], names: dict[int, str]) -> Example:
    """The photo is encoded anew, so that nothing of the file but its pixels is in the page."""
    image = Image.fromarray(images.decode(photo["image"], SIDE_PIXELS))
    image.thumbnail((SIDE_PIXELS, SIDE_PIXELS))
    jpeg = BytesIO()
    image.save(jpeg, "JPEG", quality=80)
    credit = ", ".join(filter(None, [photo["attribution"], photo["license"], f"photo {photo['photo_id']}"]))
    taken_for = names.get(photo["guess"], "a class that is not in this release") if photo["is_shifted"] else None
    return Example(jpeg.getvalue(), pair["test" if photo["is_shifted"] else "train"], taken_for, credit)
