"""Runs a script's cases in one process, and writes what came of each, so that they share the start of PyTorch."""

import ast
import json
import os
import sys
import traceback
from pathlib import Path


def names(script):
    """Lists the cases of a script in this folder, without importing it."""
    tree = ast.parse(Path(__file__).with_name(script).read_text())
    return [node.name for node in tree.body if isinstance(node, ast.FunctionDef) and node.name.startswith("case_")]


def run(variables):
    """The first argument is a folder for each rank's failures. Any others choose among the cases."""
    failures = {}
    for name, case in list(variables.items()):
        if name.startswith("case_") and (len(sys.argv) < 3 or any(word in name for word in sys.argv[2:])):
            try:
                case()
                failures[name] = ""
            except Exception:
                failures[name] = traceback.format_exc(limit=-4)
                print(name, failures[name], file=sys.stderr)
                if "RANK" in os.environ:  # so that no other rank waits for this one
                    sys.exit(1)
    Path(sys.argv[1], f"{os.environ.get('RANK', 0)}.json").write_text(json.dumps(failures))
