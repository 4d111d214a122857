"""Gives jobs to reader/main.go, interpreted."""

from jobs import run_program


def read_jobs(gotpu, folder, jobs, **variables):
    return run_program(gotpu, "reader", folder, jobs, **variables)
