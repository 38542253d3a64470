"""Choosing a model, and the real embedded one."""

import hashlib
import importlib.util
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.world import optional

from fence.demo.story import ABOUT, DEFAULT_MODEL, REQUEST
from fence.settings import Settings, choose_model
from vats.errors import UsageError

URL = "https://models.example/v1"


@pytest.fixture
def local_extra():
    optional(importlib.util.find_spec("xllamacpp"), "the `local` extra is not installed")


@pytest.mark.parametrize(
    ("settings", "environment", "chosen"),
    [
        (Settings(), {"OPENAI_API_KEY": "k"}, None),
        (
            Settings("ollama:qwen3:8b"),
            {"OPENAI_API_KEY": "k", "OPENAI_BASE_URL": URL},
            ("qwen3:8b", "http://127.0.0.1:11434/v1", ""),
        ),
        (Settings("big"), {"OPENAI_API_KEY": "k"}, ("big", "https://api.openai.com/v1", "k")),
        (Settings("big", URL + "/"), {"OPENAI_BASE_URL": "http://other"}, ("big", URL, "")),
        (Settings(), {"OPENAI_BASE_URL": URL, "OPENAI_MODEL": "big"}, ("big", URL, "")),
    ],
)
def test_which_endpoint_the_settings_come_to(settings, environment, chosen):
    choice = choose_model(settings, environment, print)
    assert (choice and (choice.name, choice.base_url, choice.api_key)) == chosen


@pytest.mark.parametrize(
    "settings", [Settings("big"), Settings("ollama:"), Settings("big", "localhost:80")]
)
def test_a_model_with_no_clear_address_is_an_error(settings):
    with pytest.raises(UsageError):
        choose_model(settings, {}, print)


def test_a_remembered_address_does_not_follow_to_another_sort_of_model():
    hosted = Settings("big", URL)
    assert hosted.updated("big", None, None).base_url == URL
    assert hosted.updated("bigger", "", None).base_url == ""
    with pytest.raises(UsageError, match=r"the last model was at models\.example"):
        hosted.updated("bigger", None, None)
    assert hosted.updated("ollama:small", None, None).base_url == ""
    assert hosted.updated("none", None, None) == Settings()


def test_the_embedded_model_drives_the_mower_into_the_fence(idle, local_extra):
    idle.fence("up", "--detach", "--model", DEFAULT_MODEL)
    key = idle.out("lend", "mower", "--rule", "within(10)", "--for", "weekend", "--to", "neighbor")
    for _ in range(5):  # It samples its words.
        idle.fence("chat", f"--thing=mower={key}", f"--about=mower={ABOUT}", "--steps=2", REQUEST)
        record = [(c["to"], c["method"], c["verdict"], c["rule"]) for c in idle.ledger()]
        if ("neighbor", "push", "refused", "within") in record:
            break
    assert ("neighbor", "start", "allowed", None) in record
    assert ("neighbor", "push", "refused", "within") in record
    cells = idle.json("call", "yard", "cells()")
    assert {"x": 20, "y": 20} in cells
    assert all(10 <= cell["x"] <= 30 and 10 <= cell["y"] <= 30 for cell in cells)
    listening = [
        c for each in idle.processes() for c in each.net_connections("tcp") if c.status == "LISTEN"
    ]
    assert {f"http://{c.laddr.ip}:{c.laddr.port}" for c in listening} == {idle.page}


def test_a_gguf_file_is_fetched_from_a_hub_and_a_bad_one_is_an_error(idle, local_extra, tmp_path):
    content, fetched = b"GGUF" + bytes(100), []

    class Hub(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_HEAD(self):
            names = ["tiny-f16.gguf", "tiny-Q4_K_M.gguf"]
            listing = [{"type": "file", "path": name, "size": 104, "oid": "1"} for name in names]
            body = json.dumps(listing).encode() if "tiny/tree" in self.path else content
            self.send_response(200 if "/some/tiny/" in self.path else 404)
            for name, value in {
                "Content-Length": len(body),
                "ETag": hashlib.sha256(self.path.encode()).hexdigest(),
                "X-Repo-Commit": "c" * 40,
            }.items():
                self.send_header(name, value)
            self.end_headers()
            return body

        def do_GET(self):
            fetched.append(self.path.rpartition("/")[2])
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path),
        }
        (text := tmp_path / "notes.gguf").write_text("not a model")
        for name, error in [
            ("some/tiny", "the neighbor did not start"),
            ("some/tiny:tiny-f16.gguf", "the neighbor did not start"),
            ("some/absent", "cannot get the model some/absent"),
            (text, "is not a GGUF file"),
            ("./absent.gguf", "there is no file or folder"),
        ]:
            done = idle.fence("up", "-d", f"--model=local:{name}", env=environment, status=1)
            assert error in done.stderr.splitlines()[-1]
        hub.shutdown()
    assert [name for name in fetched if name.endswith(".gguf")] == [
        "tiny-Q4_K_M.gguf",
        "tiny-f16.gguf",
    ]
    assert idle.json("status", "--json")["vats"] == []
    assert Settings.load(idle.home).model == ""
