"""A page of the ledger: the SQL for a query, and its rows as views."""

import json
from collections.abc import Container
from typing import Any

from vats.ledger.entries import TEXT_KINDS, Query
from vats.views import EntryView

PAGE_ROWS = 1000
_LONGEST_BODY_SHOWN = 2 << 20  # A page has to fit in one message.
_PRUNED = '{"pruned": true}'

# The rows are chosen first, so that bodies are read only for those that are shown.
_PAGE = """
WITH RECURSIVE
    by_loan (id) AS (
        SELECT :loan UNION SELECT loans.id FROM loans JOIN by_loan ON parent = by_loan.id),
    by_task (id) AS (
        SELECT loan FROM task_loans WHERE task = :task
        UNION SELECT loans.id FROM loans JOIN by_task ON parent = by_task.id)
SELECT e.seq, e.time, e.kind, e.loan, e.label, e.thing, e.method, e.reads, e.verdict, e.rule,
    coalesce(o.outcome, e.outcome), asked.body, iif(o.seq IS NULL, '', answered.body)
FROM entries e
LEFT JOIN bodies asked ON asked.hash = e.body
LEFT JOIN entries o ON o.call = e.seq AND o.seq <= :head
LEFT JOIN bodies answered ON answered.hash = o.body
WHERE e.seq IN (
    SELECT seq FROM entries WHERE seq > :since AND seq <= :last {conditions}
    ORDER BY seq {order} LIMIT :rows
) ORDER BY e.seq {order}
"""


def page_sql(query: Query, head: int) -> tuple[str, dict[str, Any]]:
    def within(family: str, *others: str) -> str:
        about = f"about NOTNULL AND EXISTS (SELECT 1 FROM json_each(about) WHERE value IN {family})"
        ways = [f"loan IN {family}", *([about, *others] if query.all_kinds else [])]
        return f"({' OR '.join(ways)})"

    filters = {
        "kind = 'call'": not query.all_kinds,
        within("by_loan"): query.loan,
        within("by_task", "kind = 'task' AND label = :task"): query.task,
        "thing_id = :thing_id": query.thing_id,
        "tag = :tag": query.tag,
        "thing = :thing": query.thing,
        "verdict = :verdict": query.verdict,
        "time >= :start": query.start,
        "time < :end": query.end,
    }
    conditions = "".join(f" AND {each}" for each, wanted in filters.items() if wanted)
    bounds = {
        "since": min(query.since, head),  # SQLite's integers are signed, and the wire's are not.
        "head": head,
        "last": min(head, query.before - 1) if query.before else head,
        "rows": min(query.newest or PAGE_ROWS, PAGE_ROWS),
    }
    order = "DESC" if query.newest else ""
    return _PAGE.format(conditions=conditions, order=order), vars(query) | bounds


def view_of(row: tuple[Any, ...], running: Container[int]) -> EntryView:
    *columns, body, answer = row
    values: list[Any] = ["" if value is None else value for value in columns]
    seq, time, kind, loan, label, thing, method, reads, verdict, rule, outcome = values
    if body is None:
        answer = None if verdict == "refused" else answer
    elif kind in TEXT_KINDS:
        body = json.dumps({"text": body})
    elif method:
        parts = json.loads(body)
        body = json.dumps(parts.get("args"))
        if verdict == "refused":
            answer = json.dumps(parts.get("failure"))
    if (kind, verdict, outcome) == ("call", "allowed", "") and seq not in running:
        outcome = "unknown"
    return EntryView(
        seq, time, kind, loan, label, thing, method.rpartition(".")[2], bool(reads), _shown(body),
        verdict, rule, outcome, _shown(answer),
    )  # fmt: skip


def _shown(body: str | None) -> str:
    if body is None:
        return _PRUNED
    return body if len(body) <= _LONGEST_BODY_SHOWN else json.dumps({"bytesOmitted": len(body)})
