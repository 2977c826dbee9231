"""Which formulation is fastest on which solver, on transport with concave costs."""

from functools import partial
from statistics import geometric_mean

import pytest

import pyomo_cbca as cbca
from pyomo_cbca.families.transport import transport_model

SOLVERS = ["highs", "gurobi", "scip", "cplex", "cbc", "glpk"]
ON_GRIDS = ["sos2", "logarithmic", "incremental", "zigzag", "zigzag_integer"]
ON_SIMPLICES = ["convex_combination", "multiple_choice", "disaggregated_logarithmic"]
TIME_LIMIT = 3

CASES = {
    "line": (ON_GRIDS + ON_SIMPLICES, {"commodities": 1, "nodes": 4, "segments": 16}),
    "grid": ([*ON_GRIDS, "axis_choice"], {"commodities": 2, "nodes": 3, "segments": 8}),
    "simplices": (ON_SIMPLICES, {"commodities": 2, "nodes": 2, "segments": 6}),
}


@pytest.mark.parametrize("case", CASES)
def test_formulations_by_solver(benchmark, report, case):
    formulations, sizes = CASES[case]
    build = partial(transport_model, **sizes)
    runs = benchmark.pedantic(
        lambda: cbca.compare(
            build, formulations, SOLVERS, instances=range(100, 103), time_limit=TIME_LIMIT, workers=1
        )
    )
    assert not runs["disagrees"].any()
    runs = runs[runs["status"].isin(["optimal", "time_limit"])]
    cells = runs.groupby(["formulation", "solver"], sort=False).apply(
        lambda cell: (
            f"{geometric_mean(cell['solve_seconds']):.3f}" + "*" * (cell["status"] != "optimal").sum()
        )
    )
    report(f"Seconds to solve, {sizes}; each * is a run stopped at {TIME_LIMIT} s", cells.unstack(sort=False))
