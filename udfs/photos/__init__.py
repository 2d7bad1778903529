"""Fetches photos, cuts patches, and packs both into shards."""
