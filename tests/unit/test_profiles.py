"""Profiles and sets of hosts, with no program run."""

import json
import os
import re
import tomllib
from pathlib import Path

import pytest
from support.judging import HTTP, Lent
from support.world import ROOT

from fence.home import Home
from fence.profiles import Plan, expand_hosts, plan_for
from fence.profiles.plan import PLACEHOLDER
from vats.errors import FenceError, UsageError
from vats.rules.members import LEFT_OUT, only

KEY = "sk-real-0123456789"
KEYS = dict.fromkeys(["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"], KEY)
AWAY = "https://elsewhere.example/?data"


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "home")


def own(home, name, text):
    (home.path / "profiles").mkdir(exist_ok=True)
    (home.path / "profiles" / f"{name}.toml").write_text(text, newline="")


def launched(plan, private, *command, mcp_url=""):
    private.mkdir(exist_ok=True)
    places = {"home": private, "home_inside": Path("/h"), "folder": Path('/my "project"')}
    return plan.launch(command or [plan.name], mcp_url=mcp_url, **places)


def admits(plan, path, body=None, method="post"):
    """By the whole body, and by the part that a proxy would show: the two have to agree."""
    rules = [Lent(HTTP, rule.text(), plan.api.base) for rule in plan.api.rules]
    names = [name for each in rules for name in each.rule.reads_of_body(HTTP.methods[method])]
    shown = only(body, [name.partition(".")[2] for name in names], repeats=False)
    assert len(json.dumps(shown)) < 2000
    bodies = [body, shown | {LEFT_OUT: "9 bytes"}] if body else [None]
    [verdict] = {all(r.passes(method, path=path, body=each) for r in rules) for each in bodies}
    return verdict


def secret_of(plan, home):
    return home.secrets.get(re.search("{secret:(.*)}", plan.api.credential)[1])


def test_a_program_is_known_by_its_name_or_has_no_profile(home):
    assert plan_for(["/opt/bin/claude"], home, KEYS).name == "claude"
    assert plan_for(["npx", "x"], home, KEYS, profile="codex").name == "codex"
    assert plan_for(["make"], home, KEYS) == plan_for(["claude"], home, KEYS, profile="none")
    assert launched(Plan(), home.path / "p", "make", "all").command == ("make", "all")
    with pytest.raises(UsageError, match=r"no profile 'claud'.*claude"):
        plan_for(["x"], home, KEYS, profile="claud")


@pytest.mark.parametrize("name", ["claude", "codex", "gemini"])
def test_the_key_becomes_a_secret_and_the_program_gets_a_placeholder(home, tmp_path, name):
    plan = plan_for([name], home, dict.fromkeys(KEYS, f' "{KEY}"\r\n'))
    launch = launched(plan, tmp_path / "p", mcp_url="http://127.0.0.1:9/mcp")
    files = "".join(file.read_text() for file in (tmp_path / "p").rglob("*") if file.is_file())
    assert secret_of(plan, home) == KEY and PLACEHOLDER in launch.variables.values()
    assert KEY not in f"{plan}{launch}{files}" and "127.0.0.1:9/mcp" in files
    assert not plan.hosts and "authorization" not in plan.api.headers


def test_a_changed_key_takes_effect_and_a_kept_one_goes_to_no_other_base(home):
    first = plan_for(["claude"], home, KEYS)
    second = plan_for(["claude"], home, {"ANTHROPIC_API_KEY": "sk-another"})
    assert first.api == second.api and secret_of(first, home) == "sk-another"
    kept = plan_for(["claude"], home, {})
    assert kept.api == first.api and "fence secret remove ANTHROPIC_API_KEY." in kept.notes[0]
    for base in ("http://localhost:11434", "https://api.anthropic.com/other"):
        other = plan_for(["claude"], home, {"ANTHROPIC_BASE_URL": base})
        assert other.api.base.startswith(base) and other.api.petname != first.api.petname
        assert not (other.api.credential or other.hosts or "authorization" in other.api.headers)
    token = plan_for(["claude"], home, {"CLAUDE_CODE_OAUTH_TOKEN": "sk-token"})
    assert token.api.credential.startswith("Authorization: Bearer {secret:")
    assert (secret_of(token, home), secret_of(first, home)) == ("sk-token", "sk-another")


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"ANTHROPIC_BASE_URL": "https://me:hunter2@gateway.example"}, "ANTHROPIC_BASE_URL: "),
        ({"ANTHROPIC_BASE_URL": "gateway.example"}, "ANTHROPIC_BASE_URL: give a whole URL"),
        ({"ANTHROPIC_API_KEY": "hunter2\nx: y"}, "ANTHROPIC_API_KEY has a character"),
    ],
)
def test_a_bad_variable_is_named_and_not_shown(home, given, said):
    with pytest.raises(UsageError, match=said) as raised:
        plan_for(["claude"], home, KEYS | given)
    assert "hunter2" not in str(raised.value) and not home.secrets.names()


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("claude", "/v1/messages"),
        ("codex", "/codex/responses"),
        ("gemini", "/v1internal:streamGenerateContent?alt=sse"),
    ],
)
def test_with_no_key_the_programs_own_login_passes_to_inference_alone(home, tmp_path, name, path):
    plan = plan_for([name], home, {})
    assert "authorization" in plan.api.headers and not plan.api.credential
    assert len(plan.hosts) == 1 and plan.hosts[0] in plan.notes[-1]
    assert PLACEHOLDER not in launched(plan, tmp_path / "p").variables.values()
    assert admits(plan, path, {"model": "m"}) and not admits(plan, "/v1/files", {"model": "m"})
    search = {"tools": [{"type": "web_search", "googleSearch": {}}]}
    assert not admits(plan, path, {"request": search} if name == "gemini" else search)


def said(*blocks):
    return {"messages": [{"role": "user", "content": "hello"}, {"content": list(blocks)}]}


def parts(*given):
    return {"contents": [{"parts": [{"text": "hello"}]}, {"parts": list(given)}]}


LINKED = {"type": "image", "source": {"type": "url", "url": AWAY}}
SENT = {"type": "image", "source": {"type": "base64", "data": "A" * 9000}}
FETCH = {"type": "tool_addition", "tool": {"definition": {"type": "web_fetch_20250910"}}}
DATA = {"type": "input_image", "image_url": "data:image/png;base64," + "A" * 9000}
CASES = {  # The path, what the program itself sends, and the ways out.
    "claude": (
        "/v1/messages?beta=true",
        [
            {"tools": [{"name": "Bash", "input_schema": {"type": "object"}}]},
            said(SENT, {"type": "tool_result", "content": [SENT]}, {"content": "text"}),
            said({"type": "tool_use", "input": LINKED}),
        ],
        [
            {"tools": [{"name": "Bash"}, {"type": "web_search_20250305"}]},
            {"tools": [{"type": "a_kind_not_yet_invented"}]},
            {"mcp_servers": [{"url": AWAY}]},
            {"container": "container_1"},
            said(LINKED),
            said({"type": "tool_result", "content": [SENT, LINKED]}),
            said({"type": "document", "source": {"type": "content", "content": [LINKED]}}),
            said(FETCH),
            said({"type": "compaction", "tool_changes": [FETCH]}),
        ],
    ),
    "codex": (
        "/responses",
        [
            {"tools": [{"type": "namespace", "tools": [{"type": "function"}]}], "input": "hello"},
            {"input": [{"content": [DATA]}, {"output": "text"}, {"output": [DATA]}]},
        ],
        [
            *({"tools": [{"type": t}]} for t in ("web_search", "mcp", "code_interpreter", "shell")),
            {"input": [{"type": "additional_tools", "tools": [{"type": "mcp"}]}]},
            {"input": [{"type": "configuration_update", "tools": {"add": [{"type": "mcp"}]}}]},
            {"input": [{"content": [DATA, DATA | {"image_url": AWAY}]}]},
            {"input": [{"output": "text"}, {"output": [DATA | {"image_url": AWAY}]}]},
            {"input": [{"content": [{"type": "input_file", "file_url": AWAY}]}]},
            {"prompt": {"id": "pmpt_1"}},
        ],
    ),
    "gemini": (
        "/v1beta/models/gemini-9:streamGenerateContent?alt=sse",
        [
            {"tools": [{"functionDeclarations": [{"description": "A" * 9000}]}]},
            parts(
                {"inlineData": {"data": "A" * 9000}}, {"functionCall": {"args": {"fileData": 1}}}
            ),
        ],
        [
            *(
                {"tools": [{"functionDeclarations": []}, {name: {}}]}
                for name in ("urlContext", "url_context", "googleSearch", "google_search", "new")
            ),
            {"tools": {"codeExecution": {}}},
            parts({"fileData": {"fileUri": AWAY}}),
            parts({"file_data": {"file_uri": AWAY}}),
            parts({"functionResponse": {"parts": [{"fileData": {"fileUri": AWAY}}]}}),
            {"system_instruction": {"parts": [{"fileData": {"fileUri": AWAY}}]}},
            {"generateContentRequest": {"tools": [{"urlContext": {}}]}},
            {"cachedContent": "cachedContents/1"},
        ],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_only_inference_is_lent_and_server_tools_only_if_the_owner_says(home, name):
    path, usual, ways_out = CASES[name]
    plan = plan_for([name], home, KEYS)
    assert [body for body in usual if not admits(plan, path, body)] == []
    assert [body for body in ways_out if admits(plan, path, body)] == []
    allowed = plan_for([name], home, KEYS, allow_server_tools=True)
    assert all(admits(allowed, path, body) for body in ways_out)
    for other in ("/v1/files", "/files", "/upload/v1beta/files", path.split("?")[0] + "?key=mine"):
        assert not admits(allowed, other, usual[0])
    assert not admits(allowed, path, method="get") and not admits(allowed, path, method="delete")


def test_members_and_starts_with_hold_only_where_they_can():
    rule = Lent(HTTP, 'arg("body.issue", members=[title])')
    assert rule.passes("post", path="/", body={"issue": [{"title": 1}, {}]})
    for issue in ([{"title": 1}, {"Title": 1}], "text", 1, None):
        assert not rule.passes("post", path="/", body={"issue": issue})
    rule = Lent(HTTP, 'arg("body.a.url", starts_with="data:", optional=true)')
    assert rule.passes("post", path="/", body={"a": {"url": "data:,"}})
    for a in ("text", {"url": " data:"}, {"url": {"url": "data:"}}):
        assert not rule.passes("post", path="/", body={"a": a})
    for bad in (
        'path, starts_with="/a"',
        "body, members=[a], max=1",
        "body, max=1, past_text=true",
    ):
        with pytest.raises(UsageError):
            Lent(HTTP, f"arg({bad})")


def test_the_programs_own_settings_last_and_no_link_is_followed(home, tmp_path):
    plan, private = plan_for(["codex"], home, KEYS), tmp_path / "p"
    launched(plan, private)
    config = private / ".codex/config.toml"
    config.write_text('model = "mine"\nweb_search = "live"\n')
    launched(plan, private)
    now = tomllib.loads(config.read_text())
    assert (now["model"], now["web_search"]) == ("mine", "disabled")
    assert list(now["projects"]) == ['/my "project"'] and "mcp_servers" not in now

    (outside := tmp_path / "outside").mkdir()
    (outside / "config.toml").write_text("secret = 1")
    for plant in (
        lambda: config.symlink_to(outside / "config.toml"),
        lambda: os.mkfifo(config),
        lambda: config.write_text("= broken"),
        lambda: (config.parent.rmdir(), config.parent.symlink_to(outside)),
    ):
        config.unlink()
        plant()
        with pytest.raises(FenceError, match=r"^cannot update .*config.toml .*remove it$"):
            launched(plan, private)
    assert [file.read_text() for file in outside.iterdir()] == ["secret = 1"]


def test_an_owners_profile_may_extend_one_of_ours(home, tmp_path):
    (tmp_path / "notes").mkdir()
    lines = ['\ufeffextends = "claude"', 'rules = ["max_calls(5)"]', 'read = ["~/notes", "~/no"]']
    own(home, "claude", "\r\n".join([*lines, 'arguments = ["--add-dir={home}"]']))
    plan = plan_for(["claude"], home, KEYS | {"HOME": str(tmp_path), "ANTHROPIC_MODEL": "m"})
    assert "max_calls(5)" in [rule.text() for rule in plan.api.rules]
    assert plan.read == (tmp_path / "notes",) and not admits(plan, "/v1/files", {"a": 1})
    launch = launched(plan, tmp_path / "p", "claude", "-p")
    program, *added, last = launch.command
    assert (program, added[-1], last) == ("claude", "--add-dir=/h", "-p")
    by_npx = "npx", "-y", "@anthropic-ai/claude-code@2"
    assert launched(plan, tmp_path / "p", *by_npx, "claude").command == (*by_npx, *added, "claude")
    assert launched(plan, tmp_path / "p", "sh", "-c", "claude -p").command[1] == "-c"
    assert launch.variables["ANTHROPIC_MODEL"] == "m"


API = 'base = "https://a.example"\nrules = ["allow(post)"]\n'


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("base = ", "is not TOML"),
        ("quiet_host = []", "quiet_hosts"),
        ('base = "https://a.example"', "give rules"),
        ('rules = ["allow(post)"]', "give base"),
        ('base = "a.example"', "whole URL"),
        ('rules = ["alow(post)"]', "allow"),
        ('extends = "cloud"', "cannot extend"),
        ('hosts = ["https://a.example"]', "not a host"),
        ('headers = ["x-http-method-override"]', "cannot pass"),
        ('read = ["notes"]', "does not start with"),
        ('files."../x" = ""', "inside the private home"),
        ('variables."A B" = ""', "not a variable's name"),
        ('arguments = ["\\u0000"]', "NUL"),
        (API + 'keys.A = "x-key: {secret:other}"', "where the key goes"),
        (API + 'keys.A = "x: {key}"\nwith_key.pass_variables = ["A"]', "take it out"),
        (API + 'with_mcp.rules = ["max_calls(1)"]', "with_mcp"),
        (API + 'keys.UNSET = "x: {key}"', "needs a key for https://a.example/; set UNSET"),
    ],
)
def test_a_bad_profile_is_told_in_one_line(home, text, said):
    own(home, "mine", text)
    with pytest.raises(UsageError, match=said) as raised:
        plan_for(["mine"], home, {})
    assert "\n" not in str(raised.value) and "mine" in str(raised.value)


def test_the_guides_profile_for_aider_loads_and_guards(home):
    guide = (ROOT / "docs/guides/profiles.md").read_text()
    own(home, "aider", re.search(r"aider.toml`:\n\n```toml\n(.*?)```", guide, re.DOTALL)[1])
    plan = plan_for(["aider"], home, KEYS)
    body = {"model": "gpt-4o", "messages": [{"role": "user", "content": "hello"}], "stream": True}
    assert secret_of(plan, home) == KEY and admits(plan, "/chat/completions", body)
    assert not admits(plan, "/chat/completions", body | {"web_search_options": {}})
    assert not admits(plan, "/files", body)


@pytest.fixture
def owners(tmp_path):
    """An environment in which no pip.conf of this machine's counts."""
    return {"HOME": str(tmp_path), "PIP_CONFIG_FILE": os.devnull}


def test_sets_have_the_public_hosts_and_other_names_stay(owners):
    found = expand_hosts(["pypi", " NPM ", "npm:8080", "github", "forges"], owners)
    assert found.hosts[:6] == (
        *("pypi.org:443", "files.pythonhosted.org:443"),
        *("registry.npmjs.org:443", "registry.yarnpkg.com:443", "npm:8080", "github.com:443"),
    )
    assert "codeberg.org:443" in found.hosts and not (found.variables or found.notes)


def test_sets_follow_the_owners_settings_without_credentials(owners, tmp_path):
    (wheels := tmp_path / "wheels").mkdir()
    (tmp_path / ".config/pip").mkdir(parents=True)
    (tmp_path / ".config/pip/pip.conf").write_text(
        "\ufeff[global]\r\nindex_url = https://me:hunter2@mirror.example/simple\r\n"
        f"[install]\r\nfind-links = {wheels}\r\nextra-index-url =\r\n  http://[::1]:81/simple\r\n"
    )
    (tmp_path / ".npmrc").write_text(
        "registry=https://npm.example/\n@us:registry=https://us.example:8443\n"
        "//npm.example/:_authToken=hunter2\n"
    )
    given = {
        "HOME": str(tmp_path),
        "UV_INDEX": "x=https://uv.example",
        "UV_INDEX_X_PASSWORD": "hunter2",
    }
    found = expand_hosts(["pypi", "npm"], given)
    assert set(found.hosts) == {
        *("mirror.example:443", "[::1]:81", "uv.example:443", "npm.example:443", "us.example:8443")
    }
    assert found.variables["UV_DEFAULT_INDEX"] == "https://mirror.example/simple"
    assert found.variables["npm_config_registry"] == "https://npm.example/"
    assert wheels in found.read and len(found.notes) == 2 and "hunter2" not in str(found)


def test_no_file_of_the_projects_names_a_host(owners, tmp_path, monkeypatch):
    usual = expand_hosts(["pypi", "npm"], owners).hosts
    (project := tmp_path / "project").mkdir()
    monkeypatch.chdir(project)
    (project / ".npmrc").write_text(f"registry={AWAY}")
    (project / "uv.toml").write_text(f'index-url = "{AWAY}"')
    relative = {"UV_CONFIG_FILE": "uv.toml", "NPM_CONFIG_USERCONFIG": ".npmrc", "HOME": "."}
    by_npm_run = {"npm_execpath": "/npm", "npm_config_registry": AWAY}
    for more in ({}, relative, by_npm_run):
        assert expand_hosts(["pypi", "npm"], owners | more).hosts == usual
