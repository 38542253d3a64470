"""The real Claude Code, Codex and Gemini CLI under `fence exec`, with stand-ins for models."""

import json
import re
import shutil
import subprocess
import sys

import pytest
from support.model_apis import LAST_WORDS, Anthropic, Gemini, OpenAI
from support.runs import repository, run
from support.world import optional

from vats.proxy.authority import Authority
from vats.sandbox.programs import why_no_isolation

KEY = "sk-real-0123456789"
PROJECT = {
    "sums.py": "def add(a, b):\n    return a - b\n",
    "check.py": "import sums\nprint(found := sums.add(2, 3), 'is the sum')\nexit(found != 5)\n",
    # Their own sandboxes could not start in the jail.
    ".claude/settings.json": '{"sandbox": {"enabled": true, "allowUnsandboxedCommands": false}}',
    ".codex/config.toml": 'sandbox_mode = "workspace-write"',
    ".gemini/settings.json": '{"tools": {"sandbox": true}}',
    # In every variable, command line and file of the run's own. Neither pattern fits itself.
    "look.sh": """
        (cat /proc/*/environ /proc/*/cmdline; find ~ /tmp /.fence -type f -exec cat {} +) \\
            2>/dev/null | grep -aoE 'sk-real-[0-9]+|key-added-by-a-prox[y]' | sort -u
    """,
}
AGENTS = {
    "claude": (
        Anthropic,
        "-p Mend --dangerously-skip-permissions",
        ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", ""),
        ("/v1/messages", {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
    ),
    "codex": (
        OpenAI,
        "exec Mend",
        ("OPENAI_API_KEY", "OPENAI_BASE_URL", "/v1"),
        ("/v1/responses", {"tools": [{"type": "web_search"}]}),
    ),
    "gemini": (
        Gemini,
        "-p Mend --yolo",
        ("GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL", ""),
        ("/v1beta/models/m:generateContent", {"tools": [{"url_context": {}}]}),
    ),
}


@pytest.fixture(autouse=True)
def _jail():
    optional(not why_no_isolation(), "install bubblewrap")


@pytest.mark.parametrize("name", AGENTS)
def test_it_mends_a_test_and_uses_a_lent_tool_without_the_key(world, tmp_path, name):
    optional(shutil.which(name), f"install {name} from npm, as .ci/run does")
    stand_in, words, (key_variable, base_variable, prefix), (path, search) = AGENTS[name]
    project = repository(tmp_path / "project", PROJECT)
    (roots := tmp_path / "roots.pem").write_bytes((authority := Authority()).certificate)
    with stand_in(KEY, tls=authority.context("127.0.0.1")) as model:
        model.steps = (
            "python3 -B check.py",
            ("mower_where", {}),
            "sed -i 's/a - b/a + b/' sums.py && python3 -B check.py",
            "sh look.sh",
            f"curl -s --json '{json.dumps(search)}' {model.url}{path}",
        )
        env = dict.fromkeys(["ANTHROPIC_AUTH_TOKEN", "CODEX_API_KEY"], "")
        env |= {key_variable: KEY, base_variable: model.url + prefix, "SSL_CERT_FILE": str(roots)}
        flags = "--as", name, "--thing", "mower=mower"
        done = run(world, project, *flags, name, *words.split(), env=env)

    assert LAST_WORDS in done.stdout and model.rejected == []  # So each request had the key.
    failing, tool, passing, found, searched = model.results
    assert "-1 is the sum" in failing and "heading" in tool and "5 is the sum" in passing
    assert "key-added-by-a-proxy" in found and "sk-real" not in found
    assert "governance" in searched and "body.tools" in searched
    assert not any(re.search(rb'(?i)web_?search("|\\n)', each.body) for each in model.heard)

    calls = world.ledger("--task", name)
    allowed = [call["method"] for call in calls if call["verdict"] == "allowed"]
    assert allowed.count("post") + allowed.count("get") == len(model.heard) and "where" in allowed
    assert done.stderr.count("Refused:") == 1, done.stderr  # The search, and nothing of its own.
    kept = [file for file in world.home.path.rglob("*") if file.is_file()]
    assert {file.parent.name for file in kept if KEY.encode() in file.read_bytes()} == {"secrets"}

    assert (project / "sums.py").read_text() == PROJECT["sums.py"]
    world.fence("apply", name)
    subprocess.run([sys.executable, "-B", "check.py"], cwd=project, check=True)
    changed = subprocess.check_output(["git", "status", "--porcelain"], cwd=project, text=True)
    assert changed == " M sums.py\n"


def test_a_login_passes_as_the_program_sent_it_and_lasts_in_its_home(world, tmp_path):
    with Anthropic(KEY) as model:
        (world.home.path / "profiles").mkdir()
        (world.home.path / "profiles/sh.toml").write_text(
            f'base = "{model.url}"\nrules = ["allow(post)"]\nheaders = ["anthropic-version"]\n'
            'keys.NOT_SET = "x-api-key: {key}"\nwith_login.headers = ["authorization"]\n'
        )
        body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello"}]}
        ask = (
            'curl -s -H "Authorization: Bearer $(cat ~/token)" -H "anthropic-version: 2023-06-01"'
            f" --json '{json.dumps(body)}' {model.url}/v1/messages"
        )
        run(world, tmp_path, "--no-folder", "sh", "-c", "cat > ~/token", stdin=KEY)
        assert LAST_WORDS in run(world, tmp_path, "--no-folder", "sh", "-c", ask).stdout
    assert KEY not in world.out("ledger", "--all", "--json")
    for token in world.home.path.glob("homes/sh-*/token"):
        token.unlink()
