"""Tells an operator's main kernels from its helpers, by their names."""

import re

GRADIENT = re.compile(r"[dw]grad|grad_weight|depthwise2d_backward")
MATRIX = re.compile(r"gemm|gemv|nvjet|conv(?!(?-i:e))|fprop|winograd|Cijk_", re.IGNORECASE)
# These change layout, set up a workspace or add partial sums. Their names can hold that of the kernel that they serve.
HELPER = re.compile(
    r"nchwToNhwc|nhwcToNchw|splitKreduce|split_k_kernel|Padding|init_device_workspace|_helper|[tT]ensorTransform"
    r"|convertTensor|compute\w*Offsets|scalePackedTensor|batched_transpose|SubTensorOp"
)
MAIN_SHARE = 0.6  # a launch with this share of a matrix operator's time is taken to do all of its work
