"""The stored value of an image: the digest of its preview, and its intensity histogram."""

import re
from base64 import b64decode, b64encode
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, override

import polars as pl

from simfuse.core.elements.common.timed_codec import TimedCodec
from simfuse.core.elements.image.histogram import IntensityHistogram
from simfuse.core.parsing.context import ParseContext
from simfuse.errors import Invalid, TooLarge, UnsupportedMedia
from simfuse.limits import Limits
lazy from simfuse.core.elements.image.decoding import decode_image

# A stored value is the prefix, the preview's digest, a colon and the histogram.
STORED_IMAGE_PREFIX = "greys:"
DIGEST_LENGTH = 16
MAX_DECODER_THREADS = 4  # each may decode an image of the maximum size
_STORED_VALUE = re.compile(rf"{STORED_IMAGE_PREFIX}[0-9a-f]{{{DIGEST_LENGTH}}}:[^:]+")
_DATA_URL = re.compile(r"data:[^,]*;base64,")


class ImageCodec(TimedCodec):
    """A cell is a file in base64, or a stored value as the object view has it."""

    replacement_key = ("time",)
    has_previews = True
    memory_bytes_per_tuple = 8192  # the cumulative histogram, however short the stored value
    shape_message = "an image is a file in base64, or [[time, file], ...]"

    @override
    def to_cell(self, value: Any) -> str | None:
        if isinstance(value, bytes):
            return b64encode(value).decode()
        if value is None or isinstance(value, str):
            return value
        raise Invalid(self.shape_message)

    @override
    def parse_rows(self, rows: pl.DataFrame, context: ParseContext) -> pl.DataFrame:
        return parse_image_rows(rows, lambda cell: _parse_cell(cell, context), context)


def parse_image_rows(
    rows: pl.DataFrame, parse_cell: Callable[[str], str], context: ParseContext
) -> pl.DataFrame:
    """Add `parse_cell(value)` as the column `text`, in threads. Reject rows with a bad image."""
    errors: dict[str, str] = {}

    def try_parse_cell(cell: str) -> str | None:
        try:
            return parse_cell(cell)
        except (Invalid, UnsupportedMedia) as error:
            errors[cell] = error.detail.removesuffix(".")
            return None

    with ThreadPoolExecutor(min(MAX_DECODER_THREADS, pl.thread_pool_size())) as decoders:
        texts = list(decoders.map(try_parse_cell, rows["value"]))
    rows = rows.with_columns(text=pl.Series(texts, dtype=pl.String))
    return context.report.reject_rows(
        rows, rows["text"].is_null(), lambda row: errors[row["value"]]
    )


def to_stored_image(content: bytes, context: ParseContext) -> str:
    """Decode the image file `content` to its stored value, and buffer its preview in `context`."""
    limits = context.limits or Limits()
    image = decode_image(content, limits)
    pixel_count = int(image.histogram.counts.sum())
    # Keep calls out of this statement: another thread could add between its read and its write.
    context.images.pixel_count += pixel_count
    message = "The request's images have {} pixels or more"
    limits.check_limit("max_request_pixels", context.images.pixel_count, message, TooLarge)
    digest = image.digest[:DIGEST_LENGTH]
    if not context.is_query:  # the previews of query objects are never served
        context.images.previews[digest] = image.preview
    return f"{STORED_IMAGE_PREFIX}{digest}:{image.histogram.to_text()}"


def get_preview_digest(value: str) -> str:
    """Return the preview digest of a stored value."""
    return value[len(STORED_IMAGE_PREFIX) : len(STORED_IMAGE_PREFIX) + DIGEST_LENGTH]


def decode_histogram(value: str) -> IntensityHistogram:
    """Return the histogram of a stored value. Raise `ValueError` if it is malformed."""
    return IntensityHistogram.from_text(value.rpartition(":")[2])


def _parse_cell(cell: str, context: ParseContext) -> str:
    try:
        if _STORED_VALUE.fullmatch(cell):
            decode_histogram(cell)
            return cell
        content = b64decode("".join(_DATA_URL.sub("", cell, count=1).split()), validate=True)
    except ValueError:
        raise Invalid(
            f"{cell[:40]!r} is not an image in base64. To send files by name, zip them with a "
            "manifest and POST that to the dataset's /images/{element}."
        ) from None
    return to_stored_image(content, context)
