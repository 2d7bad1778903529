"""Rolls each taxon up to its species, genus and family."""

import polars as pl

from divshift.config import Filters
from divshift.errors import InputError, some

# iNaturalist's rank levels. Hybrids have the level of what they are hybrids of.
SPECIES = 10
GENUS = 20
FAMILY = 30


def one_row_each(rows: pl.DataFrame, key: str) -> pl.DataFrame:
    """A lookup table may repeat a row, but it may not contradict itself."""
    if rows[key].n_unique() < len(rows):
        rows = rows.unique(maintain_order=True)
        clashes = rows.filter(pl.col(key).is_duplicated())
        if len(clashes):
            raise InputError(f"The dump has different rows for {key} {clashes[key][0]}. Remove all but one.")
    return rows


def roll_up(taxa: pl.DataFrame, filters: Filters) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return two tables: whether each taxon is in the clade and which species it is, and those species' names."""
    taxa = one_row_each(taxa, "taxon_id").with_columns(
        lineage=pl.concat_str(pl.lit(""), "ancestry", "taxon_id", pl.lit(""), separator="/", ignore_nulls=True)
    )
    clade = filters.taxon
    if isinstance(clade, str):
        named = taxa.filter(pl.col("name").str.to_lowercase() == clade.lower())["taxon_id"]
        if len(named) > 1:
            raise InputError(f"The taxa {some(named.sort())} are all named {clade}. Set filters.taxon to one's id.")
        clade = named[0] if len(named) else clade
    in_clade = pl.col("lineage").str.contains(f"/{clade}/", literal=True) | filters.takes_every_taxon
    members = taxa.filter(in_clade)
    if members.is_empty():
        raise InputError(f"The dump's taxa table has no taxon {clade}. Set filters.taxon to an iNaturalist id.")

    ranked = taxa.filter(pl.col("rank_level").is_in([float(SPECIES), float(GENUS), float(FAMILY)]))
    ancestors = (
        members.select("taxon_id", ancestor=pl.col("lineage").str.split("/"))
        .explode("ancestor")
        .with_columns(pl.col("ancestor").cast(pl.Int64, strict=False))
        .join(ranked.select("rank_level", "name", ancestor="taxon_id"), on="ancestor", maintain_order="left")
    )

    def nearest(level: int, rank: str) -> pl.DataFrame:
        at_level = ancestors.filter(pl.col("rank_level") == level).unique("taxon_id", keep="last")
        return at_level.select("taxon_id", pl.col("ancestor").alias(f"{rank}_id"), pl.col("name").alias(rank))

    names = nearest(SPECIES, "species")
    lookup = taxa.select("taxon_id", in_clade=in_clade).join(names.drop("species"), on="taxon_id", how="left")
    species = (
        names.join(nearest(GENUS, "genus"), on="taxon_id", how="left")
        .join(nearest(FAMILY, "family"), on="taxon_id", how="left")
        .sort("species_id", pl.col("taxon_id") != pl.col("species_id"), "taxon_id")
        .unique("species_id", keep="first", maintain_order=True)
        .drop("taxon_id")
    )
    return lookup, species
