"""Times calls beside each other, and beside other libraries'."""

from .interleaving import ROUNDS, Contender, Stopwatch, floor_us, median_times_us, operand_sets, timings

__all__ = ["ROUNDS", "Contender", "Stopwatch", "floor_us", "median_times_us", "operand_sets", "timings"]
