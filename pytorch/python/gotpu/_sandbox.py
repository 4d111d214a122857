"""Keeps a script under `gotpu fit` from doing harm with stand-in values, by the ways that _overlay.py does not see.

It guards against an ordinary script's mistakes, and is no defence against a hostile one.
"""

import ctypes
import os
import socket
import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any

# Linux's numbers, which are the same on every architecture.
CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
ASK_VERSION, PATH_BENEATH, SET_NO_NEW_PRIVILEGES = 1, 1, 38
# The rights to write a file, and to remove, make, move and truncate anything. The last needs version 3.
CHANGES, LEAST_VERSION = 0b111_1111_1111_0010, 3

STARTS_PROGRAM = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn")


class Refused(PermissionError):
    """Is raised in the script, for what could carry a stand-in value off this machine."""


def restrict(scratch: str, caches: Sequence[str]) -> bool:
    """Has Linux's Landlock refuse this process and its children any change outside some folders, if it can."""
    if sys.platform != "linux":
        return False
    libc = ctypes.CDLL(None, use_errno=True)

    def call(*args: Any) -> int:
        return libc.syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in args))

    if call(CREATE_RULESET, None, 0, ASK_VERSION) < LEAST_VERSION:
        return False
    ruleset = call(CREATE_RULESET, struct.pack("=Q", CHANGES), 8, 0)
    for folder in filter(os.path.isdir, [scratch, "/dev", "/proc", *caches]):
        handle = os.open(folder, os.O_PATH)
        call(ADD_RULE, ruleset, PATH_BENEATH, struct.pack("=Qi", CHANGES, handle), 0)
        os.close(handle)
    libc.prctl(SET_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    restricted = call(RESTRICT_SELF, ruleset, 0) == 0
    os.close(ruleset)
    return restricted


def refuse_to_export(has_stood_in: Callable[[], bool]) -> None:
    """Once the script has read a stand-in, it can start no program and open no connection, as an upload would."""
    # These trackers would open theirs before that.
    os.environ.update(WANDB_MODE="disabled", COMET_MODE="disabled", NEPTUNE_MODE="debug")

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event in STARTS_PROGRAM and has_stood_in():
            raise Refused("it starts a program after it has read stand-in values, which gotpu fit does not allow")
        if event == "socket.connect" and args[0].family != socket.AF_UNIX and has_stood_in():
            raise Refused("it opens a connection after it has read stand-in values, which gotpu fit does not allow")

    sys.addaudithook(audit)
