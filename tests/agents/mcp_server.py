"""An MCP server over stdio."""

from mcp.server.fastmcp import FastMCP

server = FastMCP("flights", log_level="ERROR")


@server.tool()
def fare(city: str) -> dict[str, int]:
    """Say what a flight costs."""
    return {"fare": len(city)}


@server.tool()
def gate() -> dict[str, int]:
    """Say where to board."""
    return {"gate": 7}


if __name__ == "__main__":
    server.run()
