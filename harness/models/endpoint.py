"""A model at an OpenAI-compatible endpoint. Importing this takes half a second."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

import httpx2
import openai

from harness.models.model import Endpoint, OnRequest, Said
from harness.models.stream import Assembler
from vats.errors import Failed

_TIMEOUT = openai.Timeout(300, connect=10)


class EndpointModel:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._name = endpoint, endpoint.model
        self.is_small = endpoint.is_small
        # Small models' chat templates drop tools without a word.
        self._offer = self._last_taken = (not endpoint.is_small, True)  # Tools; usage counts.
        through = None
        if endpoint.socket is not None:
            transport = httpx2.AsyncHTTPTransport(uds=endpoint.socket)
            through = httpx2.AsyncClient(transport=transport, trust_env=False)
        self._client = openai.AsyncOpenAI(
            base_url=endpoint.base_url,
            api_key=endpoint.api_key or "none",  # The client insists on one.
            timeout=_TIMEOUT,
            http_client=through,
        )

    async def reply(
        self,
        messages: Sequence[Mapping[str, Any]],
        tools: Sequence[Mapping[str, Any]],
        on_text: Callable[[str], None],
        options: Mapping[str, Any],
        on_request: OnRequest | None = None,
    ) -> Said:
        assembler, options = Assembler(), {**self._endpoint.options, **options}
        try:
            async with await self._open_stream(messages, tools, options, on_request) as stream:
                async for chunk in stream:
                    if text := assembler.add(chunk.to_dict(warnings=False)):
                        on_text(text)
        except (openai.OpenAIError, httpx2.HTTPError) as error:
            raise Failed(self._explain(error)) from None
        except (ValueError, TypeError, AttributeError, LookupError):
            raise Failed(
                f"{self._place()} does not stream chat completions as OpenAI does"
            ) from None
        if not assembler.has_begun:
            raise Failed(f"{self._place()} sent no stream; is its address a chat endpoint's?")
        return assembler.said()

    async def _open_stream(
        self, messages: Any, tools: Any, options: Any, on_request: OnRequest | None
    ) -> Any:
        """Some servers answer 400 to tools, or to counting usage. What works twice running is
        remembered: one 400 may have had another cause."""
        self._name = self._name or await self._only_model()
        *hopeful, last = dict.fromkeys([self._offer, (False, self._offer[1]), (False, False)])
        if any(tool["function"]["name"] != "run_code" for tool in tools):
            *hopeful, last = (True, self._offer[1]), (True, False)  # Only code can do without.
        for offer in hopeful:
            try:
                return await self._request(messages, tools, options, on_request, *offer)
            except (openai.BadRequestError, openai.UnprocessableEntityError):
                continue
        return await self._request(messages, tools, options, on_request, *last)

    async def _request(
        self,
        messages: Any,
        tools: Any,
        options: Any,
        on_request: OnRequest | None,
        with_tools: bool,
        with_usage: bool,
    ) -> Any:
        body: Any = {"model": self._name, "messages": messages, "stream": True}
        body |= {"tools": tools} if with_tools and tools else {}
        body |= {"stream_options": {"include_usage": True}} if with_usage else {}
        if on_request is not None:
            await on_request(body | options)
        stream = await self._client.chat.completions.create(**body, extra_body=options)
        if not tools:  # That says nothing of whether it takes them.
            return stream
        if self._last_taken == (taken := (with_tools, with_usage)):
            self._offer = taken
        self._last_taken = taken
        return stream

    async def _only_model(self) -> str:
        names = [model.id for model in (await self._client.models.list()).data]
        if len(names) != 1:
            some = ", ".join(names[:8]) or "none"
            raise Failed(f"name a model with --model; {self._place()} lists {some}")
        return names[0]

    def _place(self) -> str:
        if self._endpoint.socket is not None:
            return "the embedded model"
        return f"the endpoint at {urlsplit(self._endpoint.base_url).netloc.rpartition('@')[2]}"

    def _explain(self, error: Exception) -> str:
        if isinstance(error, openai.APITimeoutError | httpx2.TimeoutException):
            return f"{self._place()} did not answer in time"
        if isinstance(error, openai.APIConnectionError):
            return f"cannot reach {self._place()}, or it hung up; is it running?"
        if isinstance(error, openai.AuthenticationError):
            return f"{self._place()} wants another API key; set OPENAI_API_KEY before `fence up`"
        body = getattr(error, "body", None)
        said = str(body.get("message", body) if isinstance(body, dict) else body or error)
        if self._endpoint.api_key:
            said = said.replace(self._endpoint.api_key, "[API key]")
        status = (
            f" with HTTP {error.status_code}" if isinstance(error, openai.APIStatusError) else ""
        )
        lost = isinstance(error, openai.NotFoundError)
        hint = "; check --model, and that the base URL ends as /v1 does" if lost else ""
        return f"{self._place()} failed{status}: {' '.join(said.split())[:400]}{hint}"
