"""The command `kpipe capture`."""

from typing import Annotated

from typer import Argument, Exit, Option

from kpipe.cli import lists, shared
from kpipe.core.options import CaptureArguments
from kpipe.core.systems import check_can_record


def capture(
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", help="The workload, with its arguments.")],
    output: shared.Output = None,
    kernels: Annotated[
        list[str] | None,
        Option(
            "--kernel",
            metavar="PATTERN",
            help="Counters only for this kernel: any of its names, a part or a regex. Repeatable.",
        ),
    ] = None,
    ranges: shared.Ranges = None,
    start: shared.Start = None,
    end: shared.End = None,
    gpus: shared.Gpus = None,
    stop: Annotated[bool, Option("--stop", help="End the workload once the trace has enough steps.")] = False,
    whole: Annotated[bool, Option("--whole", help="Trace the workload to its end, however long it runs.")] = False,
    in_place: Annotated[
        bool, Option("--in-place", help="The workload is safe to start again, so later passes need no sandbox.")
    ] = False,
    counters: Annotated[
        bool | None,
        Option(
            "--counters/--no-counters",
            help="Run the workload again, under ncu. For PyTorch, by default only if shapes give no roofline.",
        ),
    ] = None,
    operators: Annotated[
        bool | None,
        Option(
            "--operators/--no-operators",
            help="Record a PyTorch workload's operators, modules and lines. On by default.",
        ),
    ] = None,
    replay: Annotated[
        bool | None,
        Option(
            "--replay/--no-replay",
            help="Start it again to measure each operator's joules. On if its shapes repeat, unless --no-counters.",
        ),
    ] = None,
    power: Annotated[bool, Option("--power/--no-power", help="Sample the GPUs' power.")] = True,
    require: Annotated[
        str | None, Option(metavar="counters,power", help="Fail at once if these cannot be had.")
    ] = None,
    cover: Annotated[float, Option(metavar="SHARE", help="Share of the kernel time to get counters for.")] = 0.95,
    counter_budget: Annotated[
        str | None, Option(metavar="TIME", help="Longest that the ncu pass may take; by default its start and 300 s.")
    ] = None,
    shapes: Annotated[bool, Option("--shapes", help="Have nsys record the shapes of all of PyTorch's steps.")] = False,
    step: shared.Step = None,
    items: shared.Items = None,
    price_per_gpu_hour: shared.PricePerGpuHour = None,
    price_per_kwh: shared.PricePerKwh = None,
    dtype: shared.Dtype = None,
    causal: shared.Causal = None,
    peaks: shared.Peaks = None,
    categories: shared.Categories = None,
    formulas: shared.Formulas = None,
    build: Annotated[str | None, Option(metavar="SHELL", help="Run this first, unprofiled; stop if it fails.")] = None,
    capture_range: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Record only the first such NVTX range, or with cudaProfilerApi, from cudaProfilerStart to Stop.",
        ),
    ] = None,
    delay: Annotated[str | None, Option(metavar="TIME", help="Begin recording after this long.")] = None,
    duration: Annotated[str | None, Option(metavar="TIME", help="Record this long; the workload runs on.")] = None,
    timeout: Annotated[
        str | None, Option(metavar="TIME", help="Stop the workload then, and keep what there is.")
    ] = None,
    nsys_args: Annotated[
        list[str] | None, Option("--nsys-arg", metavar="ARG", help="One argument for nsys. Repeatable.")
    ] = None,
    ncu_args: Annotated[
        list[str] | None, Option("--ncu-arg", metavar="ARG", help="One argument for ncu. Repeatable.")
    ] = None,
    on: Annotated[
        str | None, Option(metavar="ssh://HOST", help="Send this folder there, capture, and bring the run back.")
    ] = None,
    send: Annotated[
        list[str] | None,
        Option(metavar="PATH", help="With --on, send this too, though it is ignored or a credential. Repeatable."),
    ] = None,
    keep_report: Annotated[
        bool, Option("--keep-report", help="Keep Nsight's own reports even if they hold credentials.")
    ] = False,
    power_limits: shared.PowerLimits = None,
    report: shared.Report = True,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the commands, and run nothing.")] = False,
) -> None:
    """Run a workload once under nsys with power sampling, and analyse it. Any later pass runs in a sandbox.

    Exits with the workload's status when that failed.

    Example: kpipe capture --range step -- python train.py
    """
    given = CaptureArguments(
        output=output,
        kernels=kernels,
        ranges=ranges,
        start=start,
        end=end,
        gpus=gpus,
        counters=counters,
        operators=operators,
        replay=replay,
        power=power,
        require=require,
        cover=cover,
        counter_budget=counter_budget,
        shapes=shapes,
        step=step,
        items=items,
        price_per_gpu_hour=price_per_gpu_hour,
        price_per_kwh=price_per_kwh,
        dtype=dtype,
        causal=causal,
        peaks=peaks,
        categories=categories,
        formulas=formulas,
        build=build,
        capture_range=capture_range,
        delay=delay,
        duration=duration,
        timeout=timeout,
        nsys_args=lists.tool_arguments(nsys_args),
        ncu_args=lists.tool_arguments(ncu_args),
        on=on,
        send=send,
        in_place=in_place,
        stop=stop,
        whole=whole,
        keep_report=keep_report,
        report=report,
    )
    check_can_record(on)
    from kpipe.capturing import arguments, session
    from kpipe.capturing.dry_run import commands
    from kpipe.reporting.terminal import screen

    settings = arguments.settings(command, lists.watts(power_limits), given)
    if dry_run:
        print(*commands(settings), sep="\n")
        return
    *_, last = session.captures(settings, screen.show)
    raise Exit(last.exit_status)
