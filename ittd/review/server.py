"""The review page's web application and its server."""

import json
import logging
import mimetypes
import secrets
import shutil
import socket
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import uvicorn
from fastapi import APIRouter, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, PlainTextResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.background import BackgroundTask
from starlette.routing import Mount, Router

from ittd.core.types import InputError
from ittd.project.answer_writer import ConflictError
from ittd.project.project import Project
from ittd.review import api, schemas
from ittd.review.access_control import AccessControlMiddleware
from ittd.review.downloads import DownloadStore

HOST = "127.0.0.1"
MAX_BODY_BYTES = 2**20
IMAGE_SIZES = {"small": 256, "large": 1280, "full": 16384}  # the longest side in pixels; no image is scaled up

file_router = APIRouter(include_in_schema=False)


@file_router.get("/images/{id}/{size}")
def get_image(
    project: api.ProjectDependency, id: schemas.Id, size: Literal["small", "large", "full"], whole: bool = False
) -> Response:
    if (image := project.picture(id, IMAGE_SIZES[size], whole)) is None:
        raise HTTPException(404)
    return Response(image, media_type="image/jpeg", headers={"Cache-Control": "private, max-age=3600"})


@file_router.get("/downloads/{id}")
def get_download(session: api.SessionDependency, id: str) -> Response:
    if (path := session.downloads.pending_paths.pop(id, None)) is None:
        raise HTTPException(404, "This download has already been fetched. Export again.")
    return FileResponse(path, filename=path.name, background=BackgroundTask(shutil.rmtree, path.parent))


class AsciiJsonResponse(JSONResponse):
    """Escapes non-ASCII characters, because a file name that is not valid Unicode has no UTF-8 encoding."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()


def create_error_response(request: Request, error: Exception) -> Response:
    """Convert an expected exception to the plain text that the page displays."""
    if isinstance(error, RequestValidationError):
        problems = (f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors())
        status, message = 400, f"The request is invalid. {'; '.join(problems)}"
    elif isinstance(error, InputError):
        status, message = 409 if isinstance(error, ConflictError) else 400, str(error)
    else:
        logging.getLogger("ittd").error("The request %s failed: %s", request.url.path.rpartition("/")[2], error)
        status, message = 503, f"The project cannot be read or written: {error}."
    return PlainTextResponse(message.encode(errors="backslashreplace"), status)


def create_app() -> FastAPI:
    """Create the application. The caller sets `state.session`."""
    app = FastAPI(
        title="ittd review",
        openapi_url=None,
        max_body_size=MAX_BODY_BYTES,
        default_response_class=AsciiJsonResponse,
        telemetry={"auto_configure": False},  # exported traces would hold the token, which is part of each path
    )
    for error_type in (RequestValidationError, InputError, OSError, sqlite3.Error):
        app.add_exception_handler(error_type, create_error_response)
    app.include_router(api.router)
    app.include_router(file_router)
    mimetypes.add_type("text/javascript", ".js")  # the Windows registry may hold another type
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app


class ReviewServer(uvicorn.Server):
    """Serves the page at `address` from the call of `serve_page` until a signal arrives or `should_exit` is set."""

    def __init__(self, session: api.ReviewSession, listener: socket.socket) -> None:
        self.session, self.listener, token = session, listener, secrets.token_urlsafe(24)
        self.port = listener.getsockname()[1]
        self.address = f"http://{HOST}:{self.port}/{token}/"
        app = create_app()
        app.state.session = session
        root = AccessControlMiddleware(Router([Mount(f"/{token}", app)]), token)
        super().__init__(
            uvicorn.Config(root, log_config=None, access_log=False, lifespan="off", ws="none", proxy_headers=False)
        )

    def serve_page(self) -> None:
        self.run([self.listener])


@contextmanager
def open_server(project_directory: Path, port: int = 0) -> Iterator[ReviewServer]:
    """Open the project and listen on `port`, where 0 is any free port."""
    try:
        listener = socket.create_server((HOST, port))
    except (OSError, OverflowError) as error:
        raise InputError(f"Port {port} cannot be used: {error}. Choose another with --port.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # avoids 40 ms between a reply's head and body
    with listener, Project(project_directory, background=True) as project, tempfile.TemporaryDirectory() as temporary:
        session = api.ReviewSession(project, DownloadStore(project_directory, Path(temporary)))
        yield ReviewServer(session, listener)
        if session.displayed_end is not None:
            project.mark_reviewed(session.displayed_end)
