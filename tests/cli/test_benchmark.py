"""That the benchmark runs. Speed itself is never asserted."""

from pathlib import Path

from helpers import run_command


def test_the_benchmark_writes_its_table(embeddings):
    run_command(
        "benchmark",
        "features",
        "--methods",
        "tda",
        "--interfaces",
        "api",
        "--lengths",
        20,
        200,
        "--embeddings",
        embeddings,
        "--num_known",
        5,
    )
    header, _, row = next(Path("logs/benchmark").iterdir()).read_text().splitlines()[2:]
    cells = {name.strip(): cell.strip() for name, cell in zip(header.split("|"), row.split("|"), strict=True)}
    assert (cells["what"], cells["interface"]) == ("tda", "api")
    assert 0 < float(cells["median_ms"]) <= float(cells["p99_ms"])
