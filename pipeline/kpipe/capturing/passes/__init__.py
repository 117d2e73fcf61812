"""The passes of a capture. A local capture, --dry-run and --on all go through this one list."""

from kpipe.capturing.passes.base import Pass
from kpipe.capturing.passes.counters import Counters
from kpipe.capturing.passes.operators import Operators
from kpipe.capturing.passes.trace import Trace
from kpipe.capturing.passes.trials import Trials

# The first is the workload's real run. Each of the others starts it again, and is planned from the run so far.
PASSES: list[type[Pass]] = [Trace, Operators, Counters, Trials]
