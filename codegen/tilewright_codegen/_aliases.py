"""The released path of each module that has moved, and where it is now."""

MOVED = {
    "kernels.common": "source",
    "kernels.common.epilogue": "epilogue.kernel",
    "kernels.common.formatting": "source.formatting",
    "kernels.common.source": "source.rendering",
    "kernels.family": "blueprint",
    "kernels.support": "support",
    "kernels.support.repack": "support.repack",
    "kernels.support.split_k": "support.split_k",
    "kernels.support.streaming": "support.streaming",
    "views": "",
    "views.conv": "ops.conv.solution",
    "views.conv_needs": "ops.conv.needs",
    "views.conv_pointwise": "ops.conv.pointwise",
    "views.conv_terms": "ops.conv.terms",
    "views.conv_view": "ops.conv.view",
    "views.gemm": "ops.gemm.solution",
}
