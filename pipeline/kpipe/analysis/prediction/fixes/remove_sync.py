"""Proposes not to wait for the GPU in every step."""

from kpipe.analysis.prediction import changes
from kpipe.analysis.prediction.fixes import Proposal
from kpipe.analysis.prediction.needs import Need
from kpipe.analysis.prediction.step import Step
from kpipe.core import database

NEEDS: list[Need] = []
TABLES = ["synchronisations", "api_calls"]
_WHAT_WAITS = {
    "pytorch": "Calls of .item(), .cpu() and synchronize() wait, and so do printing a tensor and a copy to the GPU "
    "that lacks non_blocking=True.",
    "jax": "Calls of float(), np.asarray() and .block_until_ready() wait, and so does printing an array.",
    "cupy": "Calls of .get() and float() wait, and so does an `if` on an array, or printing one.",
    "cuda": "cudaDeviceSynchronize, cudaStreamSynchronize and cudaMemcpy wait.",
}
_IN_TRAINER = (
    'Give TrainingArguments logging_nan_inf_filter=False and accelerator_config={"non_blocking": True}, and log '
    "every few dozen steps. A loss that is not finite then shows in the log."
)
_WHAT_FREES = {
    "pytorch": "Do not call torch.cuda.empty_cache() in the loop.",
    "cupy": "Leave the memory pool on, and do not call free_all_blocks() in the loop.",
    "cuda": "Allocate the buffers once, or use cudaMallocAsync and cudaFreeAsync.",
}
_CALL = (
    "SELECT name FROM api_calls WHERE rank = ? AND start_ns = ? AND regexp_matches(name, 'Free|Alloc|Malloc|egister')"
)
_TRAINER = "transformers/trainer.py"
_WAITS_IN = "FROM synchronisations WHERE starts_with(model_location, ?) LIMIT 1"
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
    longest = max(waits, key=lambda row: row["end_ns"] - row["start_ns"])
    remedy = f"Keep results on the GPU and read them every few steps. {_WHAT_WAITS[step.framework]}"
    is_in_library = places and (places[0]["model_location"] or "").startswith((_TRAINER, "accelerate/"))
    if is_in_library and step.connection.execute(_WAITS_IN, [_TRAINER]).fetchall():
        remedy = _IN_TRAINER
    for call in database.rows(step.connection, _CALL, longest["rank"], longest["start_ns"]):
        remedy = f"{call['name']} waits until the GPU is idle. {_WHAT_FREES.get(step.framework, _WHAT_FREES['cuda'])}"
    return Proposal(
        "Do not wait for the GPU in every step",
        remedy,
        changes.remove_synchronisations,
        **(places[0] if places else {}),
        phase_id=longest["phase_id"],
    )
