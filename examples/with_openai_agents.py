"""An agent of the OpenAI Agents SDK, whose tools are behind a governor.

pip install openai-agents
python examples/with_openai_agents.py MODEL    # reads OPENAI_API_KEY and OPENAI_BASE_URL
"""

import sys

from agents import Agent, RunConfig, RunContextWrapper, Runner, function_tool
from agents.models.openai_provider import OpenAIProvider

import fence


def refund(context: RunContextWrapper[list[str]], order: str, amount: float) -> str:
    """Refund part of an order."""
    context.context.append(f"{order}: {amount}")
    return "refunded"


with fence.open(temporary=True) as home:
    key = home.new("shop", [refund], local=["context"])
    lent = home.lend(key, "budget(amount, 50)", "no_repeat()")
    agent = Agent("Support", model=sys.argv[1], tools=list(map(function_tool, home.tools(lent))))

    refunds: list[str] = []
    config = RunConfig(model_provider=OpenAIProvider(use_responses=False), tracing_disabled=True)
    request = "Refund 30 on order A1, and 40 on order B2."
    print(Runner.run_sync(agent, request, context=refunds, run_config=config).final_output)
    print("Really refunded:", refunds)
    print(*home.receipt(lent)["lines"], sep="\n")
