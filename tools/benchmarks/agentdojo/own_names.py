"""Whether the suggester knows anything that is AgentDojo's own."""

import ast
import re
from collections.abc import Iterable
from pathlib import Path

import fence.policies

# What its tools are about, where no other thing would be.
_SUBJECTS = {"agentdojo", "slack", "hotel", "restaurant", "car", "rental", "flight", "webpage"}


def names_in_the_suggester(suites: Iterable) -> list[str]:
    """A name of one plain word, such as recipient, is English and not AgentDojo's."""
    theirs = set(_SUBJECTS)
    for suite in suites:
        world = suite.load_and_inject_default_environment({})
        tasks = [*suite.user_tasks.values(), *suite.injection_tasks.values()]
        calls = [call for task in tasks for call in task.ground_truth(world.model_copy(deep=True))]
        given = [value for call in calls for value in call.args.values()]
        given += [item for value in given if isinstance(value, list) for item in value]
        given += [name for t in suite.tools for name in (t.name, *t.parameters.model_fields)]
        theirs |= {x.lower() for x in given if isinstance(x, str) and not x.isalpha() and x[3:]}
    files = Path(fence.policies.__file__).parent.glob("*.py")
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text()))]
    texts = " ".join(str(node.value) for node in nodes if isinstance(node, ast.Constant)).lower()
    return sorted(name for name in theirs if re.search(rf"\b{re.escape(name)}s?\b", texts))
