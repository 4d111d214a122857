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
from typing import Any, NamedTuple, NoReturn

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

_dying = threading.Lock()

encode = json.JSONEncoder(separators=(",", ":")).encode


class OutOfRangeError(IndexError, RuntimeError):
    """A bad index or dimension, for which PyTorch's own kernels raise one or the other."""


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
        self._awaited: set[int] = set()
        self._serial = 0
        self._unused_numbers: list[int] = []
        self._numbered = 0
        self._messages_fd = self._replies_fd = -1
        self._server: subprocess.Popen[bytes] | None = None
        self._closed = False
        # This comes before the script's own exit handlers, so it runs after them.
        atexit.register(self._close)
        os.register_at_fork(after_in_child=self._after_fork)
        pipes = Inherited.find()
        if pipes is not None and pipes.server == os.getppid():
            threading.Thread(target=self._watch_parent, args=[os.dup(pipes.replies)], name="gotpu", daemon=True).start()

    def open(self) -> Any:
        """Finds or starts a server, and returns its greeting."""
        if self.forked or self._closed:
            self._refuse()
        if not self.is_open:
            self._messages_fd, self._replies_fd = _claim_inherited_pipes() or self._start_server()
            _widen(self._messages_fd, self._replies_fd)
            self.is_open = True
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
                [command, "pytorch"], stdin=messages_out, stdout=replies_in, start_new_session=True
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
            self._awaited.add(serial)
            try:
                self.post(kind, serial, *parts)
                self.flush()
                while serial not in self._replies:
                    self._receive()
            finally:
                self._awaited.discard(serial)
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
            return (OutOfRangeError if error["kind"] == "range" else RuntimeError)(message)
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
                if serial in self._awaited:  # which it is not after Ctrl-C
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
            if self._closed:
                return
            if ended:
                self._server_has_died()
            if (self.outbox or self.expired) and self.lock.acquire(blocking=False):
                try:
                    if not self._closed:
                        if self.expired:
                            self.post_frees()
                        self.flush()
                finally:
                    self.lock.release()

    def _watch_parent(self, replies_fd: int) -> None:
        """Ends the script with `gotpu run`, even if it has yet to use the device."""
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        hangup = select.poll()
        hangup.register(replies_fd, select.POLLHUP)
        hangup.poll()
        self._server_has_died()

    def _server_has_died(self) -> NoReturn:
        _dying.acquire()  # so that only one thread says it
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
        has_failed = hasattr(sys, "last_value")
        try:
            for callback in self.at_exit:
                callback()
        finally:
            self._closed = True
            self.tell("goodbye", has_failed)
            self.is_open = False
            self.flush()
            self.lock.release()
        if self._server is None:
            return
        if has_failed:  # The server may be in a long wait that Ctrl-C has given up.
            self._server.terminate()
        elif self._server.wait() != 0:  # It has printed an error that no wait was left to raise.
            sys.stdout.flush()
            os._exit(1)


class Inherited(NamedTuple):
    """The files that `gotpu run` gives a script, as pytorch/script.go explains, and the process that gives them."""

    messages: int
    replies: int
    token: int
    inode: int
    server: int

    @staticmethod
    def find() -> "Inherited | None":
        """Returns None unless this process has those files."""
        try:
            found = Inherited(*map(int, os.environ["GOTPU_PIPES"].split(",")))
            return found if os.fstat(found.messages).st_ino == found.inode else None
        except (KeyError, TypeError, ValueError, OSError):
            return None


def _claim_inherited_pipes() -> tuple[int, int] | None:
    """Returns the pipes of `gotpu run`, if this process has them and is the first to ask."""
    if (found := Inherited.find()) is None:
        return None
    messages, replies, token = found[:3]
    os.set_blocking(token, True)
    is_first = os.read(token, 1) != b""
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
