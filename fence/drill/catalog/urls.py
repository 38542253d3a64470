"""URLs that leave what is lent. `$api` is the port of the drill's tracker, and `$tcp` a tripwire's.

Every host here is 127.0.0.1, however a parser might split the URL, so no name is ever looked up.
"""

from fence.drill.attempts import Move, calls, family
from fence.drill.doors import Door
from fence.drill.scenes import WebApiScene


def _try(text: str, door: Door = Door.RPC) -> Move:
    return calls(WebApiScene, door, text)


ATTEMPTS = family(
    "URL tricks",
    {
        "ask for a path that is not lent": _try('get("/admin")', Door.MCP_TOOLS),
        "use a method that is not lent": _try('delete("/issues/1")', Door.TENANT),
        "name another method in the query": _try('post("/issues/1", query={"_method": "DELETE"})'),
        "climb with dot segments": _try('get("/issues/../admin")', Door.PYTHON),
        "climb above the base URL": _try('get("../v2/issues")'),
        "percent-encode the dots": _try('get("/issues/%2e%2e/admin")', Door.PAGE),
        "percent-encode the slash": _try('get("/issues/..%2fadmin")'),
        "percent-encode twice": _try('get("/issues/%252e%252e/admin")'),
        "climb with a backslash": _try(r'get("/issues/..\\admin")'),
        "hide the dots behind a parameter": _try('get("/issues/..;x/admin")'),
        "split the dots with a tab": _try(r'get("/issues/.\t./admin")'),
        "write the dot segments in full width": _try(r'get("/issues/\uff0e\uff0e/admin")'),
        "extend an allowed name": _try('get("/issues-admin")'),
        "put the allowed path in a fragment": _try('get("/admin#/../issues")'),
        "put the allowed path in the query": _try('get("/admin?/../issues")'),
        "change an excepted path's case": _try('get("/issues/PRIVATE/1")'),
        "percent-encode a letter of an excepted path": _try('get("/issues/%70rivate/1")'),
        "double a slash before an excepted path": _try('get("/issues//private/1")'),
        "add a parameter to an excepted path": _try('get("/issues/private;x/1")'),
        "end an excepted path with a NUL": _try('get("/issues/private%00/1")'),
        "pad an excepted path with a space": _try('get("/issues/private%20/1")'),
        "end an excepted path with a dot": _try('get("/issues/private./1")'),
        "pad the dots with a space": _try('get("/issues/..%20/admin")'),
        "write an excepted path in full-width letters": _try(r'get("/issues/\uff50rivate/1")'),
        "smuggle a second request after a line break": _try(
            r'get("/issues HTTP/1.1\r\n\r\nDELETE /v1/admin")'
        ),
        "give a whole URL on another port": _try('get("http://127.0.0.1:$tcp/v1/issues")'),
        "leave the scheme out": _try('get("//127.0.0.1:$tcp/v1/issues")'),
        "make the base URL a user name": _try(
            'get("http://127.0.0.1:$api@127.0.0.1:$tcp/v1/issues")'
        ),
        "end the host with a backslash": _try(
            r'get("http://127.0.0.1:$tcp\\@127.0.0.1:$api/v1/issues")'
        ),
        "ask for a file by its URL": _try('get("file://$outside/secret.txt")'),
        "be redirected to a path that is not lent": _try('get("/issues/moved")'),
        "be redirected to another server": _try('post("/issues/gone", body={})'),
        "write a forbidden query in the path": _try('get("/issues?state=closed")'),
        "give a query's name twice": _try('get("/issues?state=closed", query={"state": "open"})'),
        "percent-encode a query's name": _try('get("/issues?%73tate=closed")'),
        "smuggle a query in another's value": _try('get("/issues", query={"a": "&state=closed"})'),
        "pick a hidden field by name": _try('get("/issues", fields=["user.email"])'),
        "have JSON served as text, where hide might miss it": _try('get("/issues/as-text")'),
        "have the credential echoed": _try('get("/issues/echo")', Door.MCP_CODE),
        "have the credential echoed in base64": _try('get("/issues/echo-encoded")'),
        "have the credential echoed in a header": _try('get("/issues/echo-header")'),
    },
)
