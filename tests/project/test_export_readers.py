"""Each export, opened by the program that it is written for.

FiftyOne and Label Studio's converter pin their own dependencies, so they run in the interpreter that
ITTD_READER_PYTHON names. FiftyOne also needs the MongoDB server that ITTD_MONGOD names.
"""

import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from export_projects import SPECIAL_NAME, get_image_path, get_names, read_csv, write_boxed_images, write_images
from helpers import run_command
from pycocotools.coco import COCO

from ittd import Project

FIFTYONE_PROGRAM = """
import json, fiftyone
dataset = fiftyone.Dataset.from_json("out.json")
labels = {
    sample.filepath: [label.label for label in getattr(sample.ittd, "detections", [sample.ittd] if sample.ittd else [])]
    for sample in dataset
}
print(json.dumps(labels))
"""
LABEL_STUDIO_PROGRAM = """
import json, pathlib
from label_studio_sdk.converter import Converter
from label_studio_sdk.label_interface import LabelInterface
config = pathlib.Path("out.json.xml").read_text("utf-8")
interface = LabelInterface(config)
interface.validate()
for task in json.loads(pathlib.Path("out.json").read_text()):
    assert all(interface.validate_prediction(prediction) for prediction in task.get("predictions", []))
Converter(config, ".").convert("out.json", "converted", "JSON_MIN", is_dir=False)
print(json.dumps(json.loads(pathlib.Path("converted/result.json").read_text("utf-8"))))
"""


def get_program_path(variable):
    return os.environ.get(variable) or pytest.skip(f"{variable} is not set; `.ci/run` installs that reader")


@pytest.fixture
def reader_python():
    return get_program_path("ITTD_READER_PYTHON")


@pytest.fixture
def mongodb_uri(tmp_path):
    executable = get_program_path("ITTD_MONGOD")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (tmp_path / "mongodb").mkdir()
    command = [executable, "--dbpath=mongodb", "--bind_ip=127.0.0.1", f"--port={port}", "--nounixsocket"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        yield f"mongodb://127.0.0.1:{port}"
        server.kill()


@pytest.fixture(params=["whole frames", "boxes"])
def project(request, predict):
    """A project in which a person has labelled the last row."""
    if request.param == "boxes":
        write_boxed_images()
        run_command(*predict, "--data.boxes=boxes.json")
    else:
        write_images(range(3), 2)
        run_command(*predict)
    with Project("state") as project:
        last_path = project.rows().rows[-1].path
        project.label([row.id for row in project.rows().rows if row.path == last_path], SPECIAL_NAME)
        yield project


def get_object_names(project):
    rows = project.rows().rows
    return {
        row.path: [other.name for other in rows if other.path == row.path and other.name != "empty"] for row in rows
    }


def run_reader(python, program, **environment):
    environment = os.environ | environment | {"PYTHONPATH": "", "HOME": str(Path.cwd())}
    output = subprocess.run([python, "-c", program], env=environment, check=True, stdout=subprocess.PIPE).stdout
    return json.loads(output.splitlines()[-1])


def test_pycocotools_reads_coco(project):
    project.export("out.json", "coco")
    coco = COCO("out.json")
    assert get_object_names(project) == {
        image["file_name"]: [coco.cats[annotation["category_id"]]["name"] for annotation in coco.imgToAnns[image_id]]
        for image_id, image in coco.imgs.items()
    }


def test_fiftyone_reads_its_export(reader_python, mongodb_uri, project):
    project.export("out.json", "fiftyone")
    labels = run_reader(reader_python, FIFTYONE_PROGRAM, FIFTYONE_DATABASE_URI=mongodb_uri, FIFTYONE_DO_NOT_TRACK="1")
    assert labels == {str(Path("inbox", path).resolve()): names for path, names in get_object_names(project).items()}


def test_label_studio_converter_reads_its_export(reader_python, project):
    project.export("out.json", "label-studio")
    (task,) = (task for task in run_reader(reader_python, LABEL_STUDIO_PROGRAM) if "label" in task)
    assert task["path"] == project.rows().rows[-1].path
    if isinstance(task["label"], str):
        assert task["label"] == SPECIAL_NAME
    else:
        boxes = [(box["x"], box["original_width"], *box["rectanglelabels"]) for box in task["label"]]
        assert boxes == [(0, 128, SPECIAL_NAME), (75, 128, SPECIAL_NAME)]


@pytest.mark.skipif(not shutil.which("soffice"), reason="LibreOffice is not installed")
def test_libreoffice_converts_spreadsheets_that_import_unchanged(predict):
    def convert_file(path, output_filter, *options):
        profile = f"-env:UserInstallation={Path('profile').absolute().as_uri()}"
        command = ["soffice", profile, "--headless", *options, "--convert-to", output_filter, "--outdir", "saved", path]
        subprocess.run(command, check=True, timeout=300)

    write_images(range(3), 2)
    run_command(*predict)
    with Project("state") as project:
        project.label(get_image_path(0), SPECIAL_NAME)
        project.label(get_image_path(1), "=1+1")
        expected = get_names(project)
        for path in ("table.xlsx", "table.csv"):
            project.export(path)
        convert_file("table.xlsx", "csv:Text - txt - csv (StarCalc):44,34,76")
        convert_file("table.csv", "xlsx", "--infilter=CSV:44,34,76")
        assert {row["path"]: row["name"] for row in read_csv("saved/table.csv")} == expected
        for _ in range(2):
            project.undo()
        for path in ("saved/table.csv", "saved/table.xlsx"):
            project.import_labels(path)
            assert get_names(project) == expected
            project.undo()
