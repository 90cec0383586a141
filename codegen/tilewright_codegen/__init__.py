"""The toolchain: turns YAML specs into kernel libraries. Each name is imported on first use, to start quickly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tilewright._aliases import keep_importable

from ._aliases import MOVED

keep_importable(__name__, MOVED)

_MODULE_OF = {
    "build": ".library",
    "check": ".spec",
    "emulate": ".emulator",
    "generate": ".library",
    "link": ".native",
    "on_demand": ".library",
    "pack": ".library",
    "seal": ".library",
    "tune": ".measure",
}
__all__ = ["build", "check", "emulate", "generate", "link", "on_demand", "pack", "seal", "tune"]

if TYPE_CHECKING:
    from .emulator import emulate
    from .library import build, generate, on_demand, pack, seal
    from .measure import tune
    from .native import link
    from .spec import check


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name], __name__), name)
