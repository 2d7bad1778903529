"""iNaturalist Open Data."""
