"""Gives jobs to reader/main.go, interpreted."""

import json
import os
import subprocess

from conftest import ROOT


def read_jobs(gotpu, folder, jobs, **variables):
    path = folder / "jobs.json"
    path.write_text(json.dumps(jobs, default=str))
    command = [gotpu, "run", "--precision", "highest", ROOT / "test/reader/main.go"]
    done = subprocess.run(command, env={**os.environ, **variables, "READER_JOBS": path}, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(path.read_text(encoding="utf-8"))
