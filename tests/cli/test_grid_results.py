"""Selection on the validation split, and the statistics and formats of a grid's table."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import create_embedding_arrays, read_metrics, read_rows, run_command, write_embeddings
from scipy.stats import ttest_rel

from ittd.cli.grid.plan import Grid, expand_search
from ittd.cli.grid.plots import compute_curves
from ittd.cli.grid.summary import ResultTable, summarize_runs
from ittd.cli.grid.tables import format_latex, format_markdown

SEARCH_GRID = """
seeds: [0, 1]
options: {config: threshold, data.root: $DATA, data.num_known: 5, model.max_new_classes: 3, trainer.max_steps: 1}
curves: [realtime/KA, window/TA]
axes:
  method:
    tuned:
      validation: {model.max_new_classes: 2}
      search: {test: {model.method.gamma: [-1, 0.45, 0.999]}}
"""
OUTPUT = Path("logs/grid/search")
NORMAL = {"pre/KA": 80, "post/KA": 78, "post/TA": 40, "post/CA": 45, "post/novel_accuracy": 35}


def read_configs(pattern):
    return [yaml.safe_load(path.read_text()) for path in OUTPUT.glob(f"{pattern}/seed_*/*/config.yaml")]


def test_validation_selects_one_trial_whatever_the_test_samples_are():
    Path("search.yaml").write_text(SEARCH_GRID)
    run_command("grid", "search.yaml", "--data", write_embeddings("data.npz"))
    (selection,) = json.loads((OUTPUT / "selection.json").read_text())
    objectives = [trial["objective"] for trial in selection["trials"]]
    assert selection["selected"] == {"test.model.method.gamma": 0.45} and np.argmax(objectives) == 1
    assert [config["model"]["method"]["init_args"]["gamma"] for config in read_configs("tuned-*")] == [0.45] * 2
    trials = [(config["data"]["split"], config["model"]["max_new_classes"]) for config in read_configs("validation/*")]
    assert trials == [("validation", 2)] * 3
    assert "among 3 trials" in (OUTPUT / "table.md").read_text() and (OUTPUT / "curves.pdf").exists()

    before, other = read_rows(OUTPUT, "table.csv"), create_embedding_arrays(per_class=9, seed=1)
    write_embeddings("data.npz", test_features=other["test_features"], test_labels=other["test_labels"] % 6)
    run_command("grid", "search.yaml", "--data", "data.npz")
    assert (
        json.loads((OUTPUT / "selection.json").read_text()) == [selection] and read_rows(OUTPUT, "table.csv") != before
    )


def test_a_search_is_a_product_that_max_trials_subsamples():
    trials = expand_search({"a": [1, 2], "test": {"b": [3, 4, 5]}}, None)
    assert trials == [{"a": a, "test": {"b": b}} for a in (1, 2) for b in (3, 4, 5)]
    sample = expand_search(trials, 4)
    assert len(sample) == 4 and sample == [trial for trial in trials if trial in sample] == expand_search(trials, 4)


def test_curves_end_at_the_runs_metrics(prepare_method_case):
    run = run_command("test", *prepare_method_case("tda").flags, "--config=query/random", "--model.budget_rate=0.1")
    curves, expected = compute_curves(run, ["realtime/TA", "window/KA"]), read_metrics(run)
    assert (curves["realtime/TA"][-1], curves["window/KA"][-1]) == (expected["realtime/TA"], expected["window/KA"])
    assert curves["oracle/classes_detected"][-1] == expected["oracle/classes_added"] > 0
    assert (curves["oracle/classes_detected"] <= curves["introduced"]).all()


def build_table(results, columns=("post/KA", "post/TA")):
    """`results` has, for each row, the changes to `NORMAL` in each seed."""
    grid, table_rows = Grid("test", {"method": dict.fromkeys(results)}, [0, 1, 2], metrics=list(columns)), []
    for label, changes in results.items():
        runs = {seed: Path(label, str(seed)) for seed in range(len(changes))}
        for run, change in zip(runs.values(), changes, strict=True):
            run.mkdir(parents=True)
            (run / "metrics.json").write_text(json.dumps(NORMAL | change))
            (run / "protocol.json").write_text("{}")
        table_rows.append(summarize_runs((label,), runs, grid.metrics))
    return ResultTable(grid, table_rows)


@pytest.mark.parametrize(
    "collapse", [{"post/KA": 0, "post/TA": 100}, {"post/KA": 79, "post/TA": 90, "post/CA": 4, "post/novel_accuracy": 3}]
)
def test_a_row_with_a_collapsed_run_is_flagged_and_never_best(collapse):
    lines = format_markdown(build_table({"normal": [{}] * 3, "collapsed": [{}, {}, collapse]})).splitlines()
    assert lines[2] == "| normal | 3 | **78.0 ± 0.0** | **40.0 ± 0.0** |"
    assert lines[3].startswith("| collapsed† |") and "*" not in lines[3] and "† A run collapsed" in lines[5]


def test_a_mean_over_fewer_seeds_says_so_and_is_never_best():
    results = {
        "all": [{}] * 3,
        "null": [{"post/CA": None}, {"post/CA": 90}, {"post/CA": 92}],
        "short": [{"post/CA": 99}],
    }
    lines = format_markdown(build_table(results, ["post/CA"])).splitlines()
    assert lines[2:5] == ["| all | 3 | **45.0 ± 0.0** |", "| null | 3 | 91.0 ± 1.4 (n=2) |", "| short | 1 | 99.0 |"]
    assert "undefined in some runs" in lines[6]


def test_latex_has_grouped_headers_ranks_and_a_paired_test():
    """Unpaired, `a` and `b` would not differ significantly in KA."""
    values = {"a": [61.0, 71.2, 80.9], "b": [60.0, 70.0, 80.0], "c": [50.0, 61.0, 69.0]}
    forgetting = {"a": [3, 3, 3], "b": [1, 2, 4], "c": [5, 6, 8]}
    results = {
        label: [{"post/KA": ka, "post/KF": kf} for ka, kf in zip(values[label], forgetting[label], strict=True)]
        for label in values
    }
    table = build_table(results, ["post/KA", "post/KF"])
    assert table.rows[1].summaries[0].p_value == pytest.approx(ttest_rel(values["a"], values["b"]).pvalue)
    assert format_latex(table).splitlines()[1:12] == [
        r"\begin{tabular}{lccc}",
        r"\toprule",
        r"\multicolumn{2}{c}{} & \multicolumn{2}{c}{Post} \\",
        r"\cmidrule(lr){3-4}",
        r"Method & Runs & KA $\uparrow$ & KF $\downarrow$ \\",
        r"\midrule",
        r"a & 3 & \textbf{71.0 $\pm$ 10.0}$^*$ & \underline{3.0 $\pm$ 0.0} \\",
        r"b & 3 & \underline{70.0 $\pm$ 10.0} & \textbf{2.3 $\pm$ 1.5} \\",
        r"c & 3 & 60.0 $\pm$ 9.5 & 6.3 $\pm$ 1.5 \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]
