"""Proposes CUDA graphs for a step that launches its kernels one by one."""

from kpipe.analysis.prediction import changes
from kpipe.analysis.prediction.fixes import Proposal
from kpipe.analysis.prediction.step import Step


def propose(step: Step) -> Proposal | None:
    """Propose it unless most kernels are in graphs already."""
    traced = step.slowest.traced
    one_by_one = traced.is_kernel & ~traced.where("in_graph", True)
    if one_by_one.sum() <= traced.where("kind", "kernel", "graph").sum() / 2:
        return None
    return Proposal(
        "Replay the step as a CUDA graph",
        'Use torch.compile(mode="reduce-overhead"), torch.cuda.graph or stream capture. Shapes must not change, '
        "so a decoder needs a static cache.",
        changes.use_graphs,
    )
