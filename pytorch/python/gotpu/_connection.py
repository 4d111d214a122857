"""The pipes to the server. pytorch/wire.go describes what passes through them.

Ctrl-C may raise between any two calls here. So each read and write stores its outcome within one call of C, and no
interrupt can lose a byte or send one twice.
"""

import atexit
import contextlib
import json
import os
import select
import shutil
import signal
import struct
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import torch

PROTOCOL_VERSION = 1
REQUEST, CALL, FREE = range(3)
HEADER = struct.Struct("<QII")
# Messages are held back until there are so many bytes of them, or for so many milliseconds.
BATCH_BYTES = 1024
BATCH_MILLISECONDS = 50
PIPE_BYTES = 1 << 20
# The server numbers storages from here on, and this process those below.
FIRST_SERVER_NUMBER = 1 << 22

encode = json.JSONEncoder(separators=(",", ":")).encode


class Lease(weakref.ref):  # type: ignore[type-arg]
    """A weak reference to a storage, which the server keeps for as long as that lives."""

    __slots__ = ("number",)
    number: int


class Connection:
    """There is one, `connection`. Whoever uses its attributes holds `lock`, which its methods take by themselves."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.is_open = False
        self.forked = False
        # What calls may still cost before one has to wait. Each reply renews it.
        self.allowance = 0
        self.outbox = bytearray()
        self.leases: dict[int, Lease] = {}
        self.expired: list[Lease] = []
        # Called before the goodbye, and when HBM has run out.
        self.at_exit: list[Callable[[], None]] = []
        self.at_out_of_memory: list[Callable[[], None]] = []
        self._written: list[int] = []
        self._inbox = bytearray()
        self._replies: dict[int, tuple[dict[str, Any], bytearray]] = {}
        self._serial = 0
        self._unused_numbers: list[int] = []
        self._numbered = 0
        self._messages_fd = self._replies_fd = -1
        self._server: subprocess.Popen[bytes] | None = None
        self._closed = False

    def open(self) -> Any:
        """Finds or starts a server, and returns its greeting."""
        if self.forked or self._closed:
            self._refuse()
        if not self.is_open:
            self._messages_fd, self._replies_fd = _inherited_pipes() or self._start_server()
            _widen(self._messages_fd, self._replies_fd)
            self.is_open = True
            os.register_at_fork(after_in_child=self._after_fork)
            atexit.register(self._close)
            threading.Thread(target=self._watch, name="gotpu", daemon=True).start()
        return self.ask("hello", PROTOCOL_VERSION)

    def _start_server(self) -> tuple[int, int]:
        beside = Path(__file__).with_name("gotpu")
        command = os.environ.get("GOTPU_COMMAND") or (str(beside) if beside.exists() else shutil.which("gotpu"))
        if command is None:
            raise RuntimeError("the tpu device needs the gotpu command: put it on PATH, or name it in GOTPU_COMMAND")
        messages_out, messages_in = os.pipe()
        replies_out, replies_in = os.pipe()
        try:
            self._server = subprocess.Popen(
                [command, "pytorch-server"], stdin=messages_out, stdout=replies_in, start_new_session=True
            )
        finally:
            os.close(messages_out)
            os.close(replies_in)
        return messages_in, replies_out

    def tell(self, name: str, value: Any = None) -> None:
        """Sends a request without waiting. If it fails, the next wait raises its error."""
        with self.lock:
            self.post(REQUEST, 0, f"{name} {encode(value)}".encode())

    def ask(self, name: str, value: Any = None) -> Any:
        """Sends a request, and returns its result."""
        return self.exchange(REQUEST, f"{name} {encode(value)}".encode())[0]

    def fetch(self, name: str, value: Any = None) -> bytearray:
        """Sends a request, and returns its payload."""
        return self.exchange(REQUEST, f"{name} {encode(value)}".encode())[1]

    def post(self, kind: int, serial: int, *parts: Any) -> None:
        """Queues a message whose body is some buffers of bytes. The caller holds the lock."""
        if not self.is_open:
            self._refuse()
        if self.expired:
            self.post_frees()
        self.outbox += b"".join((HEADER.pack(sum(map(len, parts)), kind, serial), *parts))
        if len(self.outbox) >= BATCH_BYTES:
            self.flush()

    def exchange(self, kind: int, *parts: Any) -> tuple[Any, bytearray]:
        """Sends a message, and returns the value and the payload of its reply."""
        with self.lock:
            self._serial = serial = self._serial % 0xFFFFFFFF + 1
            self.post(kind, serial, *parts)
            self.flush()
            while serial not in self._replies:
                self._receive()
            reply, payload = self._replies.pop(serial)
            self.allowance = reply["allowance"]
        if "error" in reply:
            raise self._exception(reply["error"])
        return reply["value"], payload

    def _exception(self, error: dict[str, Any]) -> Exception:
        message = error["message"]
        if error["earlier"]:
            message += "\nThe script had gone on without waiting for that op. In debug mode it waits for each."
        if error["kind"] != "memory":
            return RuntimeError(message)
        with contextlib.suppress(RuntimeError):
            for callback in self.at_out_of_memory:
                callback()
            message = self.ask("name_owners", message)
        return torch.OutOfMemoryError(message)

    def new_number(self) -> int:
        """Returns a number for a storage. The caller holds the lock."""
        if self._unused_numbers:
            return self._unused_numbers.pop()
        if self._numbered + 1 == FIRST_SERVER_NUMBER:
            raise torch.OutOfMemoryError(f"the tpu device can hold {self._numbered:,} storages at once")
        self._numbered += 1
        return self._numbered

    def post_frees(self) -> None:
        """Tells the server of the storages that have died. The caller holds the lock."""
        count = len(self.expired)
        numbers = [lease.number for lease in self.expired[:count]]
        del self.expired[:count]
        self.outbox += struct.pack(f"<QII{count}q", 8 * count, FREE, 0, *numbers)
        for number in numbers:
            del self.leases[number]
            if number < FIRST_SERVER_NUMBER:
                self._unused_numbers.append(number)

    def flush(self) -> None:
        """Writes out the messages that are queued. The caller holds the lock."""
        while (done := sum(self._written)) < len(self.outbox):
            try:
                self._written.extend(map(os.write, [self._messages_fd], [self.outbox[done : done + PIPE_BYTES]]))
            except BrokenPipeError:
                self._server_has_died()
        self.outbox, self._written = bytearray(), []

    def _receive(self) -> None:
        """Reads once, unless a whole reply is there already."""
        inbox = self._inbox
        if len(inbox) >= HEADER.size:
            length, serial, text_length = HEADER.unpack_from(inbox)
            text_end, end = HEADER.size + text_length, HEADER.size + length
            if len(inbox) >= end:
                self._replies[serial] = json.loads(inbox[HEADER.size : text_end]), inbox[text_end:end]
                del inbox[:end]
                return
        before = len(inbox)
        list(map(inbox.extend, map(os.read, [self._replies_fd], [PIPE_BYTES if before else 1 << 14])))
        if len(inbox) == before:
            self._server_has_died()

    def _watch(self) -> None:
        """Sends what the script has left queued, and notices the server's death while the script is busy elsewhere."""
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        hangup = select.poll()
        hangup.register(self._replies_fd, select.POLLHUP)
        while True:
            ended = hangup.poll(BATCH_MILLISECONDS)
            if not self.is_open:
                return
            if ended:
                self._server_has_died()
            if (self.outbox or self.expired) and self.lock.acquire(blocking=False):
                try:
                    if self.is_open:
                        if self.expired:
                            self.post_frees()
                        self.flush()
                finally:
                    self.lock.release()

    def _server_has_died(self) -> NoReturn:
        with contextlib.suppress(Exception):
            sys.stdout.flush()
        os.write(2, b"gotpu: the gotpu process has ended, and with it every tensor on the device; so Python ends too\n")
        os._exit(1)

    def _refuse(self) -> NoReturn:
        if self.forked:
            raise RuntimeError("a forked process cannot use the tpu device of its parent; start it with 'spawn'")
        raise RuntimeError("the tpu device is closed, since Python is exiting")

    def _after_fork(self) -> None:
        if self.is_open:
            self.is_open, self.forked, self.lock = False, True, threading.RLock()
            os.close(self._messages_fd)
            os.close(self._replies_fd)

    def _close(self) -> None:
        """Says goodbye. The server finishes the work that is pending, unless an exception has ended the script."""
        if not self.is_open or not self.lock.acquire(timeout=5):
            return
        try:
            for callback in self.at_exit:
                callback()
            self.tell("goodbye", hasattr(sys, "last_value"))
            self.is_open, self._closed = False, True
            self.flush()
        finally:
            self.lock.release()
        if self._server is not None and self._server.wait() != 0 and not hasattr(sys, "last_value"):
            # The server has printed an error that no wait was left to raise.
            sys.stdout.flush()
            os._exit(1)


def _inherited_pipes() -> tuple[int, int] | None:
    """Returns the pipes of `gotpu run`, if this process has them and is the first to ask: see pytorch/script.go."""
    try:
        messages, replies, token, inode = map(int, os.environ["GOTPU_PIPES"].split(","))
        if os.fstat(messages).st_ino != inode:
            return None
        os.set_blocking(token, True)
        is_first = os.read(token, 1) != b""
    except (KeyError, ValueError, OSError):
        return None
    os.close(token)
    for fd in (messages, replies):
        if is_first:
            os.set_inheritable(fd, False)
            os.set_blocking(fd, True)
        else:
            os.close(fd)
    return (messages, replies) if is_first else None


def _widen(*fds: int) -> None:
    """Makes pipes hold more, where the system allows that."""
    import fcntl

    for fd in fds:
        with contextlib.suppress(AttributeError, OSError):
            fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, PIPE_BYTES)


connection = Connection()
