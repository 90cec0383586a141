"""`link`: a library as files that C and C++ programs link, with its tables printed for a small runtime in `c/`."""

from .linking import link

__all__ = ["link"]
