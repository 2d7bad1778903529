"""An audit's tables for the report."""

from collections.abc import Iterator

from divshift.query.database import Database
from divshift.report.tables import ReportTable


def gaps_table(database: Database) -> ReportTable:
    query = "SELECT rank, round(latitude, 5) AS latitude, round(longitude, 5) AS longitude, reason FROM gaps ORDER BY 1"
    caption = "The middles of the cells that are most worth a visit. Nothing is known here of who may enter them."
    return ReportTable("gaps", "Where to look next", caption, database.frame(query), decimals=5)


def audit_tables(database: Database) -> Iterator[ReportTable]:
    shares = """
        SELECT kind, name, value, region, records, available, share, low, high, significant AS beyond_noise FROM shares
        WHERE {} ORDER BY kind != 'partition'
    """
    caption = "Each class's share of what was available, and of the records, with the interval of the latter."
    yield ReportTable("shares", "Every share", caption, database.frame(shares.format("region IS NULL")).drop("region"))
    by_region = database.frame(shares.format("region IS NOT NULL")).drop("kind", "name")
    yield ReportTable("shares-by-region", "Spatial partitions in each region", caption, by_region)
    caption = "The ratio of the density of visits at each value to that at its reference, with its interval."
    terms = database.frame("SELECT * RENAME (significant AS beyond_noise) FROM effort")
    yield ReportTable("effort", "The model of effort", caption, terms)
