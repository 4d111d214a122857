"""Gives jobs to speaker/main.go, interpreted."""

from jobs import run_program


def run_jobs(gotpu, folder, jobs, *, failing=False, **variables):
    results = run_program(gotpu, "speaker", folder, jobs, **variables)
    assert failing or not any(r["Error"] for r in results), [r["Error"] for r in results]
    return results
