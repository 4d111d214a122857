"""gotpu's reports, for a script. Each is named as a notebook's magic is, and takes what that takes."""

from typing import Any

from . import _backend, _variables
from ._connection import connection


def ask(name: str, line: str) -> dict[str, Any]:
    """Returns the server's reportReply."""
    _backend.start()
    _variables.look()
    return connection.ask("report", {"magic": f"%{name}", "line": line})


def _checked(name: str, line: str) -> dict[str, Any]:
    reply = ask(name, line)
    if "error" in reply:
        raise ValueError(reply["error"])
    return reply


def text(name: str, argument: str = "") -> str:
    """Returns a report for a person to read, as `text("mesh")` or `text("hbm", "peak")`."""
    return _checked(name, argument)["text"]


def read(name: str, argument: str = "") -> dict[str, Any]:
    """Returns a report's fields, which are those that `--json` prints."""
    return _checked(name, f"{argument} --json")["report"]
