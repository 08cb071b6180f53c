"""Names that people write in any letter case, with or without dashes and underscores."""

import difflib
from collections.abc import Collection

from cordwood_client.errors import InvalidRequest

_LONGEST = 255


def one_of(what: str, given: str, names: Collection[str]) -> str:
    def plain(name: str) -> str:
        return str(name)[:_LONGEST].replace("_", "").replace("-", "").lower()

    spellings = {plain(each): each for each in names}
    if plain(given) not in spellings:
        (near,) = difflib.get_close_matches(plain(given), spellings, n=1, cutoff=0)
        raise InvalidRequest(f"There is no {what} called {given!r:.80}. Did you mean {spellings[near]}?")
    return spellings[plain(given)]
