"""Fills in the shapes of an optimiser's foreach operators, which PyTorch leaves out of long lists of tensors.

Such a list usually has a tensor for each parameter, and the backward pass shows the parameters' shapes. A foreach
kernel has a block for each chunk of each tensor, so the shapes are used only if they give exactly that many blocks.
"""

import json
from math import ceil, prod

from kpipe.core.database import Connection

_CHUNK_ELEMENTS = 65536
_MOST_PARAMETERS = 100_000
_LACKS_SHAPES = r"regexp_matches(o.name, '^aten::_(foreach|fused)_') AND regexp_matches(o.arguments, '^\[\[\s*\[\s*\]')"
_WITH_BLOCKS = f"""
SELECT o.position, o.start_ns, any_value(o.arguments) AS arguments, sum(grid_x) AS blocks
FROM spans o JOIN call_sites s ON s.operator = o.position JOIN calls c ON c.position = s.position
    JOIN work USING (correlation_id)
WHERE {_LACKS_SHAPES} GROUP BY ALL
"""
_WITHOUT_BLOCKS = f"SELECT position, start_ns, arguments, NULL::BIGINT AS blocks FROM spans o WHERE {_LACKS_SHAPES}"
# The gradients that came last before the first such operator that follows any, latest first.
_GRADIENTS = f"""
WITH gradients AS (FROM spans WHERE name = 'torch::autograd::AccumulateGrad' AND arguments IS NOT NULL)
SELECT arguments FROM gradients
WHERE start_ns < (SELECT min(start_ns) FROM foreach_calls WHERE start_ns > (SELECT min(start_ns) FROM gradients))
ORDER BY start_ns DESC LIMIT {_MOST_PARAMETERS}
"""


def fill_in(connection: Connection, is_of_host_alone: bool) -> None:
    """Change the arguments of those spans whose lists are known to hold all the parameters.

    A trace of the host alone has no kernels. There all are changed, and the table foreach_guesses says what to check.
    """
    connection.execute(f"CREATE TABLE foreach_calls AS {_WITHOUT_BLOCKS if is_of_host_alone else _WITH_BLOCKS}")
    connection.execute("CREATE TABLE foreach_guesses (position BIGINT, blocks BIGINT)")
    try:
        gradients = [json.loads(text) for (text,) in connection.sql(_GRADIENTS).fetchall()]
        sizes = [prod(dims[0]) for dims, *_ in gradients]
        (dtype,) = {types[0] for _, types, *_ in gradients}
    except (IndexError, KeyError, TypeError, ValueError):  # no gradients, or of several types
        return
    blocks = sum(ceil(size / _CHUNK_ELEMENTS) for size in sizes)
    matching = "FROM foreach_calls WHERE coalesce(blocks, $blocks) = $blocks"
    connection.execute(f"INSERT INTO foreach_guesses SELECT position, $blocks {matching}", {"blocks": blocks})
    for (text,) in connection.execute(f"SELECT DISTINCT arguments {matching}", {"blocks": blocks}).fetchall():
        dims, types, _, values = json.loads(text)
        lists = [kind == "TensorList" for kind in types]
        dims = [[[sum(sizes)]] if is_list else own for is_list, own in zip(lists, dims, strict=False)]
        types = [f"TensorList[{dtype}]" if is_list else own for is_list, own in zip(lists, types, strict=True)]
        connection.execute(
            "UPDATE spans SET arguments = $filled"
            f" WHERE position IN (SELECT position {matching} AND arguments = $text)",
            {"filled": json.dumps([dims, types, [], values]), "blocks": blocks, "text": text},
        )
