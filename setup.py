"""Builds the gotpu command into the Python package, so that the two are of one version."""

import os
import shutil
import subprocess
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.build_py import build_py

HAS_GO = shutil.which("go") is not None


class BuildWithCommand(build_py):
    """Without Go it builds only the Python, which then looks for gotpu on PATH."""

    def run(self) -> None:
        super().run()
        if HAS_GO:
            folder = Path("pytorch/python" if self.editable_mode else self.build_lib)
            command = ["go", "build", "-o", str(folder.resolve() / "gotpu" / "gotpu"), "./cmd/gotpu"]
            subprocess.run(command, env={**os.environ, "CGO_ENABLED": "0"}, check=True)


class ForThisPlatform(Distribution):
    def has_ext_modules(self) -> bool:
        return HAS_GO


setup(cmdclass={"build_py": BuildWithCommand}, distclass=ForThisPlatform)
