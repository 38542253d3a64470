"""What can be known of macOS without one: what we tell Seatbelt, and what we import."""

import ast
import sys

import pytest
from support.world import ROOT

from vats.sandbox import seatbelt_gate, seatbelt_profile
from vats.sandbox.installation import Installation
from vats.sandbox.seatbelt_profile import Profile, rules

LINUX_ONLY = {"py_landlock", "pyseccomp"} | {
    f"vats.sandbox.{name}"
    for name in ("confinement", "connect_broker", "jail", "jail_init", "syscall_broker", "syscalls")
}
LINUX_ONLY.add("vats.sandbox.cpython_jail")


def profile(**changes):
    usual = {"grants": {"list": []}, "net": False, "ports": [5000], "terminal": None}
    return Profile(usual | {"own": "/o"} | changes)


def test_without_the_network_only_our_ports_are_left():
    closed, opened = ("\n".join(rules(profile(net=net))) for net in (False, True))
    but = '(require-not (require-any (literal "/o/mark") (remote tcp "localhost:5000")))'
    assert f"(deny network-outbound {but})" in closed
    for way_out in ("mDNSResponder", "dnssd", "trustd", '"*:*"'):
        assert way_out in opened and way_out not in closed
    assert opened.startswith("(deny mach-lookup ") and "(deny sysctl-read process-info*)" in opened
    for never in ("kern.proc", '"kern."', "launchservices", "pasteboard", "security", "cfprefs"):
        assert never not in opened


def test_the_library_takes_our_rules_and_a_path_stays_a_path():
    from nono_py import CapabilitySet

    odd = '/a "b")) (allow default) \\'
    written = list(rules(profile(own=odd, grants={"list": [odd]}, net=True)))
    for rule in written:
        CapabilitySet().platform_rule(rule)
    assert r'(allow file-read-data (literal "/a \"b\")) (allow default) \\"))' in written
    with pytest.raises(OSError, match="cannot be told"):
        list(rules(profile(own="/a\nb")))


def test_only_processes_with_this_jails_own_rights_are_its_members(monkeypatch):
    answers = {1: [0, 0], 2: [1, 1], 3: [0, 1], 4: [-1, -1]}  # Free, in another jail, ours, gone.
    monkeypatch.setattr("psutil.pids", lambda: list(answers))
    monkeypatch.setattr(seatbelt_profile, "_denials", lambda pid, *_: answers[pid])
    monkeypatch.setattr(sys, "platform", "darwin")
    assert seatbelt_profile.members(0, "/o") == [3]


def test_a_framework_python_can_read_its_library(tmp_path, monkeypatch):
    monkeypatch.setattr("vats.sandbox.installation._COMPILED", [b"\xca\xfe\xba\xbe"])
    prefix = tmp_path / "Python.framework/Versions/3.13"
    (prefix / "bin").mkdir(parents=True)
    for file in ("bin/python3", "Python"):
        (prefix / file).write_bytes(b"\xca\xfe\xba\xbe")
        (prefix / file).chmod(0o755)
    assert prefix / "Python" in Installation([str(prefix / "bin/python3")], "", prefix, []).readable


def test_it_is_not_offered_on_linux():
    assert seatbelt_gate.is_used() == (sys.platform == "darwin")


def test_nothing_that_macos_imports_needs_linux():
    for file in (f for top in ("fence", "harness", "vats") for f in (ROOT / top).rglob("*.py")):
        if ".".join(file.relative_to(ROOT).with_suffix("").parts) in LINUX_ONLY:
            continue
        if any(name.rpartition(".")[2] in (text := file.read_text()) for name in LINUX_ONLY):
            for node in ast.parse(text).body:
                if isinstance(node, ast.Import | ast.ImportFrom):
                    start = getattr(node, "module", "")
                    named = {start} | {f"{start}.{each.name}".strip(".") for each in node.names}
                    assert not named & LINUX_ONLY, file
