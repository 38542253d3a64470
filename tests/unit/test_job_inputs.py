"""What goes into a job's run: its arguments, its copy, and what is hidden of the rest."""

import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.folders import plant

from vats.errors import Failed
from vats.rules.scopes import scope_of
from vats.things.folder import copies, job_hidden
from vats.things.folder.job_arguments import JobArgument, declared, filled, require_used
from vats.things.folder.limits import CallTimer
from vats.things.folder.tree import Tree

ANY = {"t": JobArgument()}
FILES = ["a.py", ".env", "src/a.py", "src/.ENV", "src/key/a.py", "lib/b.txt", ".venv/lib/c.txt"]


@pytest.mark.parametrize(
    "value",
    ["tests/a.py::test_b[x=1-2]", "adds two numbers", "./...", "$(id); `id` | *", "a..b", "é", 7],
)
def test_a_value_is_one_word_just_as_it_was_given(value):
    command = ["run", "{t}", "{other}", "{t?}"]
    assert filled(command, ANY, {"t": value}, ()) == ("run", str(value), "{other}", str(value))


@pytest.mark.parametrize(
    ("values", "why"),
    [
        (["-x", "--pdb", "@args.txt", "+nightly", -1], "as an option does"),
        (["SHELL=sh", "X:=1", "X += 1"], "sets a variable"),
        (["/etc/passwd", "~/.env", "..", "../.env", "src/../../.env", "a\\..\\b"], "leads out"),
        ([" -x", "a "], "with a space"),
        (["a\n-x", "a\0", "a\u202e", "a" * 1001], "one line"),
        ([["a"], {"a": 1}, True, 1.5], "text or a whole number"),
        (["", None], "needs the argument t"),
    ],
)
def test_a_value_that_could_be_more_than_an_operand_is_refused(values, why):
    for value in values:
        with pytest.raises(Failed, match=why):
            filled(["run", "{t}"], ANY, {"t": value}, ())


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.text("-@+/~.= \n\\a", max_size=6))
def test_whatever_passes_is_no_option_and_stays_inside(value):
    try:
        _, word = filled(["run", "{t}"], ANY, {"t": value}, ())
    except Failed:
        return
    assert word == value and word[0] not in "-@+/~ " and ".." not in word.split("/")


def test_patterns_optional_words_unknown_names_and_older_loans():
    own = {"t": JobArgument(pattern="test_[a-z]+", optional=True, older_loans=("old",))}
    assert filled(["run", "{t?}"], own, None, ["old"]) == ("run",)
    assert filled(["run", "{t?}"], own, {"t": "test_a"}, ["new"]) == ("run", "test_a")
    for arguments, args, loans, why in [
        (own, {"t": "test_a;"}, [], "must match"),
        (own, {"t": "test_a"}, ["old", "its child"], "newer than this loan"),
        (own, {"T": "test_a"}, [], "no argument 'T'"),
        (own, ["test_a"], [], "is an object"),
        ({}, {"t": "a"}, [], "it takes none"),
    ]:
        with pytest.raises(Failed, match=why):
            filled(["run", "{t?}"], arguments, args, loans)


def test_an_argument_is_declared_only_where_it_is_a_whole_word_and_not_code():
    for job in ["grep -e {t}", "sh -c 'cat \"$1\"' sh {t}", "python -m pytest {t}", "a {t?} {t}"]:
        assert declared({"t": "", "u": ""}, shlex.split(job)) == ANY
    assert declared({}, ["jq", "{t}"]) == {}
    for job in ["a --k={t}", "V={t} a", "sh -c 'a {t?}'"]:
        with pytest.raises(Failed, match="whole word"):
            declared({"t": ""}, shlex.split(job))
    code = ["{t}", "V=1 {t}", "bash -ec {t}", "env /bin/sh -c -- {t}", "python3.12 -I -c {t}"]
    for job in [*code, "node --eval {t}", "perl -ne {t}"]:
        with pytest.raises(Failed, match="as code"):
            declared({"t": ""}, shlex.split(job))
    for patterns, why in [({"u": ""}, "no job has the word {u}"), ({"t": "("}, "not an RE2")]:
        with pytest.raises(Failed, match=why):
            require_used(patterns, [["a", "{t}"]])


@pytest.mark.parametrize("listed", [[""], [*FILES[:2], "src", "src/key", "lib", ".venv"]])
def test_a_copy_has_no_name_that_a_scope_hides(tmp_path, listed):
    top = plant(tmp_path / "top", dict.fromkeys(FILES, ""))
    (into := tmp_path / "copy").mkdir()
    scopes = [scope_of((), (".env", "key/")), scope_of(("*.py", ".env"), ())]
    assert copies.copy(Tree(top, []), listed, into, CallTimer(), scopes) == []
    assert {str(path.relative_to(into)) for path in into.rglob("*")} == {"a.py", "src", "src/a.py"}


def test_what_is_read_in_place_is_hidden_but_for_the_installation(tmp_path, monkeypatch):
    top = plant(tmp_path / "top", dict.fromkeys([*FILES, "src/a\nb"], ""))
    (top / "src/key.link").symlink_to("/usr")

    def hidden(listed, *scopes):
        found = job_hidden.hidden_in_place(top, listed, [top / ".venv"], scopes, CallTimer())
        return {str(path.relative_to(top)) for path in found}

    source = scope_of(("src/**",), (".env", "key*"))
    in_source = {"src/.ENV", "src/key", "src/a\nb"}
    assert hidden([top / "src"], source) == in_source
    assert hidden([tmp_path], source) == in_source | {"a.py", ".env", "lib"}
    assert hidden([top / ".env", top / ".venv/lib", tmp_path / "other"], source) == {".env"}
    assert hidden([top]) == set()
    monkeypatch.setattr(job_hidden, "MAX_HIDDEN_PATHS", 2)
    with pytest.raises(Failed, match="hides over 2"):
        hidden([top], source)
