"""Proposes not to wait for the GPU in every step."""

from kpipe.analysis.prediction import changes
from kpipe.analysis.prediction.fixes import Proposal
from kpipe.analysis.prediction.step import Step
from kpipe.core import database

TABLES = ["synchronisations"]
_LONGEST_WAIT = """
SELECT location, model_location FROM synchronisations
WHERE rank = ? AND start_ns BETWEEN ? AND ? AND coalesce(location, model_location) IS NOT NULL
GROUP BY ALL ORDER BY sum(end_ns - start_ns) DESC LIMIT 1
"""


def propose(step: Step) -> Proposal | None:
    """Propose it if the host waits by calls of its own, and not only for uploads or as its framework's pacing."""
    traced = step.slowest.traced
    is_own_wait = traced.where("kind", "wait") & traced.where("guessed", False) & ~traced.is_upload
    waits = traced.rows.filter(is_own_wait).to_pylist()
    if not waits:
        return None
    sampled = int(traced["start_ns"][0]), int(traced["end_ns"][-1])
    places = database.rows(step.connection, _LONGEST_WAIT, waits[0]["rank"], *sampled)
    return Proposal(
        "Do not wait for the GPU in every step",
        "Keep results on the GPU and read them every few steps. "
        "Calls of .item(), .cpu() and synchronize() wait, and so does printing a tensor.",
        changes.remove_synchronisations,
        **(places[0] if places else {}),
        phase_id=max(waits, key=lambda row: row["end_ns"] - row["start_ns"])["phase_id"],
    )
