"""The steps of a build, an import and a refresh."""
