"""Types of the client's keyword arguments. Each key is the API parameter of the same name."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal, TypedDict

Matrix = Literal["fm", "ufm", "dfm", "uncertainty", "expected"]
Format = Literal["json", "npy", "csv", "parquet"]
Scope = Literal["read", "write", "admin"]
Names = str | Sequence[str]
TimeValue = float | str | timedelta


class FileOptions(TypedDict, total=False):
    """How to read a table file."""

    columns: Names
    delimiter: str
    sheet: str


class ValueFormatOptions(TypedDict, total=False):
    """How numbers, dates and missing values are written."""

    decimal: Literal[".", ","]
    dates: Literal["dmy", "mdy", "ymd"]
    timezone: str
    missing: str | float | Sequence[str | float]


class ErrorOptions(TypedDict, total=False):
    """Whether a bad row rejects the request."""

    on_error: Literal["refuse", "skip"]


class UploadOptions(ErrorOptions, total=False):
    """How an upload is applied."""

    mode: Literal["merge", "replace"]
    dry_run: bool


class _TimeColumnOptions(FileOptions, ValueFormatOptions, total=False):
    time: str


class _ObjectColumnOptions(_TimeColumnOptions, total=False):
    object: str
    ref: str


class _WideTableOptions(_TimeColumnOptions, total=False):
    id: str
    label: Names
    ignore: Names
    series: Names


class _LongTableOptions(_ObjectColumnOptions, total=False):
    element: str
    field: str
    value: str
    type: str
    unit: str
    channel: str


class _ManifestOptions(_ObjectColumnOptions, total=False):
    file: str
    manifest: str


class TableOptions(_WideTableOptions, UploadOptions, total=False):
    """The parameters of a wide table upload."""


class TuplesOptions(_LongTableOptions, UploadOptions, total=False):
    """The parameters of a long table upload."""


class ImagesOptions(_ManifestOptions, UploadOptions, total=False):
    """The parameters of an image upload."""


class NewObjectOptions(
    _WideTableOptions, _LongTableOptions, _ManifestOptions, ErrorOptions, total=False
):
    """How to read new objects. `table` and `images` name the element of such a body."""

    table: str
    images: str


class Thresholds(TypedDict, total=False):
    """The values of `ufm` and `dfm` at which a pair is uncertain."""

    max_ufm: float
    max_dfm: float


class TruncationOptions(TypedDict, total=False):
    """The time at which both sides of a comparison are truncated."""

    to: TimeValue


class PairOptions(Thresholds, TruncationOptions, total=False):
    """The parameters of a request for pairs."""


class SearchOptions(PairOptions, total=False):
    """The parameters of a neighbor search for a stored object."""

    explain: bool
    where: Names


class QueryOptions(SearchOptions, NewObjectOptions, total=False):
    """The parameters of a neighbor search for new objects."""


class PredictOptions(NewObjectOptions, TruncationOptions, total=False):
    """The parameters of a prediction or an evaluation."""

    threshold: float


class MatrixOptions(Thresholds, total=False):
    """The parameters of a matrix download."""

    raw: bool
    offset: int
    limit: int


class AuditSearch(TypedDict, total=False):
    """The filters of an audit trail search."""

    object: str
    whole: bool
    key: str
    dataset: str
    access: str
    refused: bool
    since: datetime | str
    until: datetime | str


class Declaration(TypedDict, total=False):
    """The schema of an element."""

    fields: Mapping[str, Mapping[str, Any]]
    missing: Sequence[float | str]
    bounds: tuple[float, float]
    unit: str
    units: Mapping[str, str]
    unit_aliases: Mapping[str, str] | Sequence[str]


class FusionSpec(TypedDict, total=False):
    """The spec of a fusion."""

    preset: Literal["robust", "paper"]
    dtw_length: Literal["root", "sum"]
    scale: Literal["percentile", "max"]
    fences: bool
    rank_by: Literal["expected", "fm"]
    thresholds: Literal["raised", "fixed"]
    missing_fill: Literal["object_mean", "cohort_mean"]
    default_weight: Literal["coverage", "equal"]
    transform: Literal["auto", "none"]
    codes: Literal["hierarchy", "exact"]
    negation: bool
    date_fields: Literal["relative", "absolute"]
    weights: Mapping[str, float]
    learn_weights: str
    elements: Mapping[str, Mapping[str, Any]]
    only: Sequence[str]
    min_coverage: float
    objects: Sequence[str]
    time: Mapping[str, Any]
    store: Literal["auto", "all", "fused", "neighbors", "none"]
    base: str
    follow: bool


class SpaceSpec(TypedDict, total=False):
    """The spec of a similarity space."""

    element: str
    p: float
    fences: bool
    fusion: str
    axes: Mapping[str, Sequence[str]]
    boundaries: Mapping[str, Any]
    support: int


class ClusteringSpec(TypedDict, total=False):
    """The spec of a clustering."""

    method: Literal["kmedoids", "hierarchical", "spectral", "hdbscan", "consensus"]
    k: int | Literal["auto"]
    max_k: int
    seed: int
    compare_with: str
    resamples: int
    uncertainty: bool
    linkage: Literal["ward", "average", "complete", "single"]
    neighbors: int
    min_cluster_size: int
    min_samples: int


class ClassifierSpec(TypedDict, total=False):
    """The spec of a classifier."""

    method: Literal["tree", "2dss", "knn", "boosted", "auto"]
    element: str
    objects: Sequence[str]
    folds: int
    group: str
    seed: int
    positive: str
    threshold: float
    sensitivity: float
    costs: Mapping[str, float]
    ignore: Sequence[str]
    retrospective: bool
    clean: bool
    trials: int
    min_cases: int
    confidence: float
    space: str
    boundaries: Mapping[str, Any] | Literal["auto"]
    p: float
    fences: bool
    support: int
    specialists: Literal["better", "always"]
    k: int
    learn_weights: bool
