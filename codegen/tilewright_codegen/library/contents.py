"""Lays out a library's files, each named by its content, and writes the manifest that lists them."""

import hashlib
from collections.abc import Hashable, Mapping
from dataclasses import asdict
from typing import Any

from tilewright import manifest
from tilewright.dtypes import IEEE
from tilewright.ops import OPERATIONS
from tilewright.select.catalog import Hardware, Query

from ..compile import Binary
from ..compile.toolchain import BINARY_SUFFIX, SOURCE_SUFFIX
from ..contract import Request
from ..ops import lowering_of
from ..recipe import Launch, Solution, evaluate, pack_recipes
from ..targets import Target
from ..targets.rates import fitted_rates, rates_of
from .draft import POOL_SYMBOL, Draft, KernelKey

_STEM_LENGTH = 160  # a symbol may be longer than a file's name


def promised_path(key: KernelKey) -> str:
    return "/".join(key)


class Contents:
    """The files of a library by relative path, filled in as far as the caller goes: tables, sources, binaries."""

    def __init__(self, draft: Draft, tables: Mapping[str, bytes]) -> None:
        self._draft = draft
        self._files: dict[str, bytes] = {}
        self._entries: dict[str, dict[str, Any]] = {}
        self._sources: dict[KernelKey, str] = {}
        self._binaries: dict[KernelKey, str] = {}
        self._resources: dict[KernelKey, dict[str, int]] = {}
        self._tables = [self._add("tuning", stem, ".jsonl", table) for stem, table in tables.items()]

    def add_sources(self) -> None:
        for key, kernel in self._draft.kernels.items():
            suffix = SOURCE_SUFFIX[kernel.target.kind]
            self._sources[key] = self._add(f"sources/{key[0]}", kernel.symbol, suffix, kernel.source.encode())

    def add_binaries(self, binaries: Mapping[KernelKey, Binary]) -> None:
        for key, kernel in self._draft.kernels.items():
            binary, suffix = binaries[key], BINARY_SUFFIX[kernel.target.kind]
            self._binaries[key] = path = self._add(f"binaries/{key[0]}", kernel.symbol, suffix, binary.data)
            self._entries[path]["source"] = self._sources[key]
            self._resources[key] = asdict(binary.kernels[kernel.symbol].resources)

    def promise_binaries(self) -> None:
        """Names each binary by its target and symbol, for a library that compiles it when it is first read."""
        self._binaries = {key: promised_path(key) for key in self._draft.kernels}

    def files(self) -> dict[str, bytes]:
        """The manifest comes last, to be written last."""
        return {**self._files, manifest.FILE_NAME: manifest.manifest_bytes(self.document())}

    def document(self) -> dict[str, Any]:
        draft = self._draft
        requests = {name: blueprint.request for name, blueprint in draft.instances.items()}
        groups = {
            name: (each.target.name, each.op, each.dtype, each.out_dtype, each.form) for name, each in requests.items()
        }

        def binary_of(group: Hashable, launch: Launch) -> str | None:
            assert isinstance(group, tuple)
            return self._binaries.get((group[0], launch.kernel.symbol))

        packed = pack_recipes(((groups[name], solution) for name, solution in draft.solutions.items()), binary_of)
        return {
            "format": manifest.FORMAT,
            "version": manifest.VERSION,
            "targets": {target.name: self._target(target) for target in draft.targets},
            "operations": {op: OPERATIONS[op].to_json() for op in sorted({each.op for each in requests.values()})},
            "files": dict(sorted(self._entries.items())),
            "tables": self._tables,
            "instances": [self._instance(name) | each for name, each in zip(requests, packed.instances, strict=True)],
            **packed.members,
        }

    def _add(self, folder: str, stem: str, suffix: str, content: bytes) -> str:
        sha256 = hashlib.sha256(content).hexdigest()
        path = f"{folder}/{stem[:_STEM_LENGTH]}-{sha256[:12]}{suffix}"
        self._files[path], self._entries[path] = content, {"sha256": sha256, "bytes": len(content)}
        return path

    def _target(self, target: Target) -> dict[str, Any]:
        pool = self._binaries.get((target.name, POOL_SYMBOL))
        devices, bases, aliases = map(list, (target.devices, target.bases, target.aliases))
        streaming = fitted_rates(target, "streaming")
        pointwise = {
            "start_us": streaming.start,
            "bytes_a_us": round(target.bandwidth * streaming.bandwidth_share / 1e6),
        }
        peer = rates_of(target, "peer") | pointwise
        return asdict(
            manifest.TargetInfo(target.kind, target.units, target.shared_bytes, pool, devices, bases, aliases, peer)
        )

    def _instance(self, name: str) -> dict[str, Any]:
        blueprint, solution = self._draft.instances[name], self._draft.solutions[name]
        request, main = blueprint.request, solution.launches[solution.main]
        key = request.target.name, main.kernel.symbol
        resources, form = self._resources.get(key), request.form
        if resources:
            resources = resources | {"shared_bytes": resources["shared_bytes"] + _dynamic_shared(request, solution)}
        return {
            "name": name,
            "op": request.op,
            "direction": request.direction,
            "target": request.target.name,
            "kernel": request.family,
            "dtype": request.dtype,
            "out_dtype": request.out_dtype,
            "layout": request.layout,
            "specialization": request.specialization,
            "tile": blueprint.tile,
            "repack": request.repack,
            "static": str(request.static) if request.static else None,
            "source": self._sources.get(key),
            "binary": self._binaries.get(key),
            "resources": resources,
            **({"epilogue": form.text, "operands": list(form.kinds), "gating": form.gating} if form else {}),
            **({"weight": request.weight} if request.weight else {}),
            **({"precision": request.precision} if request.precision != IEEE else {}),
        }


def _dynamic_shared(request: Request, solution: Solution) -> int:
    """What the main launch asks for. A kernel may ask for less on a small problem, so this is for a large one."""
    large = lowering_of(request.op).large_problem(request)
    target = request.target
    scope = Query(request.static or large, Hardware(target.name, None, target.units, target.shared_bytes)).scope
    for parameter in solution.parameters:
        scope[f"%{parameter.name}"] = evaluate(parameter.default, scope)
    return int(evaluate(solution.launches[solution.main].shared_bytes, scope))
