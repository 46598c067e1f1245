"""What counts as one image, and what the stream is told about it."""

import shutil
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import pytest
from days import export_table, write_answers, write_day
from helpers import create_image, read_column, read_rows, run_command
from PIL import Image

from ittd import Project
from ittd.engine.stream import Stream


def write_photograph(path, label, seed, second):
    exif = Image.Exif()
    exif.get_ifd(0x8769)[0x9003] = f"2026:05:01 06:{second // 60:02d}:{second % 60:02d}"
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    create_image(label, seed).save(path, exif=exif, quality=95)


@pytest.fixture
def stepped(monkeypatch):
    seen, step = [], Stream.step
    monkeypatch.setattr(
        Stream, "step", lambda self, x, key=None: seen.append((x.source, x.burst)) or step(self, x, key)
    )
    return seen


def test_moved_and_copied_files_are_not_predicted_again(predict, stepped):
    write_day(1, [0, 6])
    run_command(*predict)
    before, count = export_table(), len(stepped)
    shutil.copytree("inbox/day 1", "inbox/copy")
    Path("inbox").rename("moved")
    assert read_rows(run_command(*predict, "--data.root=moved")) == []
    assert len(stepped) == count
    after = export_table()
    assert len(after) == 2 * len(before)
    assert all(after[path.replace("day 1", "copy")]["score"] == row["score"] for path, row in before.items())


def test_sources_and_bursts_reach_the_stream_across_days_moves_and_refits(predict, stepped, other_checkpoint):
    for number, (camera, second) in enumerate([("north", 0), ("north", 1), ("north", 600), ("south", 0)]):
        write_photograph(f"inbox/{camera}/{9 - number}.jpg", 0, number, second)
    run_command(*predict)
    Path("inbox/north").rename("inbox/ridge")
    write_photograph("inbox/ridge/1.jpg", 0, 5, 601)
    run_command(*predict)
    sources, bursts = (np.unique(numbers, return_inverse=True)[1].tolist() for numbers in zip(*stepped, strict=True))
    assert (sources in ([0, 0, 0, 1, 0], [1, 1, 1, 0, 1]), bursts) == (True, [0, 0, 1, 2, 1])
    run_command(*predict, f"--ckpt_path={other_checkpoint}")
    assert stepped[5:] == stepped[:5]
    listed = export_table()
    assert (listed["ridge/1.jpg"]["taken"], listed["ridge/1.jpg"]["burst"]) == (
        "2026-05-01 06:10:01",
        listed["ridge/7.jpg"]["burst"],
    )
    assert Project("state").status().by_day == {"2026-05-01": 5}


def test_a_question_shows_the_rest_of_its_burst(predict):
    for number in range(24):
        write_photograph(f"inbox/{number}.jpg", number // 3, number, number // 3 * 60 + number % 3)
    run_command(*predict)
    for question in (*Project("state").questions(4), Project("state").get_question("7.jpg")):
        assert [row.burst for row in question.burst] == [question.row.burst] * 2
        assert question.row.burst not in [row.burst for row in question.alike] != []


def test_a_clip_has_a_row_for_each_sampled_frame_and_other_files_are_counted(predict, capsys):
    Path("inbox").mkdir()
    Path("inbox/raw.CR3").write_bytes(bytes(8))
    with av.open("inbox/clip.mp4", "w") as clip:
        stream = clip.add_stream("mpeg4", rate=5, width=32, height=32, bit_rate=10**6)
        for frame in (*(av.VideoFrame.from_image(create_image(2, seed)) for seed in range(30)), None):
            clip.mux(stream.encode(frame))
    run_command(*predict, write_answers(("clip.mp4", "moth")))
    assert "1 .cr3" in capsys.readouterr().out
    listed = Project("state").rows().rows
    assert [(row.name, row.frame, row.burst) for row in listed] == [("moth", second, 1) for second in (1, 3, 5)]
    run_command("export", "state", "out.json", "--format=megadetector")
    assert '"frame_rate": 5.0, "frames_processed": [5, 15, 25]' in Path("out.json").read_text()


def test_commands_without_an_encoder_load_no_torch(predict):
    write_day(1, [0, 6])
    Path("inbox/broken.jpg").write_bytes(b"half a file")
    run_command(*predict)
    Path("inbox/day 1").rename("inbox/moved")
    shutil.copytree("state", "answered")
    Project("answered").label(1, "fox")  # and never closed, so the export has to ask the learner
    commands = [
        ["status", "state"],
        ["export", "answered", "table.xlsx"],
        ["rollback", "state"],
        ["undo", "state"],
        list(predict),
    ]
    code = f"import sys\nfrom ittd.__main__ import main\nfor each in {commands}: main(each)\nprint(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "lightning", "sklearn"} & set(output.splitlines()[-1].split())
    run = Path("logs/evidence/predict/version_1")
    assert (read_column(run, "path"), "moved/" in (run / "report.html").read_text()) == (["broken.jpg"], True)
