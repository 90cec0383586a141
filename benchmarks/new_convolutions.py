"""The host's time for a convolution whose shape is new, from the call of the library to its launches.

    python benchmarks/new_convolutions.py LIBRARY [--gpu]

With --gpu, the calls run on PyTorch's tensors on the GPU. Without it, the library needs only to be generated: a device
that packs each launch's arguments and runs nothing stands in for the GPU, so the driver's share is left out.
"""

import argparse
import random
import statistics
import time

import numpy as np

import tilewright
from tilewright.devices import HOST
from tilewright.manifest import Manifest
from tilewright.manifest.launches import ArgumentPacker


class IdleDevice:
    place, name = HOST, "an idle device"

    def __init__(self, manifest):
        ((target, info),) = manifest.targets.items()
        self.targets, self.units, self.shared_limit = (target,), info.units, info.shared_limit

    def launcher(self, manifest, target, launch):
        pack = ArgumentPacker(launch)
        return lambda addresses, stream: pack(addresses)

    def allocate(self, size, stream):
        return 256

    def free(self, address, stream):
        pass


def array_maker(on_gpu):
    """Gives arrays of f16 with PyTorch's axes. All are views of three blocks, which nothing fills."""
    if on_gpu:
        import torch
    blocks = [torch.empty(2**27, dtype=torch.half, device="cuda") if on_gpu else np.empty(2**27, "f2") for _ in "xwy"]

    def make(block, shape, channels_last):
        n, c, h, w = shape
        flat = blocks[block][: n * c * h * w]
        return flat.reshape(n, h, w, c).swapaxes(1, 3).swapaxes(2, 3) if channels_last else flat.reshape(shape)

    return make


def random_call(lib, rng, make, direction, channels_last):
    n, (c, k), taps = rng.randint(1, 16), rng.choices([32, 64, 128, 256, 512], k=2), rng.choice([1, 3, 3, 5])
    image, stride = (rng.randint(7, 112), rng.randint(7, 112)), rng.choice([1, 1, 2])
    shapes = (n, c, *image), (k, c, taps, taps), (n, k, *((size - 1) // stride + 1 for size in image))
    x, w, y = (make(block, shape, channels_last) for block, shape in enumerate(shapes))
    window = {"stride": stride, "padding": taps // 2}
    return {
        "forward": lambda: lib.conv(x, w, out=y, **window),
        "backward_data": lambda: lib.conv_backward_data(y, w, shapes[0], out=x, **window),
        "backward_weight": lambda: lib.conv_backward_weight(x, y, shapes[1], out=w, **window),
    }[direction]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("library")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--count", type=int, default=300, help="shapes for each direction and layout")
    options = parser.parse_args()
    manifest, rng, make = Manifest(options.library), random.Random(0), array_maker(options.gpu)
    lib = tilewright.Library(manifest, stand_in=None if options.gpu else IdleDevice(manifest))
    for layout in "nhwc", "nchw":
        for direction in "forward", "backward_data", "backward_weight":
            times_ms = []
            for _ in range(options.count):
                call = random_call(lib, rng, make, direction, layout == "nhwc")
                start = time.thread_time()
                call()
                times_ms.append((time.thread_time() - start) * 1000)
            print(f"{layout} {direction:16} median {statistics.median(times_ms):.2f} ms, first {times_ms[0]:.0f} ms")


if __name__ == "__main__":
    main()
