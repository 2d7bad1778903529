"""The errors that users are meant to see, and the wording of messages."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice

# How Java, Python, Rust, C++, PyTorch and the system's loader each say that they were refused memory.
NO_MEMORY_LEFT = re.compile(
    r"MemoryError|insufficient memory|Could not (reserve enough|allocate .*(space|memory))|Cannot allocate memory"
    r"|memory allocation of \d+ bytes|bad_alloc|can't allocate memory|failed to map segment"
    r"|can't start new thread|unable to create native thread|pthread_create failed"
)


class InputError(Exception):
    """A mistake that the user can mend. The message names the file, the cause and the fix."""


class DamagedFile(InputError):
    def __init__(self, path: object, cause: str) -> None:
        super().__init__(f"{path}: the file is damaged ({cause}). Run `divshift verify --repair`.")
        self.path = path
        self.cause = cause


class NotNow(Exception):
    """Nothing is wrong with what was asked, and it may well succeed later."""


class OutOfMemory(NotNow):
    """The work needs more memory than it was given. The message says how to give it more."""


class Problems:
    """Gathers the errors of independent checks, so that the user sees them all at once."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, InputError):
            self.messages.append(str(error))
        return isinstance(error, InputError)

    def raise_any(self) -> None:
        if self.messages:
            raise InputError("\n".join(dict.fromkeys(self.messages)))


def suggest(word: str, choices: Iterable[str]) -> str:
    """Write a sentence that offers the nearest of the choices, or else lists them."""
    known = sorted(choices)
    spellings = {choice.lower(): choice for choice in known}
    if close := get_close_matches(word.lower(), spellings, n=1):
        return f"Did you mean {spellings[close[0]]}?"
    return f"Choose from: {some(known, 30)}." if known else ""


def first_line(error: BaseException) -> str:
    """Give a library's own account of a failure, cut to fit inside one of our messages."""
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")


def some(values: Iterable[object], most: int = 5) -> str:
    """Name the first few of many, for a message."""
    first = list(islice(values, most + 1))
    return ", ".join(map(str, [*first[:most], "..."] if len(first) > most else first))


def printable(text: str) -> str:
    """Names come from data, and must not steer the terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)
