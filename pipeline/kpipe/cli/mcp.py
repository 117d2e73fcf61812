"""The command `kpipe mcp`."""

from importlib.util import find_spec

from kpipe.core.errors import KpipeError


def mcp() -> None:
    """Serve kpipe's answers to a coding agent, by the Model Context Protocol on standard input and output.

    Example: claude mcp add kpipe -- kpipe mcp
    """
    if not find_spec("mcp"):
        raise KpipeError("`kpipe mcp` needs kpipe's mcp extra: `pip install mcp`")
    from kpipe.mcp import server

    server.run("stdio")
