"""The one screen that a command ends with."""

import shlex

from kpipe import units
from kpipe.store.folder import PAGE
from kpipe.store.run import Run, querying, records
from kpipe.views import benchmarks, digest, terminal
from kpipe.views.columns import ENERGY, Column, Row, figure, joules, print_columns, text

MOST_CARDS, MOST_PHASES, MOST_KERNELS, MOST_FINDINGS = 8, 10, 10, 8

_COUNT = "{:,}".format
_CARDS = [
    text("GPU", "gpu", "r"),
    text("Host", "host"),
    text("Card", "name"),
    figure("Span", "span_ns", units.duration),
    figure("Busy", "busy_ns", units.duration),
    figure("Idle", "idle_ns", units.duration),
    ENERGY,
    figure("Power", "mean_power_w", units.watts),
]
_PHASES: list[Column] = [
    ("Phase", "l", "text", lambda row: "  " * row["level"] + row["text"]),
    figure("Times", "instances", _COUNT),
    figure("Launches", "launches", _COUNT),
    figure("Host", "host_ns", units.duration),
    figure("Busy", "busy_ns", units.duration),
    figure("Idle", "idle_ns", units.duration),
    figure("Of peak", "peak_utilisation", units.percent),
    ENERGY,
    figure("Per item", "energy_per_item_j", lambda value: units.scaled(value, "J")),
    text("Method", "energy_method"),
]
_RANKS: list[Column] = [
    ("Rank", "r", "rank", lambda row: f"{'straggler ' if row['is_straggler'] else ''}{row['rank']}"),
    figure("Compute", "compute_ns", units.duration),
    figure("Communication", "communication_ns", units.duration),
    figure("Hidden", "hidden_ns", units.duration),
    figure("Exposed", "exposed_ns", units.duration),
    figure("Waiting", "wait_ns", units.duration),
    figure("Energy waiting", "wait_energy_j", lambda value: units.scaled(value, "J")),
]
_KERNELS = [
    text("Kernel", "label"),
    figure("Launches", "launches", _COUNT),
    figure("Time", "total_ns", units.duration),
    figure("Headroom", "headroom_ns", units.duration),
    figure("Of roof", "efficiency", units.percent),
    text("Bound", "bound"),
    ENERGY,
    text("Method", "method"),
]


def _card_lines(card: Row) -> list[str]:
    time, power = [], []
    if card["span_ns"]:
        time.append(f"span {units.duration(card['span_ns'])}")
        for name, label in ("busy_ns", "busy"), ("idle_ns", "idle"), ("outside_ns", "outside the range"):
            if card[name] or (name != "outside_ns" and card[name] == 0):
                time.append(f"{label} {units.duration(card[name])} ({units.percent(card[name] / card['span_ns'])})")
    if card["launches"] is not None:
        time.append(units.count(card["launches"], "launch"))
    if card["counter_share"]:
        time.append(f"counters for {units.percent(card['counter_share'])} of their time")
    if card["energy_j"] is not None:
        power.append(f"{joules(card)} {card['energy_method']}")
        for name, label in ("mean_power_w", "mean"), ("idle_power_w", "idle"), ("power_limit_w", "limit"):
            power += [f"{label} {units.scaled(card[name], 'W')}"] if card[name] else []
    return [" · ".join(parts) for parts in (time, power) if parts]


def _next_command(run: Run, cards: list[Row], kernels: list[Row]) -> str:
    if run.manifest.get("sweep"):
        query = "select operator, shape, power_limit_w, latency_ns, energy_j from benchmarks"
    elif any(row["headroom_ns"] is not None for row in kernels):
        query = "select label, launches, duration_ns, bound, efficiency from roofline limit 10"
    elif any(card["energy_j"] for card in cards):
        query = "select label, energy_j, power_w, method from energy limit 10"
    else:
        query = "select label, launches, total_ns from kernels limit 10" if kernels else "from phases"
    return f'kpipe sql {shlex.quote(str(run.path))} "{query}"'


def show(run: Run) -> None:
    with querying([run]) as connection:
        cards = digest.cards(connection)
        phases, phase_count = digest.phase_tree(connection, MOST_PHASES)
        kernels = records(connection, digest.KERNELS)
        talkers = records(connection, "FROM ranks WHERE communication_ns > 0 ORDER BY is_straggler DESC, rank")
        findings = records(connection, "FROM findings")
    out = terminal.console()

    def line(message: str, style: str = "") -> None:
        out.print(terminal.printable(message), style=style, soft_wrap=True)

    def rest(total: int, shown: int, table: str) -> None:
        if total > shown:
            line(f"… and {total - shown:,} more in `{table}`", "dim")

    title = [str(run.path), *(["partial"] if run.manifest.get("status") == "partial" else [])]
    line(" · ".join(title + [card["name"] for card in cards if len(cards) == 1 and card["name"]]), "bold")
    if len(cards) == 1:
        for each in _card_lines(cards[0]):
            line(each)
    else:
        print_columns(out, cards[:MOST_CARDS], _CARDS)
        rest(len(cards), MOST_CARDS, "summary")
    print_columns(out, phases, [text("GPU", "gpu", "r")] * (len(cards) > 1) + _PHASES)
    rest(phase_count, len(phases), "phases")
    print_columns(out, talkers[:MOST_CARDS], _RANKS)
    rest(len(talkers), MOST_CARDS, "ranks")
    print_columns(out, kernels[:MOST_KERNELS], _KERNELS)
    rest(len(kernels), MOST_KERNELS, "kernels")
    if run.manifest.get("sweep"):
        with querying([run]) as connection:
            benchmarks.show(out, connection)
    out.print()
    out.file.flush()

    messages = terminal.console(stderr=True)
    terminal.print_findings(findings[:MOST_FINDINGS], several_cards=len(cards) > 1)
    if len(findings) > MOST_FINDINGS:
        messages.print(f"… and {len(findings) - MOST_FINDINGS} more in `findings`", style="dim")
    if findings:
        messages.print()
    if (run.path / PAGE).exists():
        line(f"Page: {run.path / PAGE}")
    line(f"Next: {_next_command(run, cards, kernels)}")
