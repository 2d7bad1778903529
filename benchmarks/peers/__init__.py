"""The same work as skilled users of other tools would write it.

The builds write `observations` and `photos` alone. They keep no funnel, check no rows and draw no partitions.
"""
