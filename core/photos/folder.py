"""A user's folder of photos, and what is known of each: from PlantCLEF's XML beside it, or from a table."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import polars as pl
from PIL import Image
from upath import UPath

from divshift.errors import InputError, first_line
from divshift.io.threads import map_ahead, usable_cores
from divshift.photos import images
from divshift.tables import values
from divshift.tables.delimited import Column, read_whole, refuse_rows
from divshift.tables.plantclef_xml import read_records

ENDINGS = (".jpg", ".jpeg", ".png", ".gif", ".webp", ".bmp", ".tif", ".tiff", ".heic")
MAX_BYTES = 256 << 20
DETAILS = {
    "file": Column(values.TEXT, may_be_blank=False),
    "observation": Column(values.TEXT, may_be_absent=True),
    "latitude": Column(values.LATITUDE, may_be_absent=True),
    "longitude": Column(values.LONGITUDE, may_be_absent=True),
}


@dataclass
class PhotoFolder:
    """`rows` numbers the photos downwards from -1, so that they are never taken for a store's."""

    folder: UPath
    rows: pl.DataFrame
    unreadable: dict[int, str] = field(default_factory=dict)

    @classmethod
    def at(cls, folder: UPath, details: UPath | None = None) -> "PhotoFolder":
        names = sorted(name.removeprefix(f"{folder.path}/") for name in folder.fs.find(folder.path))
        photos = [name for name in names if name.lower().endswith(ENDINGS) and "/." not in f"/{name}"]
        if not folder.is_dir() or not photos:
            raise InputError(f"{folder}: this is no folder with photos ({', '.join(ENDINGS)}). Check the path.")
        rows = pl.DataFrame({"photo_id": range(-1, -1 - len(photos), -1), "file": photos})
        known = _from_table(details, rows) if details else _from_xml(folder, photos, set(names))
        absent = {"observation": pl.String, "latitude": pl.Float64, "longitude": pl.Float64}
        known = known.with_columns(pl.lit(None, kind).alias(name) for name, kind in absent.items() if name not in known)
        rows = rows.join(known.select(list(DETAILS)), on="file", how="left", maintain_order="left")
        return cls(folder, rows.with_columns(pl.col("observation").fill_null(pl.format("/{}", "file"))))

    def read(self, at_least: int) -> Iterator[tuple[int, images.Pixels]]:
        """Yield the photos that decode, upright. The others are noted in `unreadable`."""

        def decode(photo: tuple[int, str]) -> images.Pixels | None:
            photo_id, name = photo
            try:
                with (self.folder / name).open("rb") as file:
                    return images.decode(file.read(MAX_BYTES), at_least)
            except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
                self.unreadable[photo_id] = first_line(error).partition(" <")[0]
                return None

        decoded = map_ahead(decode, self.rows.select("photo_id", "file").iter_rows(), usable_cores())
        for photo_id, pixels in zip(self.rows["photo_id"], decoded, strict=True):
            if pixels is not None:
                yield photo_id, pixels
        if len(self.unreadable) == len(self.rows):
            raise InputError(
                f"{self.folder}: none of its photos can be read ({self.unreadable[-1]}). Save them as JPEG."
            )


def _from_table(path: UPath, photos: pl.DataFrame) -> pl.DataFrame:
    rows = read_whole(path, DETAILS)
    refuse_rows(
        rows.join(photos, on="file", how="anti"), path, "the folder has no {file}. Give its path below the folder."
    )
    refuse_rows(rows.filter(~pl.col("file").is_first_distinct()), path, "{file} has a row already. Keep one.")
    if not {"latitude", "longitude"} <= set(rows.columns) and "observation" not in rows.columns:
        raise InputError(f"{path}: it has neither latitude and longitude nor observation. Add or rename the columns.")
    return rows


def _from_xml(folder: UPath, photos: list[str], names: set[str]) -> pl.DataFrame:
    xml_of = {photo: f"{photo.rpartition('.')[0]}.xml" for photo in photos}
    described = {xml: photo for photo, xml in xml_of.items() if xml in names}
    records, malformed = read_records(folder, list(described))
    if len(malformed):
        raise InputError(f"{malformed['file'][0]}: {malformed['reason'][0]}. Mend or remove it.")
    return records.select("latitude", "longitude", observation="observationid", file=pl.col("xml").replace(described))
