"""The endpoints that the review page calls. Each passes its request to `Project`."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, Request

from ittd.core.names import validate_class_name
from ittd.core.types import InputError
from ittd.project.answer_writer import ConflictError
from ittd.project.project import Project
from ittd.review import schemas
from ittd.review.downloads import DOWNLOAD_FORMATS, DownloadStore

SIMILAR_IMAGE_COUNT = 192
HISTORY_THUMBNAIL_COUNT = 4

router = APIRouter(prefix="/api")


@dataclass
class ReviewSession:
    """The state of one run of the server.

    Attributes:
        displayed_end: The project's `end` when the page last listed the classes, which is where it shows what is new.
    """

    project: Project
    downloads: DownloadStore
    displayed_end: int | None = None


async def get_session(request: Request) -> ReviewSession:
    return request.app.state.session


async def get_project(request: Request) -> Project:
    return request.app.state.session.project


SessionDependency = Annotated[ReviewSession, Depends(get_session)]
ProjectDependency = Annotated[Project, Depends(get_project)]
EmbeddedId = Annotated[schemas.Id, Body(embed=True)]
EmbeddedCount = Annotated[schemas.Count, Body(embed=True)]


# Reading


@router.post("/get_status", response_model=schemas.StatusResponse)
def get_status(project: ProjectDependency) -> Any:
    fields = {"project": project.folder.resolve().name, "formats": DOWNLOAD_FORMATS}
    return project.status(with_accuracy=False)._asdict() | fields


@router.post("/list_classes", response_model=schemas.ClassesResponse)
def list_classes(session: SessionDependency) -> Any:
    session.displayed_end = session.project.status(with_accuracy=False).end
    return {"version": session.project.version, "classes": session.project.classes()}


@router.post("/count_directories")
def count_directories(project: ProjectDependency) -> list[tuple[str, int]]:
    """Return pairs, because pydantic alters a dictionary key that is not valid Unicode."""
    return list(project.folders().items())


@router.post("/get_examples", response_model=list[list[schemas.RowResponse]])
def get_examples(project: ProjectDependency, names: Annotated[list[str], Body()], count: EmbeddedCount) -> Any:
    return [project.examples(name, count) for name in names]


@router.post("/find_images", response_model=schemas.MatchesResponse)
def find_images(project: ProjectDependency, request: schemas.ImageFilters) -> Any:
    filters: dict[str, Any] = request.model_dump(exclude={"directory", "similar_to"}) | {"folder": request.directory}
    ids = project.ids(**filters)
    if request.similar_to is None:
        return {"ids": ids, "duplicate_count": project.rows(**filters, limit=0).total - len(ids)}
    matching_ids = set(ids)
    similar_ids = [row.id for row in project.find_similar(request.similar_to, SIMILAR_IMAGE_COUNT)]
    return {"ids": [request.similar_to, *filter(matching_ids.__contains__, similar_ids)], "duplicate_count": 0}


@router.post("/get_rows", response_model=schemas.RowsResponse)
def get_rows(project: ProjectDependency, ids: Annotated[schemas.Ids, Body(embed=True)]) -> Any:
    return {"version": project.version, "rows": project.rows_of(ids)}


@router.post("/get_question", response_model=schemas.QuestionResponse | None)
def get_question(project: ProjectDependency, id: Annotated[schemas.Id | None, Body(embed=True)] = None) -> Any:
    """Return the question about the image `id`, or by default the labeler's best question."""
    version = project.version
    questions = project.questions(1) if id is None else [project.get_question(id)]
    return questions[0]._asdict() | {"version": version} if questions else None


@router.post("/draw_spot_check", response_model=schemas.QuestionResponse | None)
def draw_spot_check(project: ProjectDependency) -> Any:
    version, rows = project.version, project.spot_check(1)
    return project.get_question(rows[0].id)._asdict() | {"version": version} if rows else None


@router.post("/estimate_accuracy", response_model=schemas.EstimateResponse)
def estimate_accuracy(project: ProjectDependency) -> Any:
    status = project.status(with_accuracy=False)
    return {"version": status.version, "end": status.end, "accuracy": project.estimate_accuracy()}


@router.post("/count_moves")
def count_moves(project: ProjectDependency, answer: EmbeddedId) -> list[tuple[str, str, int]]:
    """Return the effect of an answer. It takes a second fit, so the page asks after showing the next question."""
    if not 1 <= answer <= project.version:
        raise InputError(f"Answer {answer} does not exist.")
    return project.count_moves(answer)


@router.post("/check_name")
def check_name(project: ProjectDependency, name: Annotated[str, Body(embed=True)]) -> schemas.NameCheckResponse:
    try:
        return schemas.NameCheckResponse(error=None, similar_name=project.similar_name(validate_class_name(name)))
    except InputError as error:
        return schemas.NameCheckResponse(error=str(error), similar_name=None)


@router.post("/list_history", response_model=list[schemas.HistoryEntryResponse])
def list_history(project: ProjectDependency, offset: EmbeddedId, limit: EmbeddedCount) -> Any:
    return [entry._replace(items=entry.items[:HISTORY_THUMBNAIL_COUNT]) for entry in project.history(offset, limit)]


@router.post("/prepare_download", response_model=schemas.DownloadResponse)
def prepare_download(
    session: SessionDependency, format: Annotated[str, Body()], include_private: Annotated[bool, Body()] = False
) -> Any:
    return session.downloads.prepare_download(format, include_private)


@router.post("/mark_reviewed")
def mark_reviewed(project: ProjectDependency, end: EmbeddedId) -> None:
    project.mark_reviewed(end)


# Answers. Each request is one entry of the history, and is saved completely or not at all.


@router.post("/label_images", response_model=schemas.ChangeResponse)
def label_images(project: ProjectDependency, request: schemas.LabelRequest) -> Any:
    version = request.expected_version
    if len(request.labels) == 1:
        (label,) = request.labels
        return project.label(label.ids, label.name, request.is_spot_check, expected_version=version)
    with project.batch(f"Confirmed {sum(len(label.ids) for label in request.labels):,} images"):
        changes = [project.label(label.ids, label.name, expected_version=version) for label in request.labels]
    return changes[-1]


@router.post("/skip_image", response_model=schemas.ChangeResponse)
def skip_image(project: ProjectDependency, request: schemas.SkipRequest) -> Any:
    return project.skip(request.id, request.is_spot_check, expected_version=request.expected_version)


@router.post("/rename_class", response_model=schemas.ChangeResponse)
def rename_class(project: ProjectDependency, request: schemas.RenameRequest) -> Any:
    version, name, new_name = request.expected_version, request.name, request.new_name
    if not request.labelled_ids:
        return project.rename(name, new_name, examples=request.shown_ids, expected_version=version)
    with project.batch():
        project.rename(name, new_name, examples=request.shown_ids, expected_version=version)
        return project.label(request.labelled_ids, new_name, expected_version=version)


@router.post("/split_class", response_model=schemas.ChangeResponse)
def split_class(project: ProjectDependency, request: schemas.SplitRequest) -> Any:
    return project.split(request.name, request.ids, expected_version=request.expected_version)


@router.post("/dismiss_cluster", response_model=schemas.ChangeResponse)
def dismiss_cluster(project: ProjectDependency, request: schemas.ClassRequest) -> Any:
    return project.dismiss(request.name, expected_version=request.expected_version)


@router.post("/restore_class", response_model=schemas.ChangeResponse)
def restore_class(project: ProjectDependency, request: schemas.ClassRequest) -> Any:
    return project.restore(request.name, expected_version=request.expected_version)


@router.post("/set_class_kind", response_model=schemas.ChangeResponse)
def set_class_kind(project: ProjectDependency, request: schemas.ClassKindRequest) -> Any:
    version = request.expected_version
    return project.set_class_kind(request.name, request.class_kind, request.is_private, expected_version=version)


@router.post("/undo_answer", response_model=schemas.ChangeResponse)
def undo_answer(project: ProjectDependency, answer: EmbeddedId) -> Any:
    with project.batch():
        if any(entry.id == answer and entry.is_undone for entry in project.history(project.version - answer, 1)):
            raise ConflictError(f"Answer {answer} has already been undone.")
        return project.undo(answer)
