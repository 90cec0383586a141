"""Builds instances for this CPU, and runs those of other CPUs: under qemu, or recompiled for this one."""

import ctypes
import functools
import mmap
import shutil
import struct
import subprocess

import pytest

from tilewright import Plan
from tilewright.devices.base import Place
from tilewright.devices.cpu import CpuDevice, load_shared_object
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

    place = Place("emulated")

    def __init__(self, target, folder):
        super().__init__()
        self.targets = (target.name,)
        self.triple = next(flag for flag in target.flags if flag.startswith("--target="))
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
        run([*clang.compiler, self.triple, "-c", "kernel.s", "-o", "kernel.o"])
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


@pytest.fixture(scope="session")
def device_for(tmp_path_factory):
    """`device_for(target)` is something that runs that CPU target's kernels here."""

    @functools.cache
    def device(target):
        if target in CpuDevice().targets:
            return CpuDevice()
        if target == "cpu-avx512":  # qemu has no AVX-512
            return RecompilingDevice()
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
