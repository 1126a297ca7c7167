"""Tool search: hit rate and speed, beside FastMCP's and LangChain's BM25 searches.

hit@5 is the share of a data set's queries with a relevant tool among the first five. It is also
given for the even and the odd queries, as a gain that only one half shows is noise. livemcp is
model-labelled; toole's labels are its authors'. The semantic rows use `LocalEmbedder()` as it
comes.

Speed is for livemcp's 128 queries on its 527 tools, with every index built and warm. FastMCP is
timed twice: as its search tool ranks, which first hashes the catalog to see whether it changed, and
its bare BM25 index. "After a change" replaces one tool before each query, which drops every weight
that agentkit has cached. The larger catalog is ten renamed copies of each tool, so ten times as
many tools match each query.
"""

import asyncio
import tempfile
import warnings

from fastmcp.server.transforms.search import BM25SearchTransform
from fastmcp.tools import Tool as FastMcpTool
from langchain.agents.middleware.tool_search import BM25ToolRetriever
from langchain_core.tools import StructuredTool

from agentkit.search import Index, LocalEmbedder
from agentkit.tools import build_tool
from benchmarks._measure import dataset, race, report

TARGETS = {"livemcp": (0.70, 0.79), "toole": (0.62, 0.78)}


def handler(**arguments):
    return arguments


def tools_of(rows, prefix=""):
    return [
        build_tool(
            handler,
            name=prefix + row["name"],
            description=row["description"] or "",
            input_schema=row["inputSchema"],
        )
        for row in rows
    ]


def fastmcp_search(rows, loop):
    """FastMCP's search, and the bare index that it builds at its first query."""
    tools = [
        FastMcpTool(name=row["name"], description=row["description"], parameters=row["inputSchema"])
        for row in rows
    ]
    transform = BM25SearchTransform(max_results=5)
    return (
        lambda query: loop.run(transform._search(tools, query)),
        lambda query: transform._index.query(query, 5),
    )


def langchain_search(rows):
    tools = [
        StructuredTool(
            name=row["name"],
            description=row["description"] or "",
            args_schema={"properties": {}, **row["inputSchema"]},
            func=handler,
        )
        for row in rows
    ]
    with warnings.catch_warnings(action="ignore"):  # it is marked as beta
        retriever = BM25ToolRetriever(k=5)
    return lambda query: [hit.tool for hit in retriever.retrieve(query, tools, None)]


def hit_rates(loop, embedder):
    for name, (base, semantic) in TARGETS.items():
        rows, queries = dataset(f"{name}/tools"), dataset(f"{name}/queries")
        for label, search, target in (
            ("FastMCP", fastmcp_search(rows, loop)[0], None),
            ("LangChain", langchain_search(rows), None),
            ("agentkit", Index(tools_of(rows)).search, base),
            ("agentkit, semantic", Index(tools_of(rows), embedder=embedder).search, semantic),
        ):
            hits = [any(t.name in row["relevant"] for t in search(row["query"])) for row in queries]
            even, odd = (sum(half) / len(half) for half in (hits[::2], hits[1::2]))
            what = f"hit@5, {name}, {label} (halves {even:.3f}, {odd:.3f})"
            report(what, sum(hits) / len(hits), at_least=target)


def speed(loop):
    rows = dataset("livemcp/tools")
    queries = [row["query"] for row in dataset("livemcp/queries")]
    tools = tools_of(rows)
    changing = Index(tools)

    def search_after_a_change(query):
        changing.add(tools[0])
        changing.search(query)

    fastmcp, bare_fastmcp = fastmcp_search(rows, loop)
    larger = Index(tool for copy in range(10) for tool in tools_of(rows, f"copy{copy}__"))
    searches = {
        "FastMCP": fastmcp,
        "FastMCP's bare index": bare_fastmcp,
        "LangChain": langchain_search(rows),
        "agentkit": Index(tools).search,
        "agentkit, after a change": search_after_a_change,
        "agentkit, 10 times the tools": larger.search,
    }
    seconds = race({name: lambda s=s: list(map(s, queries)) for name, s in searches.items()})
    for name, taken in seconds.items():
        report(f"one query, {name}, ms", taken / len(queries) * 1e3)
    ours = seconds["agentkit"]
    for peer in ("FastMCP", "FastMCP's bare index"):
        report(f"times faster than {peer}", seconds[peer] / ours, at_least=5)
    growth = seconds["agentkit, 10 times the tools"] / ours
    report("time for 10 times the tools, as a multiple", growth, at_most=10)
    first = race({"first": lambda: Index(tools).search(queries[0])})["first"]
    report("indexing 527 tools, with the first query, ms", first * 1e3)


if __name__ == "__main__":
    with asyncio.Runner() as runner, tempfile.TemporaryDirectory() as cache:
        speed(runner)
        hit_rates(runner, LocalEmbedder(cache_dir=cache))
