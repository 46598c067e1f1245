"""The content of each export, and the files that an export must not replace."""

import json
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from export_projects import (
    SPECIAL_NAME,
    create_project,
    export_json,
    get_image_path,
    get_names,
    read_csv,
    write_boxed_images,
    write_images,
)
from filelock import FileLock
from helpers import create_image, fit_checkpoint, run_command, run_failing_command
from openpyxl import load_workbook
from PIL import Image

from ittd import InputError, Project
from ittd.encoders.base import AccelerationConfig, Geometry
from ittd.encoders.timm_encoder import TimmEncoder
from ittd.project.exports.classifier import PixelClassifier, export_graph
from ittd.project.exports.distillation import KernelHead
from ittd.project.exports.outputs import LOCK_SUFFIX


@pytest.fixture
def project(checkpoint):
    write_images()
    Path("inbox/broken.jpg").write_bytes(b"half a file")
    shutil.copy(Path("inbox", get_image_path(0)), "inbox/card/copy.png")
    with create_project(checkpoint) as project:
        project.rename("class 5", SPECIAL_NAME)
        project.label(get_image_path(1), "ignore")
        yield project


@pytest.fixture
def boxed_project(predict):
    write_boxed_images()
    run_command(*predict, "--data.boxes=boxes.json")
    with Project("state") as project:
        yield project


def list_exported_images(directory="sorted"):
    return {f"card/{path.name}": path.parent.name for path in Path(directory).glob("*/*.png")}


def get_categories(project):
    content = export_json(project, "megadetector")
    return {
        image["file"]: [content["detection_categories"][detection["category"]] for detection in image["detections"]]
        for image in content["images"]
        if image["detections"] is not None
    }


def test_spreadsheets_hold_the_table_and_no_formula(project):
    run_command("export", "state", "table.csv")
    assert Path("table.csv").read_bytes().startswith(b"\xef\xbb\xbfpath,name,source,score,closest,taken,burst,box")
    rows = {row["path"]: row for row in read_csv("table.csv")}
    assert rows[get_image_path(5)]["name"] == f"'{SPECIAL_NAME}"
    assert (rows[get_image_path(1)]["name"], rows[get_image_path(1)]["source"]) == ("", "person")
    assert (rows["broken.jpg"]["name"], "damaged" in rows["broken.jpg"]["error"]) == ("", True)
    assert {path: row["duplicate_of"] for path, row in rows.items() if row["duplicate_of"]} == {
        "card/copy.png": get_image_path(0)
    }
    project.export("table.xlsx")
    _, *cells = load_workbook("table.xlsx").active.iter_rows()
    expected = [(row.path, row.name, row.score) for row in project.rows().rows]
    assert [(row[0].value, row[1].value or "", row[3].value) for row in cells] == expected
    assert "f" not in {cell.data_type for row in cells for cell in row}


@pytest.mark.parametrize("links", [False, True])
def test_folders_hold_each_named_image_once(links, project):
    project.export("inbox/sorted", "folders", links)
    names = {path: name for path, name in get_names(project).items() if name and path != "card/copy.png"}
    assert list_exported_images("inbox/sorted") == {path: name.replace("/", "%2F") for path, name in names.items()}
    assert Path("inbox/sorted/class 0/0_0.png").is_symlink() == links
    row_count = project.rows().total
    project.add_samples("inbox")
    assert project.rows().total == row_count
    with pytest.raises(InputError, match="not empty"):
        project.export("inbox/sorted", "folders")


def test_names_survive_folder_export_and_fit(project, predict, tiny_vit):
    for label, name in enumerate(["Malus sp.", "bus/coach", "AUX"]):
        project.rename(f"class {label}", name)
    expected = {info.name for info in project.classes() if info.kind == "trained" and info.size}
    project.export("sorted", "folders")
    checkpoint = fit_checkpoint("--config=own_images", "--data.root=sorted", *tiny_vit, "--model.runtime=exact")
    run_command(*predict, f"--ckpt_path={checkpoint}")
    assert {info.name for info in project.classes() if info.kind == "trained"} == expected


def test_folders_leave_out_private_classes_unless_requested(project):
    project.rename("class 2", "person")
    project.set_class_kind("class 3", "vehicle")
    assert "--include_private" in project.export("sorted", "folders")
    assert not [path for path in list_exported_images() if path.startswith(("card/2_", "card/3_"))]
    project.export("all", "folders", include_private=True)
    assert {"person", "class 3"} <= set(list_exported_images("all").values())


def test_folders_fill_an_existing_directory_without_replacing_it(project):
    Path("sorted").mkdir(0o700)
    inode = Path("sorted").stat().st_ino
    project.export("sorted", "folders")
    assert (Path("sorted").stat().st_ino, stat.S_IMODE(Path("sorted").stat().st_mode)) == (inode, 0o700)
    assert [path.name for path in Path("sorted").glob(".*")] == [".ittdignore"]
    assert get_image_path(0) in list_exported_images()


def test_offline_files_give_stored_sizes_or_a_refusal(project):
    expected = export_json(project, "coco")
    Path("inbox/card").rename("unmounted")
    assert export_json(project, "coco") == expected
    assert {(image["width"], image["height"]) for image in expected["images"]} == {(32, 32)}
    entries = set(Path().iterdir())
    with pytest.raises(InputError, match="inbox/card is offline"):
        project.export("sorted", "folders")
    assert set(Path().iterdir()) == entries


def test_class_kinds_decide_detector_categories_and_coco_boxes(project):
    for label, name in enumerate(["empty", "vehicle", "person", "hiker"]):
        project.label(get_image_path(label, 1), name)
    project.set_class_kind("hiker", "human")
    project.ignore("person")
    categories = get_categories(project)
    expected = [[], ["vehicle"], ["person"], ["person"], ["animal"]]
    assert [categories[get_image_path(label, 1)] for label in range(5)] == expected
    assert categories[get_image_path(1)] == []  # ignored
    coco = export_json(project, "coco")
    (blank_image,) = (image for image in coco["images"] if image["file_name"] == get_image_path(0, 1))
    assert blank_image["id"] not in {annotation["image_id"] for annotation in coco["annotations"]}
    assert {category["name"]: category["supercategory"] for category in coco["categories"]}["hiker"] == "human"


def test_megadetector_classifications_equal_the_table(project):
    content = export_json(project, "megadetector")
    assert [image["file"] for image in content["images"] if image.get("failure")] == ["broken.jpg"]
    assert {path: name for path, name in get_names(project).items() if name not in ("", "unmatched")} == {
        image["file"]: content["classification_categories"][class_id]
        for image in content["images"]
        for detection in image["detections"] or []
        for class_id, _ in detection.get("classifications", [])
    }


def test_each_box_is_exported(boxed_project, predict):
    boxed_project.export("table.csv")
    assert [(row["path"], row["name"], row["box"]) for row in read_csv("table.csv")] == [
        ("blank.png", "empty", ""),
        ("two.jpg", "class 0", "0 0.25 0.25 0.5"),
        ("two.jpg", "class 1", "0.75 0.25 0.25 0.5"),
    ]
    annotations = export_json(boxed_project, "coco")["annotations"]
    assert [annotation["bbox"] for annotation in annotations] == [[0, 16, 32, 32], [96, 16, 32, 32]]
    boxed_project.export("sorted", "folders")
    with Image.open("sorted/class 1/two.jpg") as crop:
        assert crop.size == (32, 32)
    export_json(boxed_project, "megadetector")
    run_command(*predict, "--state=second", "--data.boxes=out.json")
    with Project("second") as second_project:
        assert second_project.rows().rows == boxed_project.rows().rows


def test_box_keeps_detector_category_and_person_box_is_private(boxed_project):
    content = json.loads(Path("boxes.json").read_text()) | {"detection_categories": {"1": "person", "7": "boat"}}
    content["images"][0]["detections"][1] |= {"category": "7", "conf": 0.5}
    Path("boxes.json").write_text(json.dumps(content))
    assert get_categories(boxed_project)["two.jpg"] == ["person", "boat"]
    assert [each["conf"] for each in export_json(boxed_project, "megadetector")["images"][1]["detections"]] == [
        0.9,
        0.5,
    ]
    boxed_project.export("sorted", "folders")
    assert [path.parent.name for path in Path("sorted").glob("*/*.jpg")] == ["class 1"]
    Path("boxes.json").unlink()
    assert "2 box(es) are not in the latest boxes file" in boxed_project.export("out.json", "megadetector")


def test_each_tiff_page_is_a_row_and_an_exported_image(checkpoint):
    Path("inbox").mkdir()
    create_image(0, 0).save("inbox/stack.tif", append_images=[create_image(1, 0)])
    with create_project(checkpoint) as project:
        project.export("sorted", "folders")
        assert "1 clip(s) or later page(s)" in project.export("out.json", "coco")
        assert [(row.frame, row.name) for row in project.rows().rows] == [(1, "class 0"), (2, "class 1")]
    assert sorted(path.parent.name for path in Path("sorted").glob("*/stack.jpg")) == ["class 0", "class 1"]


def test_damaged_clip_has_required_megadetector_fields(predict):
    write_images([0])
    for name in "ab":
        Path(f"inbox/{name}.mp4").write_text(name)
    Path("boxes.json").write_text(json.dumps({"images": [{"file": "a.mp4", "detections": []}]}))
    run_command(*predict, "--data.boxes=boxes.json")
    with Project("state") as project:
        failures = [image for image in export_json(project, "megadetector")["images"] if image.get("failure")]
    assert [(image["frame_rate"], image["frames_processed"]) for image in failures] == [(-1, [])] * 2


def test_export_refuses_to_replace_project_files_and_inputs(boxed_project, checkpoint):
    Path("link.csv").symlink_to("state/project.db")
    own_files = [path for path in Path("state").rglob("*") if path.is_file()]
    for path in map(Path, [*own_files, "link.csv", checkpoint, "boxes.json", "inbox/two.jpg"]):
        content = path.read_bytes()
        for export_format in ("csv", "report"):
            assert "would replace" in run_failing_command("export", "state", path, f"--format={export_format}")
        assert path.read_bytes() == content
    for _ in range(2):
        boxed_project.export("state/labels.csv")


def test_report_format_in_python_names_the_command(project):
    with pytest.raises(InputError, match=r"ittd export PROJECT report\.html --format report"):
        project.export("report.html", "report")


def test_export_writes_through_a_link_and_keeps_the_mode(project):
    Path("private.csv").touch(0o600)
    Path("link.csv").symlink_to("private.csv")
    project.export("link.csv")
    assert Path("link.csv").is_symlink() and read_csv("private.csv")
    assert stat.S_IMODE(Path("private.csv").stat().st_mode) == 0o600


def test_partial_files_of_killed_exports_are_removed(project):
    for name in ("killed", "running"):
        Path(f"out/.{name}.{'0' * 32}.partial/fox").mkdir(parents=True)
        Path(f"out/.{name}{LOCK_SUFFIX}").touch()
    with FileLock(f"out/.running{LOCK_SUFFIX}"):
        project.export("out/table.csv")
        assert {path.name.split(".")[1] for path in Path("out").glob(".*")} == {"running"}
        with pytest.raises(InputError, match="Another export"):
            project.export("out/running", "folders")


def test_onnx_runtime_agrees_with_the_table(project):
    onnxruntime = pytest.importorskip("onnxruntime")
    project.ignore("class 2")
    project.label(get_image_path(3), "albino")
    assert "agrees with the table" in project.export("model.onnx")
    rows = [row for row in project.rows().rows if not row.error and row.path != get_image_path(1)]
    pixels = np.array([Image.open(Path("inbox", row.path)) for row in rows])
    names, scores, _ = onnxruntime.InferenceSession("model.onnx").run(None, {"pixels": pixels})
    assert names.tolist() == [row.name for row in rows]
    assert {SPECIAL_NAME, "albino", ""} <= set(names)
    assert scores == pytest.approx([row.score for row in rows], abs=0.1)


def test_onnx_graph_of_a_patch_merging_encoder_takes_any_batch_size():
    onnxruntime = pytest.importorskip("onnxruntime")
    torch.manual_seed(0)
    vision = timm.create_model("test_vit", num_classes=0, img_size=64, depth=2)
    encoder = TimmEncoder(vision.eval(), Geometry(64, 64, "bicubic"), (0.5,) * 3, (0.5,) * 3).requires_grad_(False)
    encoder.set_acceleration(AccelerationConfig(0.65, None))
    pixels = torch.tensor(np.array([create_image(label, 0, 64) for label in range(3)]))
    head = KernelHead().fit(encoder(pixels.permute(0, 3, 1, 2)).numpy(), np.arange(3), np.ones(3), 3)
    graph = export_graph(PixelClassifier(encoder, head).eval(), ["a", "b", "c"])
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    for count in (1, 3):
        assert session.run(["name"], {"pixels": pixels[:count].numpy()})[0].tolist() == ["a", "b", "c"][:count]
