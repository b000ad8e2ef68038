"""Making up ids for a store that accepts only those that match its pattern."""

from __future__ import annotations

import hashlib
import math
import re
import string

from ..models.errors import UsageError
from ..models.profile import Profile

_PRINTABLE = [chr(code) for code in range(32, 127)]
_PLAIN = string.digits + string.ascii_lowercase
_LONGEST = 64
#: A check may use a few hundred thousand ids in one database.
_FEWEST = 10**6
#: With this many, ids that are drawn independently do not meet in any load test.
_FEWEST_TO_HASH = 10**18


def alphabets_for(pattern: str, owner: str) -> tuple[str, ...]:
    """For each place in an id, the characters that the pattern allows there.

    They are found by varying examples of the pattern, and the example with the most variants wins.
    """
    matches = re.compile(pattern).fullmatch

    def variants(example: str) -> tuple[str, ...]:
        for at in reversed(range(len(example))):
            while len(example) < _LONGEST // 2 and matches(
                longer := example[: at + 1] + example[at:]
            ):
                example = longer
        places = [
            "".join(c for c in _PRINTABLE if matches(example[:at] + c + example[at + 1 :]))
            for at in range(len(example))
        ]
        # So that a store which ignores case, or trims spaces, fails on purpose and not by luck.
        plain = ["".join(filter(place.__contains__, _PLAIN)) for place in places]
        return tuple(
            few if len(few) > 9 else every for few, every in zip(plain, places, strict=True)
        )

    best = max(map(variants, _examples(pattern)), key=_count, default=())
    if _count(best) < _FEWEST:
        raise UsageError(
            f"{owner}: ids is {pattern!r:.80}, which leaves too few ids of up to {_LONGEST} "
            f"printable ASCII characters. A check needs {_FEWEST:,} of one length."
        )
    return best


def _examples(pattern: str) -> list[str]:
    from hypothesis.strategies import from_regex

    from ..models.machine import drawn_from

    found = drawn_from(from_regex(pattern, fullmatch=True, alphabet="".join(_PRINTABLE)))
    return [each for each in found if len(each) <= _LONGEST]


def _count(alphabets: tuple[str, ...]) -> int:
    return math.prod(map(len, alphabets))


def accepts(profile: Profile, text: str) -> bool:
    return profile.ids is None or re.fullmatch(profile.ids, text) is not None


def numbered_id(profile: Profile, number: int) -> str:
    """Consecutive numbers give different ids. Check it with `accepts`: places may depend on
    one another."""
    characters = []
    for alphabet in reversed(profile.id_alphabets):
        number, digit = divmod(number, len(alphabet))
        characters.append(alphabet[digit])
    return "".join(reversed(characters))


def accepted_id(profile: Profile, text: str) -> str:
    """The text if the store accepts it, or else an id that stands for it in every process."""
    made, digest = text, text.encode()
    while not accepts(profile, made):
        if _count(profile.id_alphabets) < _FEWEST_TO_HASH:
            raise UsageError(
                f"The store's ids, {profile.ids!r:.80}, are too few for workers that each make up "
                f"their own. Allow {_FEWEST_TO_HASH:.0e} or more, or ids like {text!r}."
            )
        digest = hashlib.sha256(digest).digest()
        made = numbered_id(profile, int.from_bytes(digest))
    return made
