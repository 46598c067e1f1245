"""The server and its command, without a browser."""

import io
import os
import re
import shutil
import signal
import socket
import time
import zipfile
from pathlib import Path
from urllib.parse import urlsplit

import httpx2
import pytest
from helpers import run_failing_command, start_command, wait_for_exit_codes
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from ittd import Project
from ittd.review.downloads import DOWNLOAD_FORMATS
from ittd.review.schemas import RowResponse
from ittd.review.server import MAX_BODY_BYTES

JSON_HEADERS = {"Content-Type": "application/json"}


def create_client(address):
    return httpx2.Client(base_url=address, trust_env=False, timeout=120)


def create_label_request(ids, name, version=0):
    return {"labels": [{"ids": ids, "name": name}], "expected_version": version}


def call_api(client, operation, /, **body):
    response = client.post(f"api/{operation}", json=body)
    assert response.status_code == 200, response.text
    return response.json()


@pytest.fixture
def client(server):
    with create_client(server.address) as opened:
        yield opened


def test_nothing_is_served_without_the_token_or_to_other_hosts_and_origins(server, client, project):
    body, token = create_label_request([1], "lynx"), urlsplit(server.address).path.strip("/")
    assert server.listener.getsockname()[0] == "127.0.0.1"
    for prefix in ("", "wrong/", f"{token[:-1]}/", f"{token}x/", "%C3%A9/"):
        base_url = f"http://127.0.0.1:{server.port}/{prefix}"
        for path in ("", "app.js", "images/1/small"):
            assert client.get(base_url + path).status_code == 403
        assert client.post(f"{base_url}api/label_images", json=body).status_code == 403
    for headers in (
        {"Host": "other.test"},
        {"Host": "localhost.other.test"},
        {"Host": "["},
        {"Origin": "http://other.test"},
        {"Origin": f"http://127.0.0.1:{server.port + 1}"},
        {"Origin": "null"},
    ):
        assert client.post("api/label_images", json=body, headers=headers).status_code == 403
    assert project.history() == []
    forwarded_headers = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    assert client.post("api/label_images", json=body, headers=forwarded_headers).status_code == 200
    assert "default-src 'self'" in client.get("").headers["Content-Security-Policy"]


def test_images_are_served_by_id_alone(client, project):
    url = f"images/{project.row('day 1/00_0.png').id}/full"
    crop, frame = (Image.open(io.BytesIO(client.get(url + query).content)) for query in ("", "?whole=true"))
    assert crop.width == round(frame.width / 2)
    for path in ("images/day%201/00_0.png/small", "images/99999/small", f"images/{10**30}/small", "%2e%2e/server.py"):
        assert client.get(path).status_code in (400, 404)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, ""),
        ({"path": "clip.mp4", "frame": 2.5, "box": (0, 0, 1, 1)}, "at 2.5 s, one box"),
        ({"path": "stack.tif", "frame": 3}, "page 3"),
    ],
)
def test_a_row_names_its_part_of_the_file(project, fields, expected):
    assert RowResponse.model_validate(project.row("day 2/30_1.png")._replace(**fields)).part == expected


def test_invalid_requests_are_refused_and_change_nothing(client, project):
    cluster_request = {"name": project.row("day 2/39_6.png").name, "shown_ids": [], "expected_version": 0}
    two_labels = [{"ids": [1], "name": "lynx"}, {"ids": [2], "name": "?"}]
    for operation, body in (
        ("label_images", create_label_request([1], " ")),
        ("label_images", create_label_request([1], "new 8")),
        ("label_images", create_label_request(["day 1/00_0.png"], "lynx")),
        ("label_images", create_label_request([10**6], "lynx")),
        ("label_images", create_label_request([], "lynx")),
        ("label_images", {"labels": two_labels, "expected_version": 0}),
        ("label_images", {"labels": two_labels[:1]}),
        ("label_images", [1]),
        ("rename_class", cluster_request | {"new_name": "?", "labelled_ids": [1]}),
        ("rename_class", cluster_request | {"new_name": "lynx", "labelled_ids": [10**6]}),
        ("rename_class", cluster_request | {"name": "no such class", "new_name": "lynx"}),
        ("find_images", {"day": "yesterday"}),
        ("undo_answer", {"answer": 1}),
        ("prepare_download", {"format": "../labels.csv"}),
    ):
        assert client.post(f"api/{operation}", json=body).status_code == 400, (operation, body)
    for content in (b"{", rb'{"labels": [{"ids": [1], "name": "\udce9"}], "expected_version": 0}'):
        assert client.post("api/label_images", content=content, headers=JSON_HEADERS).status_code == 400
    assert project.history() == []


def test_a_body_above_the_limit_is_refused(client):
    body = b'{"ids": [1]}'.ljust(MAX_BODY_BYTES)
    for content, expected in ((body, 200), (body + b" ", 413), (iter([body, b" "]), 413)):
        assert client.post("api/get_rows", content=content, headers=JSON_HEADERS).status_code == expected


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(name=st.text(max_size=20))
def test_any_name_is_stored_or_refused(client, project, name):
    version = project.version
    response = client.post("api/label_images", json=create_label_request([1], name, version))
    assert (response.status_code, project.version - version) in ((200, 1), (400, 0))


@pytest.mark.parametrize("format", DOWNLOAD_FORMATS)
def test_each_export_is_one_download_that_is_then_deleted(server, client, project, format):
    project.rename("class 0", "lynx")
    download = call_api(client, "prepare_download", format=format)
    (path,) = server.session.downloads.pending_paths.values()
    assert str(path.parent.parent) not in download["note"]
    content = client.get(f"downloads/{download['id']}").content
    if zipfile.is_zipfile(io.BytesIO(content)):
        archive = zipfile.ZipFile(io.BytesIO(content))
        content = b"".join(name.encode() + archive.read(name) for name in archive.namelist())
        assert format != "folders" or Image.open(archive.open("classes/lynx/50%.jpg")).format == "JPEG"
    assert b"lynx" in content
    assert client.get(f"downloads/{download['id']}").status_code == 404


@pytest.mark.parametrize(
    ("stop_signal", "operation", "is_news_cleared"),
    [
        (signal.SIGINT, "list_classes", True),
        (signal.SIGTERM, "get_status", False),
        (signal.SIGKILL, "list_classes", False),
    ],
)
def test_an_answer_survives_any_exit_and_only_displayed_news_is_cleared(
    template, stop_signal, operation, is_news_cleared
):
    shutil.copytree(template[0] / "state", "state")
    process, output_path = start_command("review", "state", "--no_browser"), Path("stdout.txt")
    try:
        while not (match := output_path.exists() and re.search(r"http://\S+", output_path.read_text())):
            assert process.is_alive()
            time.sleep(0.05)
        with create_client(match[0]) as client:
            call_api(client, operation)
            call_api(client, "label_images", **create_label_request([1], "lynx"))
    finally:
        os.kill(process.pid, stop_signal)
    assert wait_for_exit_codes([process]) == [-stop_signal if stop_signal == signal.SIGKILL else 0]
    with Project("state") as project:
        assert project.row(1).name == "lynx"
        assert (project.status().added == 0) == is_news_cleared


def test_the_command_names_a_missing_project_and_a_port_in_use(template):
    assert "holds no project" in run_failing_command("review", "nowhere")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert "--port" in run_failing_command("review", template[0] / "state", f"--port={listener.getsockname()[1]}")
