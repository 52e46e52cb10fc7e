"""The README quotes the stored results of the validation."""

from pathlib import Path

from validation import report, tables
from validation.app_sets import APP_SETS

README = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")
LEAST_RANKS = 8192


def test_the_first_table_has_the_worst_of_each_program_s_largest_runs():
    runs = tables.predicted(report.stored()[0], "calibrated")
    runs = runs[runs.ranks >= LEAST_RANKS].assign(error=tables.errors)
    expected = set()
    for name, own in runs.groupby("set"):
        largest = own[own.ranks == own.ranks.max()]
        run = largest.loc[largest.error.abs().idxmax()]
        expected.add(
            f"| {APP_SETS[name].title} | {run.fitted_up_to:,} ranks | {run.ranks:,} ranks "
            f"| {1e3 * run.predicted_s:.3g} ms | {1e3 * run.measured_s:.3g} ms "
            f"| {run.error:+.0%} |"
        )
    table = README[README.index("| Program |") :].partition("\n\n")[0]
    assert set(table.splitlines()[2:]) == expected
