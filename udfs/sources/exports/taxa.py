"""Places an export's taxa: against iNaturalist's table if there is one, and otherwise by the file's own ranks."""

from typing import Any

import polars as pl
from upath import UPath

from divshift.config import Filters
from divshift.tables import values
from divshift.tables.delimited import Column, read_whole
from divshift.tables.values import plain_names
from divshift.udfs.sources.dump.pieces import TABLES
from divshift.udfs.sources.exports.layouts import RANKS, Layout
from divshift.udfs.sources.exports.names import ABOVE_SPECIES, CROSS, DOUBT, EPITHET, parse_name
from divshift.udfs.sources.exports.needs import clade_name
from divshift.udfs.sources.taxa import SPECIES, roll_up

TAXON_FIELDS = ["taxon_id", "name", "species", "genus", "family", "lineage", "own_id"]
NAMING = ("scientific_name", "verbatim_name", "qualifier", "taxon_rank", "verbatim_rank", "species", "hybrid", "family")


def with_taxa(rows: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """Settle `TAXON_FIELDS`, and whether the name is `doubtful`. A taxon with no id gets one from its name."""
    if layout.is_challenge:
        name = pl.format("species {}", "species_id")
        return rows.with_columns(
            # A test point is of some species, which is not told.
            taxon_id=pl.col("species_id").fill_null(-1),
            name=name,
            species=name,
            doubtful=pl.lit(False),
            lineage=pl.lit(""),
            own_id="species_id",
            inaturalist_id=pl.lit(None, pl.Int64),
        )
    rows = rows.with_columns(pl.col(*{*RANKS, *NAMING}).str.normalize("NFKC").str.replace_all(r"\s+", " "))
    distinct = rows.select(*NAMING, "genus").unique()
    settled = [_settle(row, layout) for row in distinct.iter_rows(named=True)]
    schema = {
        "name": pl.String,
        "_species": pl.String,
        "_genus": pl.String,
        "doubtful": pl.Boolean,
        "as_ranked": pl.Boolean,
    }
    rows = rows.join(
        distinct.hstack(pl.DataFrame(settled, schema, orient="row")),
        on=distinct.columns,
        nulls_equal=True,
        maintain_order="left",
    ).with_columns(species="_species", genus="_genus")
    taxon_key = pl.when("as_ranked").then(pl.col("gbif_taxon_key").cast(pl.Int64, strict=False))
    species_key = pl.when("as_ranked").then(pl.col("gbif_species_key").cast(pl.Int64, strict=False))
    # A complex has the name of its best-known species.
    is_namesake = pl.col("species").is_null() & pl.col("name").str.contains(" ")
    distinct_name = pl.when(is_namesake).then(pl.format("{}?", "name")).otherwise("name")
    named = values.stable_ids(rows.select(distinct_name).to_series())
    inaturalist_id = pl.when(~pl.col("doubtful")).then("taxon_id")
    return rows.with_columns(
        inaturalist_id=inaturalist_id,
        taxon_id=pl.coalesce(inaturalist_id, taxon_key, named),
        own_id=species_key,
        lineage=pl.concat_str(*RANKS, "iconic_taxon_name", separator="/", ignore_nulls=True),
    )


def _settle(row: dict[str, Any], layout: Layout) -> tuple[str | None, str | None, str | None, bool, bool]:
    """Return a record's name, species and genus, whether it is doubtful, and whether it follows the file's ranks."""
    ranked = row["species"]
    if ranked and row["genus"] and " " not in ranked and EPITHET.fullmatch(ranked):
        ranked = f"{row['genus']} {ranked}"
    written = row["scientific_name"] or ranked or row["genus"] or row["family"] or None
    name = parse_name(written, not layout.is_website)
    verbatim = parse_name(row["verbatim_name"])
    doubtful = name.doubtful or verbatim.doubtful or bool(DOUBT.search(row["qualifier"] or ""))
    doubtful |= bool(ABOVE_SPECIES.search(row["verbatim_rank"] or ""))
    formula = next((each.species for each in (name, verbatim) if each.formula), None)
    is_hybrid = CROSS in (name.species or "")
    if doubtful or (ABOVE_SPECIES.search(row["taxon_rank"] or "") and not formula):
        species = None
    elif layout.has_ranked_species:
        own = parse_name(ranked or row["hybrid"], has_authors=False)
        if formula or own.species:
            species = formula or own.species
        elif is_hybrid:
            species = name.species
        else:
            species = None if own.doubtful else ranked
    else:
        species = name.species
    as_ranked = not (doubtful or formula)
    genus = row["genus"] or (name.genus if written and " " in written else None)
    # Only iNaturalist's names have no authors to vary.
    settled_name = written if layout.is_website else (species or written)
    return settled_name, species, genus, doubtful, as_ranked


class TaxaTable:
    def __init__(self, path: UPath, filters: Filters) -> None:
        taxa = read_whole(path, TABLES["taxa"] | {"active": Column(values.FLAG, may_be_absent=True)}).drop("line")
        self.lookup, self.species = roll_up(taxa, filters)
        # A name may belong to a plant and to an animal, or to an old taxon and its successor.
        best_first = [name for name in ("in_clade", "active", "taxon_id") if name in (*taxa.columns, "in_clade")]
        by_name = taxa.join(self.lookup, on="taxon_id").sort(best_first, descending=True, nulls_last=True)
        keys = {"key": _matched_by(pl.col("name")), "is_species": pl.col("rank_level") <= SPECIES}
        self.by_name = by_name.select(**keys, named="taxon_id").unique(list(keys), keep="first")

    def match(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Match taxa by iNaturalist's id, or else by name.

        A species matches only a species, and anything else matches only a wider taxon.
        """
        is_species = pl.col("species").is_not_null()
        known = pl.when(pl.col("inaturalist_id").is_in(self.lookup["taxon_id"].implode())).then("inaturalist_id")
        rows = rows.with_columns(found=known, is_species=is_species)
        for name in (pl.col("name"), pl.when(is_species).then("species").otherwise("genus")):
            keyed = rows.with_columns(key=_matched_by(name))
            named = keyed.join(self.by_name, on=["key", "is_species"], how="left", maintain_order="left")
            rows = named.with_columns(found=pl.coalesce("found", "named")).drop("named")
        return rows.with_columns(taxon_id="found")


def _matched_by(names: pl.Expr) -> pl.Expr:
    """Return the key by which names are matched. It has no hybrid's sign, since GBIF leaves that out."""
    return plain_names(names).str.replace(rf"^{CROSS} ?", "").str.replace(rf"^(\S+) [{CROSS}x] (\S+)$", "${1} ${2}")


def from_own_ranks(taxa: pl.DataFrame, filters: Filters) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Make the two tables that `roll_up` makes, from `TAXON_FIELDS`.

    A species' id is GBIF's key, or else the id of a row that is just that species.
    """
    name = clade_name(filters.taxon)[0]
    taxa = (
        taxa.drop_nulls("taxon_id")
        .sort(TAXON_FIELDS, nulls_last=True)
        .unique("taxon_id", keep="first", maintain_order=True)
    )
    lineage = pl.concat_str(pl.lit(""), "lineage", "species", "name", pl.lit(""), separator="/", ignore_nulls=True)
    named_alike = pl.col("taxon_id").filter(pl.col("name") == pl.col("species"))
    own_id = pl.coalesce(pl.col("own_id").min(), named_alike.min()).over("species")
    taxa = taxa.with_columns(
        in_clade=lineage.str.to_lowercase().str.contains(f"/{name.lower()}/", literal=True) | filters.takes_every_taxon,
        species_id=pl.when(pl.col("species").is_not_null()).then(own_id).fill_null(values.stable_ids(taxa["species"])),
        genus_id=values.stable_ids(taxa["genus"]),
        family_id=values.stable_ids(taxa["family"]),
    )
    species = taxa.drop_nulls("species_id").unique("species_id", keep="first")
    columns = ["species_id", "species", "genus_id", "genus", "family_id", "family"]
    return taxa.select("taxon_id", "in_clade", "species_id"), species.select(columns)


def with_challenge_names(species: pl.DataFrame, path: UPath) -> pl.DataFrame:
    """Name GeoLifeCLEF's species. Its names are not unique, so they only label the ids."""
    columns = {"species_id": Column(values.INTEGER, may_be_blank=False), "gbif_species_name": Column(values.TEXT)}
    named = species.join(read_whole(path, columns).unique("species_id", keep="first"), on="species_id", how="left")
    return named.with_columns(species=pl.coalesce("gbif_species_name", "species")).select(species.columns)
