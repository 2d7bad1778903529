"""What can come of asking for a photo."""

from enum import StrEnum


class Status(StrEnum):
    OK = "ok"
    NOT_FOUND = "not_found"
    NOT_IMAGE = "not_image"
    TOO_LARGE = "too_large"
    # The one passing failure: a time-out, a broken connection or a server's error.
    UNAVAILABLE = "unavailable"
