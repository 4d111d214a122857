"""What `%load_ext gotpu` adds to IPython: each cell is a run of its own, and magics show the reports on it."""

import contextlib
import json
import sys
from collections.abc import Iterator
from typing import Any

from IPython.core.error import UsageError
from IPython.display import publish_display_data

from . import _backend, _sites, _variables, reports, tpu
from ._connection import connection

REPORTS = {
    "hbm": "[peak | timeline]: what is in HBM, and who holds it; or at the last peak, or over time",
    "graph": "[KEY]: the kernels of the last cell that ran ops, or of one of its executables",
    "cache": "[COMMAND]: the compile cache and its misses; list, show KEY, remove KEY, prune or verify its entries",
    "profile": ": where the time of that cell went",
    "advise": ": what would make that cell take less HBM or time",
    "inspect": "[ADDRESS]: a link to the live inspector",
    "hlo": "[--for tpu] [KEY]: the StableHLO of that cell's largest executable, or of another",
    "mesh": ": that cell's collectives",
    "layout": "SHAPE: the padded size of a shape such as f32[8,3], or of a variable's",
}
SETTINGS = ("mode", "precision", "chip", "capacity", "backend")


class Extension:
    def __init__(self, shell: Any) -> None:
        self.shell = shell
        # The name of the cell that is running, and how many others it is running in turn, as %%time and %run do.
        self.cell = ""
        self.depth = 0
        self.in_run = False

    def load(self) -> None:
        _backend.start()
        for name, usage in REPORTS.items():
            self._add_magic(name, self.show, f"%{name} {usage}. With --json it prints its fields.".replace(" :", ":"))
        for name in SETTINGS:
            self._add_magic(name, self.set, f"%{name} [VALUE]: shows or changes that setting of the tpu device.")
        self.shell.events.register("pre_run_cell", self.before_cell)
        self.shell.events.register("post_run_cell", self.after_cell)
        self._name_cells()
        self.cell, self.depth = f"[{self._count()}]", 1
        self._begin_run()

    def unload(self) -> None:
        self._end_run()
        self.shell.events.unregister("pre_run_cell", self.before_cell)
        self.shell.events.unregister("post_run_cell", self.after_cell)
        del self.shell.compile.cache
        for name in [*REPORTS, *SETTINGS]:
            self.shell.magics_manager.magics["line"].pop(name, None)

    def _add_magic(self, name: str, method: Any, description: str) -> None:
        def magic(line: str) -> None:
            method(name, line.partition("#")[0].strip())

        magic.__doc__ = description
        self.shell.register_magic_function(magic, "line", name)

    def _count(self) -> int:
        """Returns the number of the cell that is running. Some releases of IPython count on before they run it."""
        return len(self.shell.history_manager.input_hist_raw) - 1

    def _name_cells(self) -> None:
        """Has reports call each cell's code by the cell's number, and not by the file name that IPython makes up."""
        compiler = self.shell.compile
        keep_source = compiler.cache

        def keep_and_name(code: str, number: int = 0, raw_code: str | None = None) -> str:
            path: str = keep_source(code, number, raw_code=raw_code)
            _sites.name_file(path, f"[{number}]")
            if self.depth == 1 and not self.in_run:
                self.cell = f"[{number}]"
                self._begin_run()
            return path

        compiler.cache = keep_and_name
        for path, number in getattr(compiler, "_filename_map", {}).items():
            _sites.name_file(path, f"[{number}]")

    def before_cell(self, info: Any) -> None:
        self.depth += 1

    def after_cell(self, result: Any) -> None:
        self.depth = max(self.depth - 1, 0)
        if self.depth > 0:
            return
        error, remedies = self._end_run(isinstance(getattr(result, "error_in_exec", None), KeyboardInterrupt))
        if error is not None:
            self.shell.showtraceback((type(error), error, None), exception_only=True)
            if result is not None and result.success:
                result.error_in_exec = error
        if remedies:
            print(remedies, file=sys.stderr)

    def _begin_run(self) -> None:
        connection.tell("begin_cell", self.cell)
        self.in_run = True

    def _end_run(self, interrupted: bool = False) -> tuple[Exception | None, str]:
        """Returns the error of an op that nothing has waited for, and the remedies if HBM has run out."""
        if not self.in_run:
            return None, ""
        self.in_run = False
        _variables.look()
        ending = connection.ask("end_cell", interrupted)
        return ending["error"] and connection._exception(ending["error"]), ending["remedies"]

    @contextlib.contextmanager
    def _between_runs(self) -> Iterator[None]:
        """A magic ends the run of the lines above it, so that it can report on them."""
        try:
            error, remedies = self._end_run()
            if error is not None:
                raise type(error)(f"{error}\n{remedies}".rstrip())
            yield
        finally:
            self._begin_run()

    def show(self, name: str, line: str) -> None:
        with self._between_runs():
            reply = reports.ask(name, line)
        if "report" in reply:
            print(json.dumps(reply["report"], ensure_ascii=False))
        elif "html" in reply:
            publish_display_data({"text/plain": reply["text"], "text/html": reply["html"]})
        elif "text" in reply:
            print(reply["text"])
        if "error" in reply:
            raise UsageError(f"%{name}: {reply['error']}")

    def set(self, name: str, value: str) -> None:
        if not value:
            print(tpu.get(name))
            return
        with self._between_runs():
            try:
                tpu.set(name, value)
            except RuntimeError as error:
                raise UsageError(f"%{name}: {error}") from None
