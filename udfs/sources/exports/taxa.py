"""Places an export's taxa: against iNaturalist's table if there is one, and otherwise by the file's own ranks."""

import polars as pl
from upath import UPath

from divshift.tables import values
from divshift.tables.delimited import Column, read_whole
from divshift.tables.values import plain_names
from divshift.udfs.sources.dump.pieces import TABLES
from divshift.udfs.sources.exports.finding import EVERYTHING, clade_name
from divshift.udfs.sources.taxa import roll_up

TAXON_FIELDS = ["taxon_id", "name", "species", "genus", "family", "lineage"]


class TaxaTable:
    def __init__(self, path: UPath, clade: int | str) -> None:
        taxa = read_whole(path, TABLES["taxa"] | {"active": Column(values.FLAG, may_be_absent=True)}).drop("line")
        self.lookup, self.species = roll_up(taxa, clade)
        # A name may belong to a plant and to an animal, or to an old taxon and its successor.
        best_first = [name for name in ("in_clade", "active", "taxon_id") if name in (*taxa.columns, "in_clade")]
        by_name = taxa.join(self.lookup, on="taxon_id").sort(best_first, descending=True, nulls_last=True)
        self.by_name = by_name.select(key=plain_names(pl.col("name")), named="taxon_id").unique("key", keep="first")

    def match(self, rows: pl.DataFrame) -> pl.DataFrame:
        """By id, else by name, else by the name of the species."""
        for column in ("name", "species"):
            unknown = ~pl.col("taxon_id").is_in(self.lookup["taxon_id"].implode()).fill_null(False)
            named = rows.with_columns(key=plain_names(pl.col(column))).join(
                self.by_name, on="key", how="left", maintain_order="left"
            )
            rows = named.with_columns(taxon_id=pl.coalesce(pl.when(unknown).then("named"), "taxon_id")).drop(
                "key", "named"
            )
        return rows


def from_own_ranks(taxa: pl.DataFrame, clade: int | str) -> tuple[pl.DataFrame, pl.DataFrame]:
    """As `roll_up`, from `TAXON_FIELDS`. A species has the id of a row that is just that species, if there is one."""
    name = clade_name(clade)[0]
    taxa = (
        taxa.drop_nulls("taxon_id")
        .sort(TAXON_FIELDS, nulls_last=True)
        .unique("taxon_id", keep="first", maintain_order=True)
    )
    lineage = pl.concat_str(pl.lit(""), "lineage", "species", "name", pl.lit(""), separator="/", ignore_nulls=True)
    own_id = pl.col("taxon_id").filter(pl.col("name") == pl.col("species")).min().over("species")
    taxa = taxa.with_columns(
        in_clade=lineage.str.to_lowercase().str.contains(f"/{name.lower()}/", literal=True) | (name == EVERYTHING),
        species_id=own_id.fill_null(values.stable_ids(taxa["species"])),
        genus_id=values.stable_ids(taxa["genus"]),
        family_id=values.stable_ids(taxa["family"]),
    )
    species = taxa.drop_nulls("species_id").unique("species_id", keep="first")
    columns = ["species_id", "species", "genus_id", "genus", "family_id", "family"]
    return taxa.select("taxon_id", "in_clade", "species_id"), species.select(columns)


def with_challenge_names(species: pl.DataFrame, path: UPath) -> pl.DataFrame:
    """GeoLifeCLEF's names are not unique, so they only label the ids."""
    columns = {"species_id": Column(values.INTEGER, may_be_blank=False), "gbif_species_name": Column(values.TEXT)}
    named = species.join(read_whole(path, columns).unique("species_id", keep="first"), on="species_id", how="left")
    return named.with_columns(species=pl.coalesce("gbif_species_name", "species")).select(species.columns)
