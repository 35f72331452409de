"""Messages for names that do not exist."""

from collections.abc import Iterable
from difflib import get_close_matches

_MOST_LISTED = 20


def nearest(name: object, known: Iterable[str]) -> str | None:
    """The known name that `name` is most likely a slip for."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    matches = get_close_matches(str(name).casefold(), by_folded, n=1)
    return by_folded[matches[0]] if matches else None


def no_such(what: str, name: object, known: Iterable[str]) -> str:
    """For example: no array named 'wieghts'; did you mean 'weights'? Choose from: ..."""
    names = list(known)
    match = nearest(name, names)
    listed = ", ".join(names[:_MOST_LISTED]) + (", ..." if len(names) > _MOST_LISTED else "")
    question = f"; did you mean {match!r}?" if match else "."
    choices = f"Choose from: {listed}" if names else "There are none."
    return f"no {what} named {name!r}{question} {choices}"
