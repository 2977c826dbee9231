from typer.testing import CliRunner

from pyomo_cbca.cli.main import app


def test_lists_what_is_installed_and_how_to_get_the_rest(monkeypatch):
    monkeypatch.setenv("PATH", "")
    output = CliRunner().invoke(app, ["solvers"]).output
    installed = dict(line.split()[:2] for line in output.splitlines()[1:7])
    assert list(installed) == ["highs", "gurobi", "scip", "cplex", "cbc", "glpk"]
    assert (installed["highs"], installed["cbc"]) == ("yes", "no")
    assert "To get cbc: apt install coinor-cbc" in output
