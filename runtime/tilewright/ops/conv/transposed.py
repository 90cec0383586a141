"""A transposed convolution. It is the data gradient of the opposite convolution, and runs on those instances."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from ...caching import cached_property
from ...errors import ArgumentError
from ...operand import FULL_ALIGNMENT
from ..problem import Fields, Probes, problem_record
from .problem import ConvProblem, per_axis

#: The numbers of images on which a `batch_invariant` choice is ranked, and then checked.
_INVARIANT_IMAGES = (8, 1, 64)


@problem_record
class ConvTransposeProblem(ConvProblem):
    """Spreads the image x through the filter w into y. `c` counts the channels of x, and `k` those of y.

    The axes of the strides are x (G, N, C/G, *image), w (G, C/G, K/G, *filter) and y (G, N, K/G, *output). `shapes`,
    `result` and the fields are in the terms of the opposite convolution, whose x is this one's y.
    """

    TENSOR_BUFFERS: ClassVar[Mapping[str, str]] = {"y": "x", "w": "w", "x": "out"}
    direction: ClassVar[str] = "backward_data"  # type: ignore[misc]
    recipe_names: ClassVar[Mapping[str, str]] = {"x": "dy"}
    stride_keys: ClassVar[Mapping[str, str]] = {"x": "y_strides", "w": "w_strides", "y": "x_strides"}

    output_padding: tuple[int, ...] = (0,)

    @classmethod
    def keyword(cls) -> str:
        return "conv_transpose"

    @property
    def tensor_buffers(self) -> Mapping[str, str]:
        return self.TENSOR_BUFFERS

    @property
    def takes_bias(self) -> bool:
        return True

    @cached_property
    def output(self) -> tuple[int, ...]:
        axes = zip(self.image, self.stride, self.reaches, self.pad, self.pad_end, self.output_padding, strict=True)
        return tuple((size - 1) * stride + reach - begin - end + more for size, stride, reach, begin, end, more in axes)

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        g, c, k = self.groups, self.c // self.groups, self.k // self.groups
        return {"x": (g, self.n, k, *self.output), "w": (g, c, k, *self.filter), "y": (g, self.n, c, *self.image)}

    def invariance_probes(self) -> Iterator[Probes]:
        """They leave out the number of images, and how the arrays lie."""
        operands = [each._replace(strides=None, align=FULL_ALIGNMENT) for each in self.formula_operands]
        dense = self.replace(x_strides=None, w_strides=None, y_strides=None, align=FULL_ALIGNMENT, operands=operands)
        anchor, *others = (dense.replace(n=images) for images in _INVARIANT_IMAGES)
        awkward = anchor.replace(layout="nhwc" if self.layout == "nchw" else "nchw", align=1)
        yield Probes(anchor, [*others, awkward], general=True)

    def given(self) -> dict[str, Any]:
        """The output padding stands with the sizes."""
        values = super().given()
        sizes = [*values][: [*values].index("dtype")]
        return {key: values[key] for key in (*sizes, "output_padding", *values) if key in values}

    def _settle_output(self) -> None:
        vars(self)["output_padding"] = per_axis("output_padding", self.output_padding, len(self.image), 0)
        for axis, more in enumerate(self.output_padding):
            if more >= max(self.stride[axis], self.dilation[axis]):
                raise ArgumentError(
                    f"output_padding is {more} along axis {axis}; it must be below the stride, {self.stride[axis]}, "
                    f"or the dilation, {self.dilation[axis]}"
                )
            if self.image[axis] < 1:
                raise ArgumentError(f"the image is empty along axis {axis}; a transposed convolution needs a pixel")
            if self.output[axis] < 1:
                raise ArgumentError(f"the padding leaves an output of {self.output[axis]} pixels along axis {axis}")

    def _own_fields(self) -> Fields:
        found = super()._own_fields()
        # Output past the reach of x's last pixel reads beyond x, so it is to a kernel what padding is.
        for axis, more, stride in zip("whd", self.output_padding[::-1], self.stride[::-1], strict=False):
            found[f"pad_end_{axis}"] += more // stride * stride
        found["transposed_epilogue"] = int(self.bias or self.activation != "none")
        return found

    def _defaults(self) -> dict[str, Any]:
        return super()._defaults() | {"output_padding": (0,) * len(self.image)}
