"""The request and response bodies of the review page's API. The page's JavaScript types are generated from them."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, computed_field

from ittd.data.listing import is_clip
from ittd.project.answers import ClassKind
from ittd.project.table import Order

MAX_LIST_LENGTH = 1000
Id = Annotated[int, Field(ge=0, lt=2**31)]
Ids = Annotated[list[Id], Field(max_length=MAX_LIST_LENGTH)]
Count = Annotated[int, Field(ge=1, le=MAX_LIST_LENGTH)]


class RequestBody(BaseModel):
    """No request holds a path that the server reads or writes."""

    model_config = ConfigDict(extra="forbid")


class AnswerRequest(RequestBody):
    """`expected_version` is the project's version at which the page read what the person saw."""

    expected_version: Id


class ImageLabel(RequestBody):
    ids: Ids
    name: str


class LabelRequest(AnswerRequest):
    labels: Annotated[list[ImageLabel], Field(min_length=1, max_length=MAX_LIST_LENGTH)]
    is_spot_check: bool = False


class SkipRequest(AnswerRequest):
    id: Id
    is_spot_check: bool = False


class ClassRequest(AnswerRequest):
    name: str


class RenameRequest(ClassRequest):
    """`shown_ids` are the images of the class that the person saw. `labelled_ids` also get `new_name` as a label."""

    new_name: str
    shown_ids: Ids
    labelled_ids: Ids = []


class SplitRequest(ClassRequest):
    ids: Ids | None = None


class ClassKindRequest(ClassRequest):
    class_kind: ClassKind
    is_private: bool


class ImageFilters(RequestBody):
    """The filters of `Project.rows`. With `similar_to`, the matches are ordered by their similarity to that image."""

    order: Order = "arrival"
    name: str | None = None
    day: str | None = None
    directory: str | None = None
    search: str | None = None
    source: Literal["person", "model"] | None = None
    scores: tuple[float, float] | None = None
    burst: Id | None = None
    is_new: bool | None = None
    similar_to: Id | None = None


class ResponseBody(BaseModel):
    """Is built from the attributes of the named tuples that `Project` returns."""

    model_config = ConfigDict(from_attributes=True)


class VersionedResponse(ResponseBody):
    """`version` is read before the other fields, so they reflect at least the answers up to it."""

    version: int


class RowResponse(ResponseBody):
    id: int
    path: str
    name: str
    source: str
    score: float | None
    closest: str
    taken: str
    day: str
    burst: int | None
    box: list[float] | None
    frame: float | None
    error: str

    @computed_field  # type: ignore[prop-decorator]
    @property
    def part(self) -> str:
        """Which part of its file the row is, or an empty string for the whole file."""
        position = (
            "" if self.frame is None else f"at {self.frame:g} s" if is_clip(self.path) else f"page {self.frame:g}"
        )
        return ", ".join(filter(None, (position, "one box" if self.box else "")))


class RowsResponse(VersionedResponse):
    rows: list[RowResponse]


class MatchesResponse(ResponseBody):
    ids: list[int]
    duplicate_count: int


class ClassSummaryResponse(ResponseBody):
    name: str
    kind: str
    size: int
    is_new: bool
    is_private: bool


class ClassResponse(ClassSummaryResponse):
    class_kind: ClassKind
    answered: int
    added: int
    by_day: dict[str, int]
    nearest: list[str]


class ClassesResponse(VersionedResponse):
    classes: list[ClassResponse]


class StatusResponse(VersionedResponse):
    project: str
    formats: list[str]
    rows: int
    answered: int
    unread: int
    pending: int
    added: int
    end: int
    reviewed: float | None
    offline: dict[str, int]
    by_day: dict[str, int]
    classes: list[ClassSummaryResponse]


class QuestionResponse(VersionedResponse):
    row: RowResponse
    reason: str
    gain: float
    likely: list[tuple[str, float]]
    alike: list[RowResponse]
    burst: list[RowResponse]


class IntervalResponse(ResponseBody):
    estimate: float
    low: float
    high: float


class AccuracyResponse(IntervalResponse):
    checks: int
    unnamed: float
    class_counts: dict[str, IntervalResponse]


class EstimateResponse(VersionedResponse):
    end: int
    accuracy: AccuracyResponse | None


class NameCheckResponse(ResponseBody):
    error: str | None
    similar_name: str | None


class ChangeResponse(ResponseBody):
    answer: int
    text: str


class HistoryEntryResponse(ResponseBody):
    id: int
    time: float
    text: str
    items: list[int]
    via: str
    is_undone: bool


class DownloadResponse(ResponseBody):
    id: str
    name: str
    note: str
