"""The steps of fetching and packing photos."""
