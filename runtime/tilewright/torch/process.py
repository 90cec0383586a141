"""Routes the matrix products and convolutions of the whole process through a library."""

from typing import Self

from ..library import Library
from . import version
from .dispatch import PROCESS_ROUTES, Counts, Lease
from .libraries import checked


class ProcessRouting(Counts):
    """What `enable` gives. It counts calls by the names of PyTorch's operators, such as `addmm` and `convolution`."""

    def __init__(self, library: Library) -> None:
        if not version.CAN_REPLACE_KERNELS:
            raise version.too_old("enable", version.OLDEST_FOR_KERNELS, "use accelerate")
        super().__init__()
        self._route = checked(library), self.count
        self._lease = Lease(for_process=True)
        PROCESS_ROUTES.append(self._route)

    def remove(self) -> None:
        """Gives the process back to PyTorch, or to the library that was enabled before."""
        if self._route in PROCESS_ROUTES:
            PROCESS_ROUTES.remove(self._route)
        self._lease.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


def enable(library: Library) -> ProcessRouting:
    """From now on, every thread's products and convolutions run on the library, those of backward passes too.

    A call that the library does not serve stays with PyTorch. The result counts both kinds, and can undo the change.
    """
    return ProcessRouting(library)
