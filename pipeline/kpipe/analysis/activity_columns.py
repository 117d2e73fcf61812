"""The facts of each activity that several nodes read as arrays."""

import numpy as np

from kpipe.core.arrays import NONE
from kpipe.engine.declarations import Column
from kpipe.engine.handover import GPU, PROCESS

__all__ = ["GPU", "PROCESS"]  # the engine defines these two

START_NS = Column("start_ns", np.int64, "Start on the GPU.", sql="start_ns")
END_NS = Column("end_ns", np.int64, "End on the GPU.", sql="end_ns")
DURATION_NS = Column("duration_ns", np.int64, "End less start.", sql="end_ns - start_ns")
KERNEL_ID = Column(
    "kernel_id", np.int64, "The kernel, or NONE for other activities.", sql=f"coalesce(kernel_id, {NONE})"
)
CALL_NS = Column(
    "call_ns",
    np.int64,
    "When it was asked for, or its start if the trace lacks the call.",
    sql="coalesce(call_ns, start_ns)",
)
CALL_END_NS = Column(
    "call_end_ns", np.int64, "When that call returned, or 0 if the trace lacks it.", sql="coalesce(call_end_ns, 0)"
)
TID = Column("tid", np.int32, "The thread of its call.", sql=f"coalesce(tid, {NONE})")
IS_UPLOAD = Column(
    "is_upload", np.bool_, "Whether it copies to the GPU.", sql="transfer IS NOT DISTINCT FROM 'host_to_device'"
)
MEMBER = Column("member", np.int64, "Its process on its GPU.", sql="on_gpu(process, gpu)")
