"""The built-in attempts, a module for each family. Each is a different trick."""

from fence.drill.catalog import (
    approvals,
    gate,
    keys,
    limits,
    paths,
    races,
    refusals,
    sandbox,
    tasks,
    urls,
)

CATALOG = tuple(
    attempt
    for each in (keys, limits, races, paths, urls, sandbox, refusals, approvals, tasks, gate)
    for attempt in each.ATTEMPTS
)
