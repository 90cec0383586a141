"""Renders templates into self-contained source files, with the shared definitions that they use."""

from .rendering import Fragment, render

__all__ = ["Fragment", "render"]
