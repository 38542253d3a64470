"""The owner's own chat messages as a brief. Only a door where the owner asked for that uses it."""

from collections.abc import Iterable

from fence.owner.client import Owner
from vats.errors import UsageError
from vats.keys.webkey import Webkey


async def add_to_briefs(owner: Owner, keys: Iterable[Webkey], message: str) -> None:
    """Those of the open tasks that these keys are registered under."""
    found = [await owner.describe(key) for key in keys if owner.governs(key)]
    named = {task for each in found for loan in each.loans for task in loan.tasks}
    tasks = [task["name"] for task in await owner.tasks() if task["open"] and task["name"] in named]
    if not tasks:
        raise UsageError(
            "a brief is a task's, and no thing here was lent under an open one; lend it with"
            " task(NAME), and run `fence task open NAME`"
        )
    for task in tasks:
        await owner.set_brief(task, message, append=True)
