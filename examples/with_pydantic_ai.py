"""An agent of pydantic-ai, whose async tools are behind a governor.

pip install 'pydantic-ai-slim[openai]'
python examples/with_pydantic_ai.py MODEL    # reads OPENAI_API_KEY and OPENAI_BASE_URL
"""

import asyncio
import sys

from pydantic_ai import Agent, RunContext
from pydantic_ai.models.openai import OpenAIChatModel

import fence


async def refund(context: RunContext[list[str]], order: str, amount: float) -> str:
    """Refund part of an order."""
    context.deps.append(f"{order}: {amount}")
    return "refunded"


async def main() -> None:
    with fence.open(temporary=True) as home:
        key = home.new("shop", [refund], local=["context"])
        lent = home.lend(key, "budget(amount, 50)", "no_repeat()")
        agent = Agent(OpenAIChatModel(sys.argv[1]), deps_type=list, tools=home.tools(lent))

        refunds: list[str] = []
        print((await agent.run("Refund 30 on order A1, and 40 on order B2.", deps=refunds)).output)
        print("Really refunded:", refunds)
        print(*home.receipt(lent)["lines"], sep="\n")


asyncio.run(main())
