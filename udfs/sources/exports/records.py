"""Turns an export's rows into those of a dump: observations and their photos."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, get_args

import polars as pl

from divshift.errors import InputError
from divshift.tables import values
from divshift.tables.conversion import Converter, Signs, as_text
from divshift.tables.kind import AmbiguousValue
from divshift.udfs.sources.carried import GBIF_KEYS, PREFIX
from divshift.udfs.sources.cleaning import apply_rules, row_rules, tidy
from divshift.udfs.sources.dump.pieces import TABLES
from divshift.udfs.sources.exports import days, keys, media, places, presence
from divshift.udfs.sources.exports.fields import FIELDS, NAMING, PLACE
from divshift.udfs.sources.exports.observers import observer_ids
from divshift.udfs.sources.exports.opening import Records
from divshift.udfs.sources.exports.portals import Code
from divshift.udfs.sources.exports.sample import readable_titles
from divshift.udfs.sources.exports.tables.table import Batch
from divshift.udfs.sources.scan import BLANKED, CANDIDATES, Output, ScanPlan

# iNaturalist moves an obscured record anywhere in a cell of 0.2 degrees.
OBSCURED_M = 30_000


class Unsurveyed(Exception):
    """A value has two meanings until the whole table has been looked at."""


class RecordReader:
    """Reads pieces of one table. `number` tells it from the source's other tables."""

    def __init__(
        self,
        plan: ScanPlan,
        records: Records,
        number: int,
        signs: Signs | None,
        with_gbif_keys: bool,
        with_owners: bool,
    ) -> None:
        self.plan = plan
        self.records = records
        self.layout = records.layout
        self.number = number
        self.with_owners = with_owners
        self.gbif_keys = list(GBIF_KEYS) if with_gbif_keys else []
        self.converter = Converter(FIELDS, _unsurveyed, plan.source.date_order, signs)
        fields = self.layout.columns
        self.of_place = {field: column for field, column in fields.items() if field in PLACE}
        self.of_rest = {field: column for field, column in fields.items() if field not in PLACE}
        coded = [column for columns in self.layout.codes.values() for column in columns]
        others = [*coded, *self.layout.carried.values(), *filter(None, [records.key])]
        self.used = list(dict.fromkeys([*fields.values(), *others]))
        # A name's bytes tell observers apart in any encoding. It is only ever shown as a photo's credit.
        unshown = [] if "image_url" in fields else [fields.get("observer")]
        self.checked = [column for column in self.used if column not in unshown or column in others]
        # Records with no global id are told apart by all of their cells.
        self.columns = self.used if self.layout.has_global_ids else list(readable_titles(records.table))
        self.rest = [column for column in self.columns if column not in self.of_place.values() or column in others]

    def outputs(self, piece: Any) -> Iterator[Output]:
        return map(self._output, self.records.table.batches(piece, self.columns, self.checked))

    def signs(self, piece: Any) -> Counter[str]:
        """Find what each field shows of its spelling, as keys `table field sign`."""
        found = Counter[str]()
        for batch in self.records.table.batches(piece, self.used, ()):
            shown = self.converter.signs_in(batch.read(self.used, None).select(**self.layout.columns))
            found.update(f"{self.number} {field} {sign}" for field, signs in shown.items() for sign in signs)
        return found

    def _output(self, batch: Batch) -> Output:
        counts = Counter[str](malformed=len(batch.malformed))
        place_cells = batch.read(list(dict.fromkeys(self.of_place.values())), None).select(**self.of_place)
        place_values, unread = self._values(place_cells)
        counts.update({BLANKED + field: int(rows.sum()) for field, rows in unread.items()})
        located = places.located(place_values, self.layout.crs, self.layout.hemispheres)
        is_near = self._is_near(located, counts)
        located = located.filter(is_near)
        rows, naming = self._records(batch.read(self.rest or self.columns, is_near), located, counts)

        rules = self._own_rules() | row_rules(self.plan.filters, self.plan.today)
        passing, dropped = apply_rules(rows, rules)
        counts.update(dropped)
        kept = [*TABLES["observations"], *self.gbif_keys, *(PREFIX + name for name in self.layout.carried), *CANDIDATES]
        frames = {
            "observations": tidy(passing.select(kept)),
            "malformed/observations": batch.malformed,
            "photos": media.photos(rows),
            "keys": keys.as_hashes(rows.select(CANDIDATES)),
            f"naming/{self.number}": naming,
        }
        if self.with_owners:
            frames["owners"] = passing.select("record", "observation_uuid", *CANDIDATES).drop_nulls("record")
        counts.update(photos=len(frames["photos"]), without_id=len(frames["keys"]))
        return frames, counts

    def _is_near(self, located: pl.DataFrame, counts: Counter[str]) -> pl.Series:
        """Those with no place or a far one are counted before any other rule, and read no further."""
        has_place = located["latitude"].is_not_null()
        is_near = has_place & pl.Series(self.plan.cover.holds(*(each.fill_null(0).to_numpy() for each in located)))
        counts["rows"] = len(located) + counts["malformed"]
        counts["no_coordinates"] = located["latitude"].null_count()
        counts["outside_regions"] = int((has_place & ~is_near).sum())
        return is_near

    def _records(
        self, cells: pl.DataFrame, located: pl.DataFrame, counts: Counter[str]
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Give the rows with the columns of a dump's observations, and the distinct ways in which they name taxa."""
        written = located.hstack([cells[column].alias(field) for field, column in self.of_rest.items()])
        if "observed_on" in self.layout and not self.layout.portal.utc_is_local:
            written = written.with_columns(days.in_local_time(as_text(written["observed_on"]), located))
        # Names are tidied later, once each.
        as_written = [field for field in self.of_rest if NAMING.get(field) is values.TEXT]
        read, unread = self._values(written.drop(*located.columns, *as_written))
        said = written.with_columns(read.get_columns())
        blank = {field: kind.usual(pl.lit(None, pl.String)) for field, kind in FIELDS.items() if field not in said}
        rows = said.with_columns(**blank, **self._coded(cells), **self._carried(cells))

        naming = said.with_columns(table=self.number).select("table", *(field for field in NAMING if field in said))
        naming = naming.with_columns(naming=naming.hash_rows().reinterpret(signed=True))
        day = days.day_of(rows, "day" in self.layout)
        is_impossible = ~days.is_possible(day, self.plan.today).fill_null(True)
        unread["observed_on"] = is_impossible | (day.is_null() & unread.get("observed_on", False))
        counts.update({BLANKED + field: int(cells.sum()) for field, cells in unread.items()})
        rows = rows.with_columns(
            keys.global_keys(rows, self.layout.portal),
            taxon_id=naming["naming"],
            observed_on=day.set(is_impossible, None),
            observer_id=pl.col("user_id").fill_null(observer_ids(rows["observer"])),
            positional_accuracy=_public_accuracy(),
            quality_grade=self._grade(),
            attribution=pl.coalesce("user_name", "observer"),
            url="image_url",
            license=pl.lit(None, pl.String),
        )
        if self.with_owners:
            rows = rows.with_columns(record=self._record_key(cells))
        if rows["observation_uuid"].has_nulls():
            unused = cells.drop(self.layout.columns.values(), strict=False)
            candidates = keys.candidate_keys(rows, said, unused, self.layout.portal)
        else:
            candidates = keys.no_candidates(len(rows))
        return rows.hstack(candidates), naming.filter(pl.col("naming").is_first_distinct())

    def _values(self, cells: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, pl.Series]]:
        """Give the values, and which cells of each field could not be read. Those are left blank."""
        try:
            return self.converter.convert(cells)
        except AmbiguousValue as doubt:
            title = self.records.table.titles[self.layout.columns[doubt.column]]
            where = self.records.table.path
            raise InputError(f"{where}: {title} {doubt.value} can be read in two ways. {doubt.fix}") from None

    def _coded(self, cells: pl.DataFrame) -> dict[str, pl.Expr]:
        def says(reason: Code) -> pl.Expr:
            patterns = self.layout.codes.get(reason, {})
            matches = (_matching(cells[column], pattern) for column, pattern in patterns.items())
            return pl.any_horizontal(False, *map(pl.lit, matches))

        return {reason: says(reason) for reason in get_args(Code)}

    def _carried(self, cells: pl.DataFrame) -> dict[str, pl.Series]:
        as_cell = values.TEXT.usual(pl.first())
        carried = self.layout.carried.items()
        return {
            PREFIX + name: as_text(cells[column]).to_frame().select(as_cell).to_series() for name, column in carried
        }

    def _own_rules(self) -> dict[str, pl.Expr]:
        coded = {reason: pl.col(reason) for reason in ("rejected", "not_wild", "wrong_place")}
        return {"absent": pl.col("absent") | presence.is_absent()} | coded

    def _grade(self) -> pl.Expr:
        """iNaturalist hands only research grade to others, such as GBIF."""
        is_theirs = keys.INATURALIST_ID.is_not_null() | (pl.col("institution_code").str.to_lowercase() == "inaturalist")
        handed_on = pl.when(is_theirs & (not self.layout.portal.has_every_grade)).then(
            pl.lit("research", values.GRADES)
        )
        return pl.coalesce("quality_grade", handed_on, pl.lit(self.plan.source.grade, values.GRADES))

    def _record_key(self, cells: pl.DataFrame) -> pl.Expr:
        if self.records.key:
            return pl.lit(as_text(cells[self.records.key]).str.strip_chars())
        return pl.coalesce(pl.col("gbif_id").cast(pl.String), "id", "occurrence_id")


def _unsurveyed() -> Signs:
    raise Unsurveyed


def _matching(cells: pl.Series, pattern: str) -> pl.Series:
    return as_text(cells).str.strip_chars().str.contains(f"(?i){pattern}").fill_null(False)


def _public_accuracy() -> pl.Expr:
    hidden = pl.col("geoprivacy", "taxon_geoprivacy").str.to_lowercase().is_in(["obscured", "private"])
    obscured = pl.when(pl.any_horizontal("coordinates_obscured", hidden)).then(OBSCURED_M)
    return pl.coalesce("public_positional_accuracy", obscured, "positional_accuracy")
