"""A library before anything is rendered: its instances' solutions, and the distinct kernels that they launch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tilewright.caching import cached_property, without_collection

from ..blueprint import Blueprint
from ..compile import Binary, CompileError
from ..kernels.cpu_packed import pool_source
from ..recipe import Launch, Solution
from ..targets import Target

POOL_SYMBOL = "tw_pool_v1_launch"

KernelKey = tuple[str, str]  # target and symbol


@dataclass(frozen=True, eq=False)
class KernelFile:
    """One source file with one entry point. The CPU's thread pool is the only one with no `launch`."""

    owner: str  # the first instance that needs it
    target: Target
    symbol: str
    render: Callable[[], str]
    launch: Launch | None = None

    @property
    def key(self) -> KernelKey:
        return self.target.name, self.symbol

    @cached_property
    def source(self) -> str:
        return self.render()

    def check(self, binary: Binary) -> None:
        """Raises unless the compiler agrees with the recipe on the entry point and its arguments."""
        if self.symbol not in binary.kernels:
            raise CompileError(f"the source for {self.target.name} does not define {self.symbol}")
        found = binary.kernels[self.symbol].arguments
        if found is None or self.launch is None:
            return
        placed = zip(self.launch.signature.offsets, self.launch.arguments, strict=True)
        declared = [[offset, argument.size] for offset, argument in placed]
        # The driver places a tensor map by the constant bank's alignment, so from there on only sizes must agree.
        types = [argument.type for argument in self.launch.arguments]
        fixed = types.index("tensor_map") if "tensor_map" in types else len(types)
        if found[:fixed] != declared[:fixed] or [size for _, size in found] != [size for _, size in declared]:
            raise CompileError(
                f"{self.symbol} for {self.target.name} declares arguments at (offset, size) {declared}, "
                f"but the compiler has {found}"
            )


class Draft:
    def __init__(self, instances: Mapping[str, Blueprint]) -> None:
        self.instances = dict(sorted(instances.items()))
        with without_collection():
            self.solutions: dict[str, Solution] = {name: each.solution() for name, each in self.instances.items()}
        self.targets = list(dict.fromkeys(blueprint.request.target for blueprint in self.instances.values()))
        self.kernels: dict[KernelKey, KernelFile] = {}
        for name, solution in self.solutions.items():
            target = self.instances[name].request.target
            for launch in solution.launches:
                if launch.when is not False:
                    self._add(KernelFile(name, target, launch.kernel.symbol, launch.source, launch))
            if target.kind == "cpu":
                self._add(KernelFile(name, target, POOL_SYMBOL, pool_source))

    def _add(self, kernel: KernelFile) -> None:
        first = self.kernels.setdefault(kernel.key, kernel)
        if first.launch and kernel.launch and _interface(first.launch) != _interface(kernel.launch):
            raise CompileError(f"two different kernels for {kernel.target.name} have the symbol {kernel.symbol}")


def _interface(launch: Launch) -> object:
    return launch.block, launch.signature.members
