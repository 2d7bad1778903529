"""The steps of the jobs, most of them DataFrame transforms."""
