"""The nodes of the analysis that are written in Python. The files in queries/ are the others."""

from pathlib import Path

from kpipe.analysis.attribution import inferred_phases, joining, labels, lending, nvtx, sites, totals
from kpipe.analysis.energy import by_gpu
from kpipe.analysis.host import accounts as host_accounts
from kpipe.analysis.host import driving, recompiles
from kpipe.analysis.memory import accounts as memory_accounts
from kpipe.analysis.merge import inputs, kernels, parts, power_clock
from kpipe.analysis.prediction import ranking, trials
from kpipe.analysis.roofline import ceilings, formula_work, profiles, work
from kpipe.analysis.simulation import measured, plain_step
from kpipe.analysis.steps import accounts, detection
from kpipe.analysis.timeline import collectives, occupancy
from kpipe.core.database import Connection
from kpipe.engine import handover, sql_nodes
from kpipe.engine.declarations import Node
from kpipe.store import catalogue

PYTHON_NODES = [
    inputs.merge_inputs,
    inputs.define_items_and_prices,
    parts.open_part,
    kernels.reconcile_kernels,
    power_clock.align_power,
    nvtx.attribute_to_ranges,
    joining.join_operators,
    lending.lend_names,
    sites.find_sites,
    labels.label_kernels,
    totals.add_nested_totals,
    occupancy.find_gaps_and_overlaps,
    collectives.match_collectives,
    collectives.find_waits,
    ceilings.find_ceilings,
    profiles.count_work,
    profiles.match_profiles,
    work.assign_work,
    formula_work.report_unused_formulas,
    by_gpu.divide_energy,
    detection.find_steps,
    accounts.account_for_steps,
    inferred_phases.infer_phases,
    measured.accept_measurements,
    driving.follow_host,
    plain_step.simulate_steps,
    host_accounts.account_for_host,
    recompiles.collect_recompiles,
    memory_accounts.account_for_memory,
    ranking.rank_fixes,
    trials.predict_trials,
]


def all_nodes(connection: Connection, tables_folder: Path) -> list[Node]:
    """Define the shared macros on a connection, and return the whole graph. Public tables go to `tables_folder`."""
    connection.execute(catalogue.macros())
    in_python = [*PYTHON_NODES, handover.node_for(PYTHON_NODES)]
    return [*in_python, *sql_nodes.load(in_python, tables_folder)]
