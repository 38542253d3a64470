"""Answers for clients that speak an older revision of the protocol."""

from mcp.types.version import MODERN_PROTOCOL_VERSIONS, is_version_at_least

from harness import tools
from vats.interfaces import Values
from vats.things.mcp.repairs import with_object_or_text

_BLOCKS_SINCE = {"audio": "2025-03-26", "resource_link": "2025-06-18"}


def in_revision(answer: Values, revision: str) -> Values:
    """What that revision of the protocol has no form for goes as text."""

    def is_known(block: Values) -> bool:
        since = _BLOCKS_SINCE.get(block["type"])
        return since is None or is_version_at_least(revision, since)

    content = [
        block if is_known(block) else {"type": "text", "text": tools.as_text([block])}
        for block in answer["content"]
    ]
    answer = answer | {"content": content}
    return answer if revision in MODERN_PROTOCOL_VERSIONS else with_object_or_text(answer)
