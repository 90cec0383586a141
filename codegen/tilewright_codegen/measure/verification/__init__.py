"""Checks results against a float64 reference: one plan's, or those of whole instances on their edge cases."""

from .instances import Failure, Options, Report, cases_of, run_case, verify

__all__ = ["Failure", "Options", "Report", "cases_of", "run_case", "verify"]
