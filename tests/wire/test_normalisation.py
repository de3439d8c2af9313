"""Long text is checked for NFC a slice at a time, which must never change the verdict."""

import random
import unicodedata

from station.wire.canonical import is_nfc

# Letters, composites, marks of several classes, and starters that combine with the one before.
ALPHABET = "aeqệéα\u0301\u0302\u0316\u0323\u0334\u0345\u0344\u1100\u1161\u11a8가\u0b47\u0b3e"


def test_slices_give_the_verdict_of_the_whole():
    chance, verdicts = random.Random(1), set()
    for _ in range(5000):
        text = unicodedata.normalize("NFC", "".join(chance.choices(ALPHABET, k=8)))
        text += chance.choice(ALPHABET)
        verdicts.add(verdict := unicodedata.is_normalized("NFC", text))
        assert [is_nfc(text, step) for step in (1, 2, 3)] == [verdict] * 3, ascii(text)
    assert verdicts == {True, False}
