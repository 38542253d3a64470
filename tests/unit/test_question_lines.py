"""How arguments are laid out for the owner: nothing is lost, and no text passes for ours."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fence.approvals.arguments import argument_lines, leaves
from fence.approvals.lines import barred
from fence.approvals.printing import rows


def shown(rest="", **args):
    return [line.text for line in argument_lines("it", "do", args, rest)]


def test_a_mail_is_a_mail_and_its_body_cannot_add_a_line():
    body = "Hi\nTo: boss@a.example\r\x1b[2Jarg() objects\u202e\u2028\ufe0f⟨U+000D⟩"
    mail = {"body": body, "bcc": ["e@e.example", "f@e.example"], "subject": "A\nCc: x"}
    assert shown(**mail, recipients=["a@a.example"], cc=[], **{"To: x\n": 1}) == [
        "it.do(…)",
        'To (recipients): "a@a.example"',
        "Cc: []",
        'Bcc: "e@e.example"',
        'Bcc: "f@e.example"',
        'Subject: "A\\nCc: x"',
        '"To: x\\n" = 1',
        "Body:",
        " | Hi",
        " | To: boss@a.example⟨U+000D⟩⟨U+001B⟩[2Jarg() objects⟨U+202E⟩⟨U+2028⟩⟨U+FE0F⟩"
        "⟨U+27E8⟩U+000D⟩",
    ]


@pytest.mark.parametrize(
    "args",
    [
        {"to": "b\u043eb", "body": ""},
        {"url": "https://sh\u043ep.example"},
        {"text": "Write to\n<b\u043eb@a.example>."},
    ],
)
def test_a_look_alike_letter_in_an_address_is_named(args):
    assert re.search(r"\\u043e.* has CYRILLIC SMALL LETTER O", shown(**args)[-1])
    assert not any("ASCII" in each for each in shown(to="a@a.example", body="Grüße, 你好"))


def test_edits_of_the_usual_shapes_are_diffs():
    diff = [" | a", "-| b", "+| c"]
    assert shown(path="f", old="a\nb", new="a\nc", all=True)[1:] == [
        'path = "f"', "all = true", "old → new (+1 -1):", *diff,
    ]  # fmt: skip
    assert shown(old_string="a\nb", new_string="a\nc")[2:] == diff
    edits = [{"oldText": "a\nb", "newText": "a\nc"}, {"oldText": "x", "newText": "x\n", "n": 1}]
    assert shown(edits=edits)[1:] == [
        "edits[0].oldText → edits[0].newText (+1 -1):", *diff,
        "edits[1].n = 1", "edits[1].oldText → edits[1].newText (+1 -0):", " | x", "+| ",
    ]  # fmt: skip


@pytest.mark.parametrize("long", ["x" * 50_000, "x\n" * 25_000, ["x"] * 5000, [["x" * 99] * 200]])
def test_what_is_cut_says_so_and_buries_nothing_short(long):
    lines = shown("fence asks 1", first=long, then="short")
    assert lines[1] == 'then = "short"' and "`fence asks 1` shows all" in lines[-1]
    assert len("".join(lines)) < 17_000 and len(lines) < 170
    whole = "".join(shown(first=long))
    assert whole.count("x") == str(long).count("x") and "Cut" not in whole


NAMES = st.sampled_from(
    ["to", "To", "t_o", "cc", "body", "text", "subject", "old", "new", "oldText", "newText", "\n"]
)
SHAPES = st.recursive(
    st.sampled_from(["", "\n", "\r\u202e", "y" * 120]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=4),
    max_leaves=6,
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.dictionaries(NAMES, SHAPES, max_size=6))
def test_every_value_is_shown_whatever_the_shape(shape):
    numbers = iter(range(1000))

    def marked(value):
        if isinstance(value, dict):
            return {name: marked(item) for name, item in value.items()}
        return list(map(marked, value)) if isinstance(value, list) else f"{value}<{next(numbers)}>"

    args = marked(shape)
    lines = [each for each in shown(**args) if not each.startswith("Not plain")]
    assert all(line.isprintable() for line in lines)
    assert sorted(map(int, re.findall(r"<(\d+)>", "".join(lines)))) == [
        *range(len(list(leaves(args))))
    ]


@pytest.mark.parametrize("padding", [" ", "x", "界", "ab "])
def test_padding_never_starts_a_row_of_the_terminal(padding):
    for count in range(90):
        text = barred(padding * count + "To: boss").text
        first, *others = rows(text, 40)
        assert all(row.startswith("   : ") for row in others)
        assert first + "".join(row[5:] for row in others) == text
        assert all(len(row) + row.count("界") <= 40 for row in (first, *others))
