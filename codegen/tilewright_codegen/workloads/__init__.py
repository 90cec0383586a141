"""Workloads: the problems that a program calls, read from its log or from a list."""

from .reader import read_workload
from .workload import Entry, Skipped, Workload

__all__ = ["Entry", "Skipped", "Workload", "read_workload"]
