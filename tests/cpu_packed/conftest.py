"""Builds instances for this CPU, and runs those of other CPUs: under qemu, recompiled, or with traps."""

import ctypes
import functools
import mmap
import shutil
import struct
import subprocess
from pathlib import Path

import pytest

from tilewright import Plan
from tilewright.devices.base import Location
from tilewright.devices.cpu import CpuDevice, load_shared_object
from tilewright.devices.cpu_targets import machine_features
from tilewright.manifest.launches import ArgumentPacker
from tilewright_codegen.compile import compile_source
from tilewright_codegen.compile.clang import find_clang
from tilewright_codegen.emulator.device import source_of
from tilewright_codegen.targets import find_target

ARENA_BYTES, GUEST_BASE, HEADER_BYTES = 1 << 26, 1 << 33, 4096

# Maps the file on its standard input, which starts with the block count, the scratch address and the arguments.
GUEST = """
extern "C" void SYMBOL(const void*, long, void*);

static long call(long number, long a, long b, long c, long d) {
#if defined(__x86_64__)
    register long r10 asm("r10") = d, r8 asm("r8") = 0, r9 asm("r9") = 0;
    asm volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                 : "rcx", "r11", "memory");
    return number;
}
enum { MMAP = 9, EXIT = 60 };
extern "C" __attribute__((force_align_arg_pointer))
#else
    register long x8 asm("x8") = number, x0 asm("x0") = a, x1 asm("x1") = b, x2 asm("x2") = c, x3 asm("x3") = d;
    register long x4 asm("x4") = 0, x5 asm("x5") = 0;
    asm volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
    return x0;
}
enum { MMAP = 222, EXIT = 93 };
extern "C"
#endif
void _start() {
    enum { READ_WRITE = 3, SHARED_FIXED = 0x11 };
    const long* header = (const long*)call(MMAP, BASE, BYTES, READ_WRITE, SHARED_FIXED);
    for (long block = 0; block < header[0]; ++block) SYMBOL(header + 2, block, (void*)header[1]);
    call(EXIT, 0, 0, 0, 0);
}
"""


class QemuDevice(CpuDevice):
    """Runs each launch as a program of another architecture, on memory that it shares through a file."""

    place = Location("emulated")

    def __init__(self, target, folder):
        super().__init__()
        self.targets = (target.name,)
        self.triple = next(flag for flag in target.flags if flag.startswith("--target="))
        self.extensions = [flag for flag in target.flags if flag.startswith("-march=")]
        self.qemu = "qemu-" + self.triple.removeprefix("--target=").partition("-")[0]
        self.folder = folder
        self.file = (folder / "arena").open("w+b")
        self.file.truncate(ARENA_BYTES)
        self.arena = mmap.mmap(self.file.fileno(), ARENA_BYTES)
        self.base = ctypes.addressof(ctypes.c_char.from_buffer(self.arena))
        self.ends = {0: HEADER_BYTES}

    def allocate(self, size, stream):
        start = -(-max(self.ends.values()) // 256) * 256
        assert start + size < ARENA_BYTES
        self.ends[start] = start + size
        return self.base + start

    def free(self, address, stream):
        del self.ends[address - self.base]

    def launcher(self, manifest, target, launch):
        program, pack = self.folder / launch.symbol, ArgumentPacker(launch)
        if not program.exists():
            self.link(compile_source(source_of(manifest, target, launch), target).assembly, program)

        def run(addresses, stream):
            scratch = self.allocate(launch.shared_bytes + 1, stream)
            ctypes.memset(scratch, 0xFF, launch.shared_bytes)
            *moved, guest_scratch = (each and each - self.base + GUEST_BASE for each in (*addresses, scratch))
            header = struct.pack("qq", launch.grid[0], guest_scratch) + pack(tuple(moved))
            self.arena[: len(header)] = header
            subprocess.run([self.qemu, "-cpu", "max", program], stdin=self.file, check=True)
            self.free(scratch, stream)

        return run

    def link(self, assembly, program):
        clang, run = find_clang(None), functools.partial(subprocess.run, cwd=self.folder, check=True)
        (self.folder / "kernel.s").write_text(assembly)
        (self.folder / "guest.cpp").write_text(GUEST)
        macros = f"-DSYMBOL={program.name}", f"-DBASE={GUEST_BASE}", f"-DBYTES={ARENA_BYTES}"
        run([*clang.compiler, self.triple, *self.extensions, "-c", "kernel.s", "-o", "kernel.o"])
        run([*clang.compiler, self.triple, "-O1", "-fno-stack-protector", *macros, "-c", "guest.cpp", "-o", "guest.o"])
        run([*clang.linker, "-static", "guest.o", "kernel.o", "-o", program])


class RecompilingDevice(CpuDevice):
    """Runs another target's source, whose wider vectors the compiler splits into this machine's."""

    def launcher(self, manifest, target, launch):
        binary = compile_source(source_of(manifest, target, launch), self.targets[0])
        kernel, pack = load_shared_object(binary.data)[launch.symbol], ArgumentPacker(launch)

        def run(addresses, stream):
            scratch = self.allocate(launch.shared_bytes, stream)
            ctypes.memset(scratch, 0xFF, launch.shared_bytes)
            for block in range(launch.grid[0]):
                kernel(pack(addresses), ctypes.c_int64(block), ctypes.c_void_p(scratch))
            self.free(scratch, stream)

        return run


class TrappingDevice(CpuDevice):
    """Runs the real binaries on the real threads. A handler carries out the instructions that this CPU lacks."""

    def __init__(self, target, handler):
        super().__init__()
        self.targets, self.handler = (target,), handler

    def launcher(self, manifest, target, launch):
        launch_natively = super().launcher(manifest, target, launch)

        def run(addresses, stream):
            self.handler.install()
            launch_natively(addresses, stream)
            self.handler.uninstall()
            assert self.handler.take_fault() is None

        return run


@pytest.fixture(scope="session")
def instruction_handler(tmp_path_factory):
    """missing_instructions.c, loaded."""
    if "cpu-avx512-vnni" not in CpuDevice().targets or "amx_tile" in machine_features() or not shutil.which("gcc"):
        pytest.skip("needs gcc, and a CPU with AVX-512 and VNNI but no AMX")
    source, library = Path(__file__).with_name("missing_instructions.c"), tmp_path_factory.mktemp("traps") / "lib.so"
    flags = "-O3", "-march=x86-64-v4", "-ffp-contract=off", "-fno-strict-aliasing", "-shared", "-fPIC"
    subprocess.run(["gcc", *flags, source, "-o", library], check=True)
    handler = ctypes.CDLL(str(library))
    handler.take_fault.restype = ctypes.c_char_p
    return handler


@pytest.fixture(scope="session")
def device_for(tmp_path_factory, request):
    """`device_for(target)` is something that runs that CPU target's kernels here."""

    @functools.cache
    def device(target):
        if target in CpuDevice().targets:
            return CpuDevice()
        if target == "cpu-avx512":  # qemu has no AVX-512
            return RecompilingDevice()
        if target in ("cpu-avx512-vnni", "cpu-avx512-bf16", "cpu-amx"):
            return TrappingDevice(target, request.getfixturevalue("instruction_handler"))
        guest = QemuDevice(find_target(target), tmp_path_factory.mktemp("qemu"))
        if not shutil.which(guest.qemu):
            pytest.skip(f"needs {guest.qemu}, from Debian's qemu-user")
        return guest

    return device


@pytest.fixture(scope="session")
def instance_of(build_library):
    """`instance_of(tile, ...)` builds one instance, and gives its library and itself."""

    def build(tile, dtype="f32", layout="rrr", *, target="cpu", specialization=None, direction=None, epilogue=None):
        operation = f"op: conv\ndirections: [{direction}]" if direction else "op: gemm"
        specialization = specialization or ("default" if direction else "mnk_padding")
        dtype, _, out_dtype = dtype.partition(">")
        library = build_library(
            f"version: 1\nname: one\n{operation}\nkernel: cpu_packed\ntargets: [{target}]\n"
            f"dtypes: [{{in: {dtype}, out: {out_dtype or dtype}}}]\nlayouts: [{layout}]\n"
            f"specializations: [{specialization}]\ntiles: [{{{tile}}}]\n"
            + (f"epilogues: [{epilogue}]\n" if epilogue else "")
        )
        (instance,) = library.instances()
        return library, instance

    return build


@pytest.fixture(scope="session")
def plan_on():
    """`plan_on(device, library, instance, problem)`, for a device that the library would not pick itself."""

    def plan(device, library, instance, problem):
        return Plan(library.catalog, library.choose(problem, target=instance.target, instance=instance), device)

    return plan
