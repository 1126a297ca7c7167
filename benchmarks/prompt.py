"""The tokens that tools take in a prompt, on livemcp's 527 tools, with and without deferral.

Without deferral, the prompt has every definition. With it, the prompt is counted after one search,
for each of livemcp's 128 queries in a new session: the definitions that are offered by then,
`session.instructions()`, and the search's call and result. Everything is compact JSON in the
Anthropic Messages format, with non-ASCII text as it is. The target is for the mean over the
queries, and the worst query stands beside it.

Providers do not publish how they render tools, so these are not a provider's counts. The tokenizer
is GPT-2's (openai-community/gpt2), which spends many tokens on Chinese; so the share is also given
for a multilingual one (FacebookAI/xlm-roberta-base).
"""

import asyncio
import json
from statistics import mean

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from agentkit import Catalog, Session, build_tool
from agentkit.adapters.anthropic import Messages
from benchmarks._measure import dataset, report

TOKENIZERS = ["openai-community/gpt2", "FacebookAI/xlm-roberta-base"]


def catalog(*, defer):
    return Catalog(
        build_tool(
            lambda **arguments: None,
            name=row["name"],
            description=row["description"],
            input_schema=row["inputSchema"],
            defer=defer,
        )
        for row in dataset("livemcp/tools")
    )


def prompt(session, *messages):
    parts = [*Messages(session).tools(), *messages]
    texts = [json.dumps(part, ensure_ascii=False, separators=(",", ":")) for part in parts]
    return "\n".join([session.instructions(), *texts])


async def after_search(tools, query):
    session = Session(tools)
    provider = Messages(session)
    call = {"type": "tool_use", "id": "toolu_1", "name": "tool_search", "input": {"query": query}}
    reply = {"role": "assistant", "content": [call]}
    results = await session.run(provider.calls(reply))
    assert not results[0].is_error
    return prompt(session, reply, *provider.results(reply, results))


async def main():
    deferred = catalog(defer=True)
    texts = [prompt(Session(catalog(defer=False))), prompt(Session(deferred))]
    texts += [await after_search(deferred, row["query"]) for row in dataset("livemcp/queries")]
    for name in TOKENIZERS:
        tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json")).compile()
        whole, before, *after = (
            len(tokenizer.encode(text, padding=None, truncation=None).ids) for text in texts
        )
        print(name)
        report("tokens without deferral", whole)
        report("tokens with deferral, before a search", before)
        report("tokens after one search, mean", mean(after))
        report("tokens after one search, worst query", max(after))
        report("share saved after one search, mean", 1 - mean(after) / whole, at_least=0.95)
        report("share saved after one search, worst query", 1 - max(after) / whole)
        report("queries that save less than 0.95", sum(each > 0.05 * whole for each in after))


if __name__ == "__main__":
    asyncio.run(main())
