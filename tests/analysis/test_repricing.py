"""Other items or prices make only the small tables again."""

from jobs import assert_same_tables, job
from support import analyze, value


def written(run):
    return {path.stem: path.stat().st_mtime_ns for path in (run.folder / "tables").iterdir()}


def test_items_and_prices_leave_the_other_tables_alone():
    paths = job(2)
    before = written(analyze(paths))
    again = analyze("run", items=50, price_per_gpu_hour=3.6)
    assert {name for name, time in written(again).items() if time != before[name]} == {
        "summary",
        "costs",
        "step_classes",
    }
    assert value(again, "SELECT round(cost, 1) FROM costs WHERE amount = 'million_items' AND gpu = 0") == 0.2
    assert_same_tables(again, analyze(paths, output="fresh", items=50, price_per_gpu_hour=3.6))


def test_a_lost_table_is_built_again_all_the_same():
    run = analyze(job(2))
    (run.folder / "tables" / "launches.parquet").unlink()
    assert value(analyze("run", items=50), "SELECT count(*) FROM launches") == 1500


def test_another_option_beside_them_is_applied():
    analyze(job(2))
    assert value(analyze("run", items=50, gpus=1), "SELECT count(*) FROM launches") == 600
