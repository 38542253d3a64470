"""What a draft's diff prints, how its changes are chosen, and where its links lead."""

import os
import random
import unicodedata
from functools import partial
from pathlib import Path

from fence.drafts import review
from fence.drafts.cautions import leads_to
from fence.drafts.changes import FileChange
from fence.drafts.patches import escaped
from fence.drafts.scanning import link_at


def test_no_control_or_format_character_is_printed():
    every = "".join(map(chr, [*range(0x3200), *range(0xD800, 0xE000), *range(0xE0000, 0xE0200)]))
    left = {char for char in escaped(every) if unicodedata.category(char)[0] == "C"}
    assert left == {"\t"} and escaped("é 日本\u3164\U000e0100") == "é 日本\\u3164\\U000e0100"


def test_the_numbers_that_a_message_gives_choose_just_those():
    rng, changes = random.Random(1), {n: FileChange(f"f{n}", None, None) for n in range(1, 30)}
    for _ in range(100):
        wanted = set(rng.sample(sorted(changes), rng.randint(1, 29)))
        words = review.as_ranges(wanted).split()
        assert review.chosen("d", changes, words, "/top", is_shown=True).keys() == wanted
    assert list(review.chosen("d", changes, ["/top/f2", " f1/"], "/top", is_shown=False)) == [1, 2]


def test_a_link_that_is_said_to_stay_inside_does(tmp_path):
    rng, stayed = random.Random(1), 0
    for round_ in range(100):
        (top := tmp_path.resolve() / str(round_)).joinpath("d").mkdir(parents=True)
        links = {
            path: "/".join(rng.choices(["..", ".", "d", "a", "b"], k=rng.randint(1, 3)))
            for path in ("a", "b", "d/a", "d/b")
        }
        for path, target in links.items():
            (top / path).symlink_to(target)
        for path, target in links.items():
            if (end := leads_to(path, target, partial(link_at, top))) is not None:
                stayed += 1
                assert Path(os.path.realpath(top / path)) == top / end
    assert stayed > 50
