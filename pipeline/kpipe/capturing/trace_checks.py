"""Checks what the first pass leaves: that there is a trace, that the hook worked, and that no credential is kept."""

from pathlib import Path

from kpipe.capturing import pytorch_hooks, scrubbing
from kpipe.capturing.machine import Machine
from kpipe.capturing.process import census
from kpipe.capturing.scrubbing import Cleaned
from kpipe.capturing.settings import PassResult
from kpipe.core.errors import KpipeError
from kpipe.diagnosis import logs, probes
from kpipe.launchers import nsys, tools


def judge_trace(machine: Machine, stem: Path, label: str, log: Path, result: PassResult) -> None:
    """Report a trace that was not written, or only in part. `stem` is nsys's output, and `label` the hook's."""
    if not machine.nsys:
        if not any(machine.raw.glob(f"trace-{label}-*.json")):
            result.report("nothing_traced_by_pytorch", remedy=tools.how_to_get("nsys"))
            result.exit_status = result.exit_status or 1
        return
    output = log.read_text(errors="replace")
    import_errors = [each.evidence for each in logs.diagnose(output) if each.code == "import_errors"]
    if "exterior index" in output:  # a range's name is missing. Reading the trace shows whether more is.
        import_errors = []
    if import_errors or not any(machine.raw.glob(f"{stem.name}.*")):
        verdict = probes.explained(import_errors[0] if import_errors else output, "nsys wrote no report", machine.where)
        result.report("trace_lost", cause=verdict.code, detail=verdict.detail, remedy=verdict.remedy)
        result.exit_status = result.exit_status or 1


def judge_hook(machine: Machine, label: str, result: PassResult) -> None:
    """Report why a PyTorch program has recorded no names, or not all that it should."""
    logged, unhooked = pytorch_hooks.read_logs(machine.raw, label), list(machine.census.unhooked.values())
    result.hints["unhooked_sites"] = sorted({each.site for each in unhooked})
    result.hints["steps_seen"] = min((log["steps"] for log in logged if "steps" in log), default=None)
    if cause := pytorch_hooks.trouble(logged):
        result.report("hook_failed", cause=cause)
    elif unhooked and machine.settings.names_real_run and not any("named" in log for log in logged):
        result.report("hook_not_loaded", cause=unhooked[0].cause)


def _credentials_in_report(machine: Machine, tool: tools.Tool) -> set[str]:
    if nsys.discards_environment(tool):
        return machine.credentials_in_arguments()
    return machine.credentials() | census.credentials_of_all()


def check_report_can_be_cleaned(machine: Machine, tool: tools.Tool) -> None:
    """Refuse to begin if nsys would leave credentials in a raw stream, from which they cannot be taken out."""
    importer = tools.importer_of(tool)
    if importer and not machine.settings.keep_report and _credentials_in_report(machine, tool):
        answer = tools.Tool(importer, tool.version).run("--version", timeout=60)
        if "error while loading shared libraries" in answer.stderr:
            raise KpipeError(
                "the workload or another process has credentials, and they could not be taken out of nsys's trace, "
                "since its importer does not start here. "
                "Install libdw.so.1 (package libdw1 or elfutils-libs), or give --keep-report."
            )


def remove_credentials(machine: Machine, stem: Path, log: Path, result: PassResult) -> None:
    """Clean nsys's log and its report, and say what became of that."""
    scrubbing.clean_log(log, machine.credentials())
    if not (tool := machine.nsys):
        return
    in_report = _credentials_in_report(machine, tool)
    if machine.settings.keep_report:
        cleaned = Cleaned.DIRTY if in_report else Cleaned.KEPT
    else:
        cleaned = scrubbing.clean_trace(tool, stem, in_report)
    if cleaned is Cleaned.REPLACED:
        result.report("report_replaced", tool="nsys", export=f"{stem.name}.sqlite")
    elif cleaned is Cleaned.DIRTY:
        result.report("report_has_credentials")
    elif not nsys.discards_environment(tool):
        result.report("raw_has_environment")
