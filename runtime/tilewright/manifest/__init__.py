"""A library's manifest: its text, its instances, and the recipes that turn a problem into launches."""

from .reader import FILE_NAME, FORMAT, VERSION, Instance, Manifest, TargetInfo
from .text import manifest_bytes

__all__ = ["FILE_NAME", "FORMAT", "VERSION", "Instance", "Manifest", "TargetInfo", "manifest_bytes"]
