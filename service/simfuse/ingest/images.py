"""Read one image file, or a zip of images with a manifest."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from io import BytesIO
from posixpath import basename, dirname, join, normpath
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

import polars as pl
from pydantic import Field

from simfuse.core.elements import get_codec
from simfuse.core.elements.image.codec import parse_image_rows, to_stored_image
from simfuse.core.elements.image.signatures import is_image
from simfuse.core.parsing.canonical_values import MISSING_TOKENS
from simfuse.core.parsing.context import ParseContext
from simfuse.core.utils.base_model import Model
from simfuse.errors import Invalid, UnsupportedMedia
from simfuse.ingest.batch import Batch
from simfuse.ingest.body import ZIP_ERRORS, Body
from simfuse.ingest.long_format import LongLayout, define_column_mapping, read_long_table
from simfuse.ingest.tables.chunk import FileOptions
from simfuse.memory_budget import reserve_memory

IMAGE_TYPES = ("image/png", "image/jpeg", "image/tiff", "application/dicom")
ZIP_TYPES = ("application/zip", "application/x-zip-compressed")
IMAGE_BATCH_SIZE = 100  # bounds the previews in memory
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".ndjson", ".parquet")


class ManifestLayout(Model):
    """The columns of a manifest. An unset one defaults to the column with its own name."""

    object: str | None = define_column_mapping("The object's id")
    file: str | None = define_column_mapping("The image's path in the zip")
    time: str | None = define_column_mapping("The image's time")
    ref: str | None = define_column_mapping("The source's own id of the image")
    manifest: str | None = Field(None, description="Its path, if the zip has several tables")


def is_image_body(body: Body) -> bool:
    """Return whether the media type or the signature of `body` indicates an image."""
    has_image_type = body.media_type in IMAGE_TYPES or body.media_type.startswith("image/")
    return has_image_type or is_image(body.read_head(256))


def read_query_images(
    body: Body,
    options: FileOptions,
    layout: ManifestLayout,
    element: str | None,
    context: ParseContext,
) -> Iterator[Batch]:
    """Read query objects from a zip, or from one image, which becomes the object `new-1`."""
    names = [
        name for name, schema in context.schemas.items() if get_codec(schema.type).has_previews
    ]
    if not element and len(names) != 1:
        raise Invalid(f"Name the image element in images=; there are {len(names)}.")
    element = element or names[0]
    if not is_image_body(body):
        yield from read_image_zip(body, options, layout, element, context)
        return
    cells = {"object": "new-1", "element": element, "value": to_stored_image(body.read(), context)}
    yield Batch(pl.DataFrame({"row": 1, "type": "image", **cells}), source_count=1)


def read_image_zip(
    body: Body, options: FileOptions, layout: ManifestLayout, element: str, context: ParseContext
) -> Iterator[Batch]:
    """Yield the images that the zip's manifest lists, as rows of `element`."""
    archive = ImageArchive(body)
    manifest = archive.find_manifest(layout.manifest)
    table = replace(body, file=BytesIO(archive.read(manifest)), media_type="")
    columns = LongLayout(
        object=layout.object,
        element="=",
        value=layout.file or "file",
        time=layout.time,
        ref=layout.ref,
    )
    parts = [
        batch.rows
        for batch in read_long_table(table, options, columns, context, value_parameter="file")
    ]
    if not parts:
        return
    manifest_rows = pl.concat(parts, how="diagonal").select(
        pl.col("^(row|object|value|time|ref)$"), element=pl.lit(element), type=pl.lit("image")
    )

    def load_image(path: str) -> str:
        if path in MISSING_TOKENS:
            return ""
        try:
            return to_stored_image(
                archive.read(archive.find_file(path, dirname(manifest))), context
            )
        except (Invalid, UnsupportedMedia) as error:
            raise type(error)(f"{path[:120]!r}: {error.detail}") from None

    manifest_rows = manifest_rows.with_columns(pl.col("value").fill_null(""))
    yield Batch(manifest_rows.clear(), source_count=len(manifest_rows))
    for rows in _reject_duplicate_times(manifest_rows, context).iter_slices(IMAGE_BATCH_SIZE):
        rows = parse_image_rows(rows, load_image, context)
        yield Batch(rows.with_columns(value="text").drop("text"), source_count=0)


def _reject_duplicate_times(manifest_rows: pl.DataFrame, context: ParseContext) -> pl.DataFrame:
    """Reject a second image of one object at one time, which would replace the first."""
    has_file = ~pl.col("value").is_in(MISSING_TOKENS)
    key = [has_file, *(name for name in ("object", "time") if name in manifest_rows.columns)]
    is_duplicate = has_file & (pl.col("value") != pl.col("value").first().over(key))
    reason = (
        "it has another image at this time; set time= to a column, or make each image an object"
    )
    return context.report.reject_rows(
        manifest_rows, manifest_rows.select(is_duplicate).to_series(), reason
    )


class ImageArchive:
    """A zip file that is read in memory. No member name is used as a file system path."""

    def __init__(self, body: Body) -> None:
        try:
            self._zip = ZipFile(body.file, metadata_encoding="utf-8")
        except UnicodeDecodeError as error:
            name = error.object.decode(errors="replace")[-120:]
            raise Invalid(
                f"The name {name!r} in the zip is not UTF-8. "
                "Rename it in ASCII, or zip it with `python -m zipfile -c`."
            ) from None
        except ZIP_ERRORS:
            raise Invalid("The body is not a complete zip file.") from None
        self._body = body
        self._expanded_bytes = 0
        self._files: dict[str, ZipInfo] = {}
        self._paths_by_basename: dict[str, list[str]] = defaultdict(list)
        for info in self._zip.infolist():
            path = _normalize_path(info.filename)
            if not (info.filename.endswith("/") or basename(path).startswith(".")):
                self._files[path] = info
                self._paths_by_basename[basename(path)].append(path)

    def find_manifest(self, requested_path: str | None) -> str:
        """Return the member at `requested_path`, or else the only manifest or table in the zip."""
        if requested_path is not None:
            return self.find_file(requested_path, "")
        tables = [path for path in self._files if path.lower().endswith(_TABLE_SUFFIXES)]
        tables = [path for path in tables if basename(path).startswith("manifest.")] or tables
        if len(tables) != 1:
            raise Invalid(
                f"The zip contains {len(tables)} tables. It needs a manifest.csv with the columns "
                "object and file, or the path of another table in manifest=."
            )
        return tables[0]

    def find_file(self, reference: str, directory: str) -> str:
        """Return the member that `reference` names: from `directory`, the root, or by basename."""
        path = _normalize_path(reference)
        matches = [
            candidate
            for candidate in (normpath(join(directory, path)), path)
            if candidate in self._files
        ][:1]
        matches = matches or self._paths_by_basename.get(path, [])
        if len(matches) != 1:
            raise Invalid(
                f"The zip contains {len(matches) or 'no'} files named {reference[:120]!r}."
            )
        return matches[0]

    def read(self, path: str) -> bytes:
        """Return the content of the member `path`, after checking the size limits."""
        info = self._files[path]
        self._expanded_bytes += info.file_size
        self._body.check_expanded_size(self._expanded_bytes)
        reserve_memory(2 * info.file_size, "a file in the zip")
        if info.compress_type not in (ZIP_STORED, ZIP_DEFLATED) or info.flag_bits & 1:
            raise Invalid("The zip is encrypted, or uses a compression method other than Deflate.")
        try:
            with self._zip.open(info) as file:
                return file.read(info.file_size)
        except ZIP_ERRORS:
            raise Invalid("The zip file is damaged.") from None


def _normalize_path(path: str) -> str:
    return normpath(unicodedata.normalize("NFC", path).replace("\\", "/"))
