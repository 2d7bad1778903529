"""Places an export's taxa: against iNaturalist's table if there is one, and otherwise by the file's own ranks."""

from collections import Counter
from functools import cache, reduce
from typing import Any

import polars as pl
from upath import UPath

from divshift.config import Filters
from divshift.io import files
from divshift.tables import values
from divshift.tables.conversion import as_text
from divshift.tables.delimited import Column, read_whole
from divshift.tables.values import plain_names
from divshift.udfs.sources.dump.pieces import TABLES
from divshift.udfs.sources.exports.fields import NAMING, RANKS
from divshift.udfs.sources.exports.layouts import Layout
from divshift.udfs.sources.exports.names import ABOVE_SPECIES, CROSS, DOUBT, UNNAMED, WITH_AUTHOR, Name, parse_name
from divshift.udfs.sources.exports.needs import clade_name
from divshift.udfs.sources.scan import SETTLED_TAXON, ScanPlan, save_taxa
from divshift.udfs.sources.taxa import SPECIES, roll_up

TAXON_FIELDS = ["taxon_id", "name", "species", "genus", "family", "realm", "lineage", "own_id"]
# A name is unique only under one Code. Kingdoms that authorities draw differently, such as Chromista, tell nothing.
REALMS = {"animalia": "animal", "metazoa": "animal", "plantae": "plant", "viridiplantae": "plant", "fungi": "fungus"}
SETTLED = {"name": pl.String, "species": pl.String, "genus": pl.String, "doubtful": pl.Boolean, "as_ranked": pl.Boolean}
SAYS_THE_NAME = [field for field in NAMING if field not in RANKS or field in ("genus", "family")]


def settle_taxa(plan: ScanPlan, layouts: list[Layout], species_names: UPath | None) -> Counter[str]:
    """Save the taxon of each distinct way in which the scan found one named."""
    tables = (with_taxa(_distinct_namings(plan, number), layout) for number, layout in enumerate(layouts))
    rows = pl.concat(table.select("naming", "inaturalist_id", *TAXON_FIELDS) for table in tables)
    if plan.source.taxa:
        known = TaxaTable(files.locate(plan.source.taxa), plan.filters)
        rows = known.match(rows)
        lookup, species = known.lookup, known.species
    else:
        lookup, species = from_own_ranks(rows.select(TAXON_FIELDS), plan.filters)
    by_naming = rows.select("naming", "taxon_id").join(lookup, on="taxon_id", how="left")
    by_naming = by_naming.rename({"naming": "taxon_id", "taxon_id": SETTLED_TAXON})
    save_taxa(plan, by_naming, with_challenge_names(species, species_names) if species_names else species)
    return Counter()


def _distinct_namings(plan: ScanPlan, table: int) -> pl.DataFrame:
    frames = map(files.read_parquet, plan.raw_files(f"naming/{table}"))
    rows = reduce(lambda known, more: pl.concat([known, more.join(known, on="naming", how="anti")]), frames)
    rows = rows.unique("naming")

    def tidied(field: str) -> pl.Expr:
        if field not in rows.columns:
            return NAMING[field].usual(pl.lit(None, pl.String))
        if NAMING[field] is not values.TEXT:
            return pl.col(field)
        # A spreadsheet quotes text with a comma in it also between tabs, where GBIF quotes nothing.
        text = values.TEXT.usual(pl.lit(as_text(rows[field]))).str.replace(r'(?s)^"(.*,.*)"$', "${1}")
        return text.str.normalize("NFKC").str.replace_all(r"\s+", " ")

    return rows.with_columns(tidied(field).alias(field) for field in NAMING)


def with_taxa(rows: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """Settle `TAXON_FIELDS`. A taxon with no id gets one from its name."""
    realm = pl.col("kingdom").str.to_lowercase().replace_strict(REALMS, default=None, return_dtype=pl.String)
    lineage = pl.concat_str(*RANKS, "iconic_taxon_name", separator="/", ignore_nulls=True)
    rows = rows.with_columns(realm=realm, lineage=lineage)
    if "species_id" in layout or not (layout.has_names or any(rank in layout for rank in RANKS)):
        name = pl.format("species {}", "species_id")
        # A challenge's test point is of some species, which is not told.
        numbered = {"taxon_id": pl.col("species_id").fill_null(-1), "own_id": pl.col("species_id")}
        return rows.with_columns(**numbered, name=name, species=name, inaturalist_id=pl.lit(None, pl.Int64))
    rows = rows.with_columns(_labelled(rows) if "label" in layout else _named(rows, layout))
    rows = rows.with_columns(lineage=pl.concat_str("lineage", "genus", separator="/", ignore_nulls=True))
    taxon_key = pl.when("as_ranked").then(pl.col("gbif_taxon_key").cast(pl.Int64, strict=False))
    species_key = pl.when("as_ranked").then(pl.col("gbif_species_key").cast(pl.Int64, strict=False))
    # A complex has the name of its best-known species.
    is_namesake = pl.col("species").is_null() & pl.col("name").str.contains(" ")
    distinct_name = pl.when(is_namesake).then(pl.format("{}?", "name")).otherwise(_within_realm("name"))
    named = values.stable_ids(rows.select(distinct_name).to_series())
    inaturalist_id = pl.when(~pl.col("doubtful")).then("taxon_id")
    taxon_id = pl.coalesce(inaturalist_id, taxon_key, named)
    return rows.with_columns(inaturalist_id=inaturalist_id, taxon_id=taxon_id, own_id=species_key)


def _within_realm(name: str) -> pl.Expr:
    """Give a name its realm, if the table has it in more than one."""
    is_homonym = pl.col("realm").drop_nulls().n_unique().over(name) > 1
    return pl.when(is_homonym & pl.col("realm").is_not_null()).then(pl.format("{} ({})", name, "realm")).otherwise(name)


def _labelled(rows: pl.DataFrame) -> pl.DataFrame:
    """Each common name or code is a species, in one of its spellings."""
    label = pl.col("label")
    is_doubtful = label.str.contains(f"^{UNNAMED.pattern}(\\s|$)|\\bspp?\\b|\\?").fill_null(False)
    name = label.min().over(plain_names(label))
    species = pl.when(~is_doubtful).then(name)
    return rows.select(name=name, species=species, doubtful=is_doubtful, as_ranked=pl.lit(False))


def _named(rows: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    written = rows.select(pl.coalesce("scientific_name", "ranked_species", "species")).to_series().drop_nulls().unique()
    has_authors = layout.portal.names_have_authors and written.str.contains(WITH_AUTHOR.pattern).any()
    binomials = set(written.str.extract(r"^(\S+ [a-z-]+)").drop_nulls())
    said = rows.select(SAYS_THE_NAME).iter_rows(named=True)
    return pl.DataFrame([_settle(row, layout, has_authors, binomials) for row in said], SETTLED, orient="row")


def _settle(
    row: dict[str, Any], layout: Layout, has_authors: bool, binomials: set[str]
) -> tuple[str | None, str | None, str | None, bool, bool]:
    """Return a record's name, species and genus, whether it is doubtful, and whether it follows the file's ranks."""
    ranked = row["ranked_species"] or row["species"]
    if ranked and row["genus"] and " " not in ranked:
        ranked = f"{row['genus']} {ranked.lower()}"
    written = row["scientific_name"] or row["accepted_name"] or ranked or row["genus"] or row["family"] or None
    # A second word with a capital is an author, unless the table has it as an epithet too.
    name = parse_name(written, has_authors and (written or "").capitalize() not in binomials)
    verbatim = parse_name(row["verbatim_name"])
    doubtful = name.doubtful or verbatim.doubtful or bool(row["qualifier"] and DOUBT.search(row["qualifier"]))
    doubtful |= _is_above_species(row["verbatim_rank"])
    formula = name.species if name.formula else verbatim.species if verbatim.formula else None
    if doubtful or (_is_above_species(row["taxon_rank"]) and not formula):
        species = None
    elif "ranked_species" in layout:
        species = formula or _ranked_species(ranked or row["hybrid"], name)
    else:
        accepted = parse_name(row["accepted_name"])
        name = accepted if accepted.species else name
        species = name.species or (parse_name(ranked).species if " " not in (written or "") else None)
    is_synonym = species and row["accepted_name"] and "ranked_species" not in layout
    genus = name.genus if is_synonym else row["genus"] or (name.genus if written and " " in written else None)
    # Names that have no authors to vary can tell subspecies apart.
    settled_name = written if "taxon_id" in layout else (species or written)
    return settled_name, species, genus, doubtful, not (doubtful or formula)


def _ranked_species(ranked: str | None, name: Name) -> str | None:
    own = parse_name(ranked, has_authors=False)
    if own.species:
        return own.species
    if CROSS in (name.species or ""):
        return name.species
    return None if own.doubtful else ranked


@cache
def _is_above_species(rank: str | None) -> bool:
    return bool(rank and ABOVE_SPECIES.search(rank))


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
    taxa = taxa.with_columns(_species=_within_realm("species"), _genus=_within_realm("genus"))
    named_alike = pl.col("taxon_id").filter(pl.col("name") == pl.col("species"))
    own_id = pl.coalesce(pl.col("own_id").min(), named_alike.min()).over("_species")
    taxa = taxa.with_columns(
        in_clade=lineage.str.to_lowercase().str.contains(f"/{name.lower()}/", literal=True) | filters.takes_every_taxon,
        species_id=pl.when(pl.col("species").is_not_null()).then(own_id).fill_null(values.stable_ids(taxa["_species"])),
        genus_id=values.stable_ids(taxa["_genus"]),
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
