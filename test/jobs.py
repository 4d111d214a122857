"""Runs one of the Go programs in this folder's subfolders on a list of jobs."""

import json
import os
import subprocess

from conftest import ROOT


def run_program(gotpu, name, folder, jobs, *flags, **variables):
    """The program reads its jobs from the file that JOBS names, and writes a result for each there."""
    path = folder / "jobs.json"
    path.write_text(json.dumps(jobs, default=str))
    command = [gotpu, "run", "--precision", "highest", *flags, ROOT / "test" / name / "main.go"]
    done = subprocess.run(command, env={**os.environ, **variables, "JOBS": path}, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(path.read_text(encoding="utf-8"))
