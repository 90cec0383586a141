"""f32 as three bf16 limbs, so that a matrix unit can multiply all of its bits. limbs.j2 has the C++ side."""

from ..source import Fragment

LIMB_NAMES = ("high", "middle", "low")
LIMBS = len(LIMB_NAMES)
LIMB_TYPE = "bf16"
#: The products of limbs that a product of f32 takes. The other three are smaller than its rounding.
LIMB_PRODUCTS = LIMBS * (LIMBS + 1) // 2
#: The C++ function `split_into_limbs`, for file scope.
LIMBS_DEFINITION = Fragment("support/limbs.j2", {"limbs": LIMBS})
