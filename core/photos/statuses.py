"""What can come of asking for a photo."""

from dataclasses import dataclass
from enum import StrEnum

RUNS_BEFORE_GIVING_UP = 5
# What `fetched` has for a failure while the source was down. It stands as unavailable, and is no step to giving up.
OUTAGE = "outage"


class Status(StrEnum):
    OK = "ok"
    NOT_FOUND = "not_found"
    NOT_IMAGE = "not_image"
    TOO_LARGE = "too_large"
    # The one passing failure: a time-out, a broken connection or a server's error.
    UNAVAILABLE = "unavailable"
    # Unavailable in run after run. It is still asked for, but nothing waits for it any more.
    GIVEN_UP = "given_up"
    # Its address is on a host that the config does not list.
    NOT_ALLOWED = "not_allowed"
    # `prune` erased it, since only an old run's release had it. It is asked for again, but nothing waits for it.
    WITHDRAWN = "withdrawn"


@dataclass(frozen=True)
class Reply:
    """What the source says of a photo that is not to be kept."""

    status: Status
    checksum: int | None
