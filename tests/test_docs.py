"""The programs in the Python manual run as they are printed."""

import re
import sys
from pathlib import Path

import pytest
from helpers import NUM_KNOWN, create_embedding_arrays, fit_checkpoint, read_metrics, run_command, write_embeddings

from ittd import check_method

MANUAL = (Path(__file__).parents[1] / "docs/python.md").read_text(encoding="utf-8")


def program(marker):
    return next(block for block in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL) if marker in block)


@pytest.mark.filterwarnings("ignore")
def test_the_lightning_program(capsys):
    arrays = create_embedding_arrays()
    known = arrays["train_labels"] < NUM_KNOWN
    write_embeddings("features.npz", arrays, **{key: arrays[key][known] for key in ("train_features", "train_labels")})
    exec(program("DiscoveryModule"), names := {})
    assert names["results"]["post/KA"] > 80 and "Event(" in capsys.readouterr().out


def test_a_users_method_and_query(embeddings, monkeypatch):
    Path("nearest_mean.py").write_text(program("NearestMean(Method)"))
    Path("my_module.py").write_text(program("Margin(QueryStrategy)"))
    monkeypatch.syspath_prepend(Path.cwd())
    method = "--model.method=nearest_mean.NearestMean"
    checkpoint = fit_checkpoint(
        method, f"--data.root={embeddings}", f"--data.num_known={NUM_KNOWN}", "--trainer.logger=false"
    )
    run = run_command(
        "test", method, f"--ckpt_path={checkpoint}", "--model.query=my_module.Margin", "--trainer.logger=false"
    )
    assert read_metrics(run)["post/KA"] > 90 and read_metrics(run)["oracle/queries"] > 0
    check_method(sys.modules["nearest_mean"].NearestMean())
