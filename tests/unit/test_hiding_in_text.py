"""`hide` finds a field in JSON however a tool prints it."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.judging import FOLDER, HTTP, Lent, mcp_thing, python_thing

SERVER = mcp_thing(get={})


def shown(text, rule="hide(email)"):
    results = Lent(SERVER, rule).shows("get", {"content": [{"type": "text", "text": text}]})
    return results["content"][0]["text"]


@pytest.mark.parametrize(
    "text",
    [
        '{"id": 1, "email": SECRET}\n{"id": 2, "email": SECRET}\n',
        '\ufeff{"email": SECRET}',
        'Here:\n```json\n[{"email": SECRET, "id": 1}]\n```\n',
        '[{"email": SECRET}] (2 more)',
        '{"note": "two\nlines", "email": SECRET}',
        '{"email": SECRET, "email": null}',
        'It\'s 5" wide, {she said: "hello\n{"email": SECRET}',
        '12:  "email" : SECRET,\r\n13:  "id": 1',
        'data: {"e\\u006dail":SECRET}\n\n',
        "{'id': 1, 'email': SECRET}",
        ')]}\'\n{"n": NaN, "email":\n  SECRET}',
    ],
)
@pytest.mark.parametrize("secret", ['"a@b.test"', '{"x": ["},", 1]}', '"a\\"\nb"', "f(1, 2)"])
def test_only_the_hidden_value_changes(text, secret):
    assert shown(text.replace("SECRET", secret)) == text.replace("SECRET", "null")


def test_json_that_is_cut_short_hides_what_it_has():
    assert shown('[{"id": 1, "email": "a@b.te') == '[{"id": 1, "email": null'
    assert "a@b" not in shown('{"inner": "{\\"email\\": \\"a@b.te')


def test_text_that_only_speaks_of_a_field_is_left():
    for text in ('{"note": "email: a@b.test"}', '["email", "id"]', "email: a@b.test"):
        assert shown(text) == text


def test_a_python_tools_text_and_a_web_apis_are_searched_and_a_folders_is_not():
    def export() -> str: ...

    text = json.dumps({"email": "a@b.test", "line": 1})
    lent = Lent(python_thing(export), "hide(email)")
    assert lent.shows("export", {"result": text}) == {"result": '{"email": null, "line": 1}'}
    reply = Lent(HTTP, "hide(email)").shows("get", {"reply": {"text": f"callback({text})"}})
    assert "a@b" not in reply["reply"]["text"]
    assert Lent(FOLDER, "hide(line)").shows("read", {"text": text}) == {"text": text}


# What follows is blanked too, but as text that was cut.
OPENS_A_STRING = re.compile(r"""[\[\n] *["']""")
NAMES = st.sampled_from(["a", "b", "email", "é", '"', "{"])
VALUES = st.recursive(
    st.none() | st.integers() | st.text("ab\"'{}[],\\\n \U0001f600", max_size=6),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
)


def without(value, name, path=""):
    if isinstance(value, list):
        return [without(item, name, path) for item in value]
    if not isinstance(value, dict):
        return value
    inner = {key: f"{path}.{key}" for key in value}
    return {
        key: None if inner[key].endswith(f".{name}") else without(item, name, inner[key])
        for key, item in value.items()
    }


@given(
    st.dictionaries(NAMES, VALUES),
    st.sampled_from(["email", "a.email"]),
    st.sampled_from([None, 1]),
    st.text("a \"'{}[]\n", max_size=8).filter(lambda prose: not OPENS_A_STRING.search(prose)),
)
def test_it_blanks_what_a_parser_would_whatever_comes_before(value, name, indent, prose):
    text, rule = json.dumps(value, indent=indent), f"hide({name})"
    expected = json.dumps(without(value, name), indent=indent)
    assert shown(f"Say {prose}.\n{text}", rule) == f"Say {prose}.\n{expected}"
    assert json.loads(json.loads(shown(json.dumps({"in": text}), rule))["in"]) == without(
        value, name
    )
