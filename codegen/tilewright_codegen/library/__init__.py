"""Makes libraries: in a folder, on demand, or as a wheel."""

from .builder import BuildReport, build, generate
from .demand import on_demand
from .sealing import seal
from .wheel import pack

__all__ = ["BuildReport", "build", "generate", "on_demand", "pack", "seal"]
