"""Runs a script's functions that are named check_..., which so share one process.

The script's arguments choose some of them. Its last line is JSON, with a traceback or "" for each.
"""

import json
import sys
import traceback
import warnings

import torch
from torch.utils._pytree import tree_map_only


def same_on_both(compute, **tolerance):
    """Calls compute with each device's name, and compares the tensors that it returns."""
    results = []
    for device in ("cpu", "tpu"):
        torch.manual_seed(0)
        results.append(tree_map_only(torch.Tensor, lambda t: t.detach().cpu(), compute(device)))
    torch.testing.assert_close(results[1], results[0], **tolerance)


def run(names):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    failures = {}
    for name in sys.argv[1:] or [name for name in names if name.startswith("check_")]:
        print(name, file=sys.stderr)  # in case it crashes
        try:
            names[name]()
            failures[name] = ""
        except BaseException:
            failures[name] = traceback.format_exc()
    print(json.dumps(failures))
