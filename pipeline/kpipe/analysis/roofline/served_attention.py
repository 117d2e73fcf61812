"""Works out the work of a server's attention, whose shapes do not say how long the requests are. Its marks may."""

from collections.abc import Iterator

import numpy as np

from kpipe.analysis.attribution.labels import LABELS
from kpipe.analysis.attribution.sites import ACTIVITY_SITES, SITES
from kpipe.analysis.roofline.annotated_work import Claim
from kpipe.analysis.roofline.formulas.inputs import Inputs
from kpipe.analysis.roofline.ncu_metrics import Work
from kpipe.analysis.steps import serving
from kpipe.core import dtypes
from kpipe.engine.context import Context
from kpipe.engine.declarations import Resource

READS: list[Resource] = [ACTIVITY_SITES, SITES, LABELS, "_activities", "_ranges"]
_OPERATOR = "vllm::unified_attention"
# A layer with a sliding window has the same shapes and less work. One this much quicker than the slow ones gets none.
_AS_LONG = 0.75
_CALLS = f"""
WITH calls AS (
    SELECT r.range_id, r.name, operator, arguments, list(activity_id) AS ids, sum(a.end_ns - a.start_ns) AS ns,
        arg_max(kernel_id, a.end_ns - a.start_ns) AS kernel_id
    FROM {ACTIVITY_SITES} JOIN (FROM {SITES.name} WHERE starts_with(operator, '{_OPERATOR}')) USING (site_id)
        JOIN _activities a USING (activity_id) SEMI JOIN (FROM _labels WHERE category = 'attention') USING (kernel_id)
        ASOF JOIN (FROM _ranges WHERE starts_with(name, 'execute_')) r
            ON r.process = a.process AND r.start_ns <= a.call_ns
    WHERE a.call_ns <= r.end_ns GROUP BY r.range_id, r.name, operator, arguments, operator_call
)
SELECT name, operator, arguments, ids, kernel_id FROM calls
QUALIFY ns >= {_AS_LONG} * quantile_disc(ns, 0.9) OVER (PARTITION BY range_id, arguments) ORDER BY ids[1]
"""


def claims(context: Context) -> Iterator[Claim]:
    """Yield a claim for each call of attention in a step whose mark has lengths."""
    if not any((site.operator or "").startswith(_OPERATOR) for site in context.read(SITES)):
        return
    precision = {kernel.kernel_id: kernel.precision for kernel in context.read(LABELS)}
    for mark, operator, arguments, ids, kernel_id in context.tuples(_CALLS):
        served, inputs = serving.parse(mark), Inputs.parse(arguments)
        if not served or not served.lengths or not inputs or [len(each.shape) for each in inputs.tensors(2)] != [3, 3]:
            continue
        lengths, (query, key) = served.lengths, inputs.tensors(2)
        query_width, key_width = (each.shape[1] * each.shape[2] for each in (query, key))
        cache_bytes = 1 if "fp8" in (precision[kernel_id], query.dtype) else key.width
        flops = 4 * lengths.pairs * query_width  # two products, of two FLOPs for each pair and element
        moved = 2 * (lengths.queries * query_width * query.width + lengths.keys * key_width * cache_bytes)
        pipe = dtypes.MATRIX_PIPE.get(query.dtype)
        work = Work("shapes", {pipe: flops} if pipe else {}, flops, moved, operator=operator)
        yield Claim(np.sort(ids), work, operator if len(ids) > 1 else None)
