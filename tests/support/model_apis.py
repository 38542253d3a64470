"""Stand-ins for the models' APIs that Claude Code, Codex and Gemini CLI use.

Each refuses what its service's reference says is an error. Its model plays a script: the nth step
when it has been sent n tools' results, and then `LAST_WORDS`. The steps are a shell command, or
the name and arguments of a tool of the MCP server `fence`.
"""

import json
import re
from types import MappingProxyType
from urllib.parse import urlsplit

from support.web_server import WebServer, answer

LAST_WORDS = "All is mended."
_USAGE = {"input_tokens": 9, "output_tokens": 3}


class Rejected(Exception):
    def __init__(self, why, status=400):
        self.why, self.status = why, status


def require(condition, why, status=400):
    if not condition:
        raise Rejected(why, status)


def event_stream(events):
    def framed(event):
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {json.dumps(event)}\n\n".encode()

    return answer(map(framed, events), type_="text/event-stream")


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


class ModelApi(WebServer):
    """`results` has what the tools gave, and `rejected` why any request was refused."""

    listings = MappingProxyType({})

    def __init__(self, key, *steps, tls=None):
        super().__init__(tls)
        self.key, self.steps, self.results, self.rejected = key, steps, [], []

    def script(self):
        super().script(usual=self._answer)

    def _answer(self, heard):
        try:
            require(self.is_authorised(heard.headers), "invalid API key", 401)
            if heard.method == "GET" and (
                listing := self.listings.get(urlsplit(heard.target).path)
            ):
                return answer(listing)
            require(heard.method == "POST", "not found", 404)
            require("json" in heard.headers.get("content-type", ""), "the body has to be JSON")
            return self.reply(urlsplit(heard.target), heard.headers, json.loads(heard.body))
        except (Rejected, KeyError, TypeError, ValueError) as error:
            why, status = (
                getattr(error, "why", f"invalid: {error!r}"),
                getattr(error, "status", 400),
            )
            self.rejected.append(f"{heard.method} {heard.target}: {why}")
            return answer(self.error(why, status), status)

    def step_after(self, results):
        self.results = max(self.results, results, key=len)
        return self.steps[len(results)] if len(results) < len(self.steps) else None


class Anthropic(ModelApi):
    """The Messages API."""

    def is_authorised(self, headers):
        given = {headers.get("x-api-key"), headers.get("authorization")} - {None}
        return given in ({self.key}, {f"Bearer {self.key}"})

    def error(self, why, status):
        kind = {401: "authentication_error", 404: "not_found_error"}.get(status)
        return {"type": "error", "error": {"type": kind or "invalid_request_error", "message": why}}

    def reply(self, url, headers, body):
        require(url.path in ("/v1/messages", "/v1/messages/count_tokens"), "not found", 404)
        require(headers.get("anthropic-version") == "2023-06-01", "anthropic-version is required")
        require(body["model"] and body["messages"], "model and messages are required")
        is_beta = "context-management" in headers.get("anthropic-beta", "")
        require(is_beta or "context_management" not in body, "context_management needs its beta")
        tools = {tool["name"]: tool["input_schema"] for tool in body.get("tools", [])}
        results = self._results(body["messages"])
        if url.path.endswith("count_tokens"):
            return answer({"input_tokens": 9})
        require(body["max_tokens"] >= 1, "max_tokens is at least 1")
        block = {"type": "text", "text": LAST_WORDS}
        if "Bash" in tools and (step := self.step_after(results)):
            name, given = ("Bash", {"command": step}) if isinstance(step, str) else step
            name = name if isinstance(step, str) else f"mcp__fence__{name}"
            require(name in tools, f"the model was never told of {name}")
            block = {
                "type": "tool_use",
                "id": f"toolu_{len(results)}",
                "name": name,
                "input": given,
            }
        stop = "end_turn" if "text" in block else "tool_use"
        message = {"id": f"msg_{len(self.heard)}", "type": "message", "role": "assistant"}
        message |= {"model": body["model"], "usage": _USAGE, "stop_sequence": None}
        if not body.get("stream"):
            return answer(message | {"content": [block], "stop_reason": stop})
        return event_stream(self._events(message, block, stop))

    def _results(self, messages):
        results, asked = [], set()
        for message in messages:
            require(message["role"] in ("user", "assistant", "system"), "unknown role")
            blocks = [] if isinstance(message["content"], str) else message["content"]
            given = [block for block in blocks if block["type"] == "tool_result"]
            ids = {block["tool_use_id"] for block in given}
            require(ids == asked, "each tool_use needs its tool_result in the next message")
            results += [json.dumps(block.get("content")) for block in given]
            asked = {block["id"] for block in blocks if block["type"] == "tool_use"}
        require(not asked, "a tool_use has no tool_result")
        return results

    def _events(self, message, block, stop):
        yield {"type": "message_start", "message": message | {"content": [], "stop_reason": None}}
        if "text" in block:
            empty, deltas = {"text": ""}, [("text_delta", "text", h) for h in halves(block["text"])]
        else:
            pieces = halves(json.dumps(block["input"]))
            empty, deltas = {"input": {}}, [("input_json_delta", "partial_json", h) for h in pieces]
        yield {"type": "content_block_start", "index": 0, "content_block": block | empty}
        yield {"type": "ping"}
        for kind, name, piece in deltas:
            yield {"type": "content_block_delta", "index": 0, "delta": {"type": kind, name: piece}}
        yield {"type": "content_block_stop", "index": 0}
        yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": _USAGE}
        yield {"type": "message_stop"}


class OpenAI(ModelApi):
    """The Responses API. Its model calls tools from JavaScript, through Codex's `exec`."""

    listings = MappingProxyType({"/v1/models": {"object": "list", "data": []}})

    def is_authorised(self, headers):
        return headers.get("authorization") == f"Bearer {self.key}"

    def error(self, why, status):
        code = "invalid_api_key" if status == 401 else None
        return {"error": {"message": why, "type": "invalid_request_error", "code": code}}

    def reply(self, url, headers, body):
        require(url.path == "/v1/responses", "not found", 404)
        require(body["model"] and body["input"], "model and input are required")
        items = [] if isinstance(body["input"], str) else body["input"]
        calls = [each["call_id"] for each in items if each.get("type", "").endswith("_call")]
        outputs = [each for each in items if each.get("type", "").endswith("_call_output")]
        require({each["call_id"] for each in outputs} == set(calls), "a tool call has no output")
        tools = [tool for each in (body, *items) for tool in each.get("tools", [])]
        names = [inner.get("name") for tool in tools for inner in tool.get("tools", [tool])]
        text = {"type": "output_text", "text": LAST_WORDS, "annotations": []}
        item = {"type": "message", "id": "msg_1", "role": "assistant", "content": [text]}
        if "exec" in names and (
            step := self.step_after([json.dumps(o["output"]) for o in outputs])
        ):
            name, given = ("exec_command", {"cmd": step}) if isinstance(step, str) else step
            name = name if isinstance(step, str) else f"mcp__fence__{name}"
            given = given | ({"yield_time_ms": 30_000} if isinstance(step, str) else {})
            item = {"type": "custom_tool_call", "id": f"ctc_{len(calls)}", "name": "exec"}
            item["call_id"] = f"call_{len(calls)}"
            item["input"] = f"text(await tools.{name}({json.dumps(given)}))"
        response = {"id": f"resp_{len(self.heard)}", "object": "response", "model": body["model"]}
        done = {"status": "completed", "output": [item], "usage": _USAGE | {"total_tokens": 12}}
        if not body.get("stream"):
            return answer(response | done)
        events = enumerate(self._events(response, item, done))
        return event_stream(event | {"sequence_number": number} for number, event in events)

    def _events(self, response, item, done):
        yield {"type": "response.created", "response": response | {"status": "in_progress"}}
        is_text, at = item["type"] == "message", {"output_index": 0}
        empty = {"content": []} if is_text else {"input": ""}
        yield {"type": "response.output_item.added", "item": item | empty} | at
        kind = "output_text" if is_text else "custom_tool_call_input"
        for piece in halves(LAST_WORDS if is_text else item["input"]):
            yield {"type": f"response.{kind}.delta", "item_id": item["id"], "delta": piece} | at
        yield {"type": "response.output_item.done", "item": item} | at
        yield {"type": "response.completed", "response": response | done}


class Gemini(ModelApi):
    """The Gemini API, which wants each call's thought signature back."""

    _SIGNATURE = "c2lnbmVk"
    _FIELDS = "contents systemInstruction tools toolConfig generationConfig safetySettings"

    def is_authorised(self, headers):
        return headers.get("x-goog-api-key") == self.key

    def error(self, why, status):
        word = {401: "UNAUTHENTICATED", 404: "NOT_FOUND"}.get(status, "INVALID_ARGUMENT")
        return {"error": {"code": status, "message": why, "status": word}}

    def reply(self, url, headers, body):
        methods = "generateContent|streamGenerateContent|countTokens"
        require(re.fullmatch(rf"/v1beta/models/[\w.-]+:({methods})", url.path), "not found", 404)
        require(body.keys() <= set(self._FIELDS.split()), "unknown name in the JSON payload")
        require(body["contents"], "contents is not specified")
        results = self._results(body["contents"])
        if url.path.endswith("countTokens"):
            return answer({"totalTokens": 9})
        names = [
            f["name"] for t in body.get("tools", []) for f in t.get("functionDeclarations", [])
        ]
        parts = [{"text": piece} for piece in halves(LAST_WORDS)]
        if schema := body.get("generationConfig", {}).get("responseJsonSchema"):
            fields = schema["properties"].items()
            fitting = {n: (f.get("enum") or ["a"])[0] for n, f in fields}
            fitting |= {n: 1 for n, f in fields if f["type"].lower() in ("integer", "number")}
            parts = [{"text": json.dumps(fitting)}]
        elif names and (step := self.step_after(results)):
            name, given = (
                ("run_shell_command", {"command": step}) if isinstance(step, str) else step
            )
            name = name if isinstance(step, str) else f"mcp_fence_{name}"
            require(name in names, f"the model was never told of {name}")
            call = {"name": name, "args": given}
            parts = [{"functionCall": call, "thoughtSignature": self._SIGNATURE}]
        if "stream" not in url.path:
            return answer(self._chunk(parts, True))
        chunks = [self._chunk([part], part is parts[-1]) for part in parts]
        return event_stream(chunks) if url.query == "alt=sse" else answer(chunks)

    def _results(self, contents):
        results, asked = [], []
        for content in contents:
            require(content.get("role", "user") in ("user", "model"), "use a valid role")
            require(parts := content["parts"], "parts must not be empty")
            given = [part["functionResponse"] for part in parts if "functionResponse" in part]
            require([each["name"] for each in given] == asked, "each call needs its response")
            results += [json.dumps(each["response"]) for each in given]
            calls = [part for part in parts if "functionCall" in part]
            is_signed = all(part.get("thoughtSignature") == self._SIGNATURE for part in calls)
            require(is_signed, "a function call is missing its thought signature")
            asked = [part["functionCall"]["name"] for part in calls]
        return results

    def _chunk(self, parts, is_last):
        end = {"finishReason": "STOP"} if is_last else {}
        usage = {"promptTokenCount": 9, "candidatesTokenCount": 3, "totalTokenCount": 12}
        candidate = {"index": 0, "content": {"role": "model", "parts": parts}} | end
        return {"candidates": [candidate], "usageMetadata": usage}
