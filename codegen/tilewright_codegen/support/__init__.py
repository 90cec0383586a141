"""Small kernels that run before or after a family's own: repacking, and the passes round a split K."""

from .join import join_launch
from .repack import Planes, copy_launch, repack_launch, with_copies
from .split_k import reduce_launch, scale_launch

__all__ = ["Planes", "copy_launch", "join_launch", "reduce_launch", "repack_launch", "scale_launch", "with_copies"]
