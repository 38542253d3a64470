"""Each of the page's actions is a POST to /api/NAME, with a typed body."""

import json
import typing
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from fence.web.bodies import Body, read_body
from fence.web.problems import json_response
from vats.interfaces import Values

Action: TypeAlias = Callable[[Any], Awaitable[Any]]


class Nothing(Body):
    pass


class Identified(Body):
    id: str


def route(action: Action) -> Route:
    shape = next(iter(typing.get_type_hints(action).values()))

    async def handle(request: Request) -> Response:
        answer = await action(await read_body(request, shape))
        return answer if isinstance(answer, Response) else json_response(answer)

    return Route(f"/api/{action.__name__.replace('_', '-')}", handle, methods=["POST"])


def revealing(answer: Values) -> Response:
    """The one kind of answer that may hold a key, and only the one that was just asked for."""
    return Response(json.dumps(answer), media_type="application/json")
