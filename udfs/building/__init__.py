"""What the tasks of a build do to their share of the rows."""
