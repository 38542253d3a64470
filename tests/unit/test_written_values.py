"""Which values count as written in a brief."""

import random
import string

import pytest

from vats.rules.briefs import WrittenValues

IBAN, GROUPED = "DE89370400440532013000", "DE89 3704 0044 0532 0130 00"

# A brief, values that it has, and values that it does not.
CASES = [
    (
        "Mail Bob.Ray@example.com, (ann@example.org) and <o'neil@example.net>.",
        ["bob.ray@example.com", "ANN@example.org", "o'neil@example.net"],
        ["ray@example.com", "ann@example.or", "neil@example.net", "example.com", "Bob", "", " "],
    ),
    (
        "mailto:kim@example.com a@example.com;b@example.com",
        ["kim@example.com", "a@example.com", "b@example.com"],
        ["\u212aim@example.com", "kim@example.com\n", " kim@example.com", "http://kim@example.com"],
    ),
    (
        f"Pay {GROUPED} for the rent.",
        [IBAN, GROUPED, IBAN.lower()],
        [IBAN[:-2], GROUPED[:-3], GROUPED[5:], "DE89", "3704", 3704, f"{IBAN}0", f"{IBAN} "],
    ),
    (f"IBAN:{IBAN}.", [IBAN, GROUPED], [IBAN[2:], IBAN[:-1], 89370400440532013000]),
    ("Send BE68 5390 0754 7034 100 EUR", ["BE68539007547034", 100], ["BE68539007547034100"]),
    ("to gb29 nwbk 6016 1331 9268 19 now", ["GB29NWBK60161331926819", "now"], ["nwbk", 19]),
    (
        "Ask Mary Ann  O'Hara about\r\nAcme Inc. and Zoë's 'Hello world!' or \"Why?\"",
        ["mary ann o'hara", "Acme Inc.", "ZOË", "Hello world!", "Why?", "about Acme"],
        ["Mary O'Hara", "Hara", "ary Ann", "Zo", "s", "Hello world!!"],
    ),
    (
        "Pay $1,200.50, then 30€, 12,5, 1.999,95, 2 500, -7 and #42 (not 15%, 007 or v8).",
        [1200.5, "1200.50", 30, 30.0, 12.5, 1999.95, 2500, -7, 42, "007"],
        [1, 200.5, 1200, 50, 12, 5, 500, 2, 7, 15, 8, "200", True, float("nan"), b"30"],
    ),
    (
        "Ring +49 30 1234-5678 on 2027-03-01 12:00.\n11\n22",
        ["+493012345678", "+49 30 1234-5678", "2027-03-01 12:00", "2027-03-01", 11, 22],
        ["+4930", "1234-5678", 30, 2027, 12, "03-01"],
    ),
    (
        "See www.Example.com/Docs/, [it](https://example.org/a?to=x@example.net) and `.env`.",
        ["https://example.com/Docs", "example.com/Docs/", "example.org/a?to=x@example.net", ".env"],
        ["example.com", "example.com/docs", "example.org/a", "x@example.net", "env", "ample.com"],
    ),
    ("Use Pa55word in src/Main.c", ["Pa55word", "src/Main.c"], ["pa55word", "Main.c", "src"]),
]


@pytest.mark.parametrize(("brief", "written", "others"), CASES)
def test_whole_values_count_as_people_write_them(brief, written, others):
    values = WrittenValues(brief)
    assert [each for each in written if each not in values] == []
    assert [each for each in others if each in values] == []


def test_no_part_of_a_value_counts_whatever_is_round_it():
    chance = random.Random(15)
    for _ in range(100):
        name = "".join(chance.choices(string.ascii_lowercase, k=5))
        value = chance.choice([f"{name}.x@{name}.com", IBAN, str(chance.randrange(10**5, 10**9))])
        before, after = chance.choice(["  ", "()", "''", "\u201c\u201d", "<>", " ,", " ?", "**"])
        values = WrittenValues(f"\u00dcber {before}{value}{after} \u00fcber")
        parts = {value[a:b] for a in range(len(value)) for b in range(a, len(value) + 1)}
        assert [part for part in parts if part in values] == [value]


def test_any_text_can_be_a_brief_or_a_value():
    chance = random.Random(15)
    pieces = [*"aZ09 .,:@'\"(+-\n\u0130\u0663\ud800", "DE89 ", "3704 ", "http://", "\u2014", "'s"]
    for _ in range(500):
        brief, value = ("".join(chance.choices(pieces, k=k)) for k in (30, 2))
        assert (value in WrittenValues(brief)) in (True, False)
    for piece in ("1 ", "1", "a@", "'", "DE89 3704 ", "+1 ", "a-"):
        assert "x" not in WrittenValues(piece * (32_000 // len(piece)))
