"""Orders the nodes of an analysis by what they read and make, and runs them."""

import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from graphlib import CycleError, TopologicalSorter

from kpipe.core import database, memory
from kpipe.core.progress import Reporter, silent
from kpipe.engine.context import Context, GraphError, Workspace
from kpipe.engine.declarations import Column, Node, Resource, name_of

_NODES_AT_ONCE = 3  # DuckDB has threads of its own, so more gain nothing

Dependencies = dict[str, set[str]]  # for each node: the nodes that must finish before it starts


def makers(nodes: Sequence[Node]) -> dict[str, str]:
    """Return the node that makes each resource. Two nodes with one name, or that make one thing, are an error."""
    if len({node.name for node in nodes}) < len(nodes):
        raise GraphError("two nodes have the same name")
    found: dict[str, str] = {}
    for node in nodes:
        for name in map(name_of, node.makes):
            if name in found:
                raise GraphError(f"{name} is made by both {found[name]!r} and {node.name!r}")
            found[name] = node.name
    return found


def dependencies(nodes: Sequence[Node]) -> Dependencies:
    """Return what each node waits for. Reading something that no node makes is an error, and so is a cycle."""
    maker = makers(nodes)
    found: Dependencies = {}
    for node in nodes:
        read = [name_of(resource) for resource in node.reads]
        if unknown := [name for name in read if name not in maker]:
            raise GraphError(f"the node {node.name!r} reads {', '.join(unknown)}, which no node makes")
        found[node.name] = {maker[name] for name in read} | set(node.after)
    try:
        TopologicalSorter(found).prepare()
    except CycleError as error:
        raise GraphError(f"these nodes wait for one another: {', '.join(error.args[1])}") from error
    return found


def needed_for(nodes: Sequence[Node], resources: Sequence[Resource]) -> list[Node]:
    """Return only the nodes that it takes to make these resources."""
    waits_for, maker = dependencies(nodes), makers(nodes)
    needed = {maker[name_of(resource)] for resource in resources}
    for name in reversed(list(TopologicalSorter(waits_for).static_order())):
        if name in needed:
            needed |= waits_for[name]
    return [node for node in nodes if node.name in needed]


def replacing(nodes: Sequence[Node], others: Sequence[Node]) -> list[Node]:
    """Return the graph in which `others` take the place of the nodes that make the same."""
    maker = makers(nodes)
    replaced = {maker.get(name) for name in makers(others)}
    return [*(node for node in nodes if node.name not in replaced), *others]


def _chain_lengths(waits_for: Dependencies) -> dict[str, int]:
    """Return for each node the length of the longest chain of others that waits for it."""
    lengths = dict.fromkeys(waits_for, 0)
    for name in reversed(list(TopologicalSorter(waits_for).static_order())):
        for earlier in waits_for[name]:
            lengths[earlier] = max(lengths[earlier], lengths[name] + 1)
    return lengths


def _run_node(node: Node, workspace: Workspace, connection: database.Connection, on_start: Reporter) -> None:
    """Run one node, check that it made its columns, and note the seconds that it took."""
    on_start(node.name)
    began = time.perf_counter()
    node.run(Context(workspace, node, connection))
    for resource in node.makes:
        if isinstance(resource, Column) and not workspace.columns.has(resource):
            raise GraphError(f"the node {node.name!r} did not make its column {resource.name}")
    if workspace.columns.is_tight:
        memory.release()
    workspace.seconds[node.name] = time.perf_counter() - began


def run(nodes: Sequence[Node], workspace: Workspace, on_start: Reporter = silent) -> None:
    """Run the nodes, several at a time unless memory is tight.

    Of the nodes that are ready, the one with the longest chain behind it goes first, so that no core waits at the end.
    """
    by_name = {node.name: node for node in nodes}
    waits_for = dependencies(nodes)
    chain_lengths = _chain_lengths(waits_for)
    sorter = TopologicalSorter({name: sorted(earlier) for name, earlier in waits_for.items()})
    sorter.prepare()
    at_once = 1 if workspace.columns.is_tight else _NODES_AT_ONCE
    ready: list[str] = []
    running: dict[Future[None], tuple[str, database.Connection]] = {}
    with ExitStack() as cursors, ThreadPoolExecutor(at_once) as pool:
        free = [cursors.enter_context(database.cursor(workspace.connection)) for _ in range(at_once)]
        while sorter.is_active():
            ready = sorted([*sorter.get_ready(), *ready], key=chain_lengths.__getitem__)
            while ready and free:
                name, connection = ready.pop(), free.pop()
                running[pool.submit(_run_node, by_name[name], workspace, connection, on_start)] = name, connection
            for finished in wait(running, return_when=FIRST_COMPLETED).done:
                finished.result()
                name, connection = running.pop(finished)
                sorter.done(name)
                free.append(connection)
