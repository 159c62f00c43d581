"""Decode a PNG, JPEG, TIFF or DICOM file. The format is detected from the content."""

from io import BytesIO
from itertools import islice

import numpy as np
from PIL import Image, ImageOps, ImageSequence, UnidentifiedImageError

from simfuse.core.elements.image.decoded_image import DecodedImage, Pixels, validate_image_size
from simfuse.core.elements.image.signatures import is_dicom, is_image
from simfuse.errors import Invalid, OverLimit, SimfuseError, UnsupportedMedia
from simfuse.limits import Limits
lazy from simfuse.core.elements.image.dicom import decode_dicom

FORMATS = ("PNG", "JPEG", "TIFF")
_PHOTOMETRIC, _WHITE_IS_ZERO = 262, 0  # a TIFF tag, and one of its values


def decode_image(content: bytes, limits: Limits) -> DecodedImage:
    """Decode the image file `content`.

    Raises `UnsupportedMedia` for another format, `OverLimit` if the image exceeds `limits`, and
    `Invalid` for a damaged file.
    """
    try:
        if is_dicom(content):
            return decode_dicom(content, limits)
        if not is_image(content):
            raise UnsupportedMedia("The file is not a PNG, JPEG, TIFF or DICOM image.")
        with Image.open(BytesIO(content), formats=FORMATS) as image:
            return _read_pages(image, limits)
    except SimfuseError:
        raise
    except Image.DecompressionBombError:
        pillow_max_pixels = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        if limits.max_image_pixels <= pillow_max_pixels:
            raise limits.create_error("max_image_pixels", "The image has too many pixels") from None
        raise OverLimit(
            f"The image has more than the limit of {pillow_max_pixels:,} pixels."
        ) from None
    except UnidentifiedImageError:
        raise Invalid("The image's header is damaged, cut short or of an unknown kind.") from None
    except Exception as error:  # decoders raise arbitrary exceptions for a damaged file
        raise Invalid(f"The image is damaged or cut short: {error}") from None


def _read_pages(image: Image.Image, limits: Limits) -> DecodedImage:
    """Read the pages that match the first in size and mode. A TIFF's others are thumbnails."""
    size, mode = image.size, image.mode
    max_pages = limits.max_image_frames + 1 if image.format == "TIFF" else 1
    pages = islice(ImageSequence.Iterator(image), max_pages)
    page_indices = [
        index for index, page in enumerate(pages) if (page.size, page.mode) == (size, mode)
    ]
    is_color = Image.getmodebase(mode) != "L"
    validate_image_size(
        limits, width=size[0], height=size[1], frames=len(page_indices), is_color=is_color
    )

    is_16_bit = Image.getmodetype(mode) != "L" or mode.startswith("I;16")
    frames, color_frame = [], None
    for index in page_indices:
        image.seek(index)
        page = ImageOps.exif_transpose(image)
        frames.append(
            _read_16_bit_pixels(page, source=image) if is_16_bit else np.asarray(page.convert("L"))
        )
        if index == page_indices[len(page_indices) // 2] and is_color:
            color_frame = np.asarray(page.convert("RGB"))
    return DecodedImage.from_frames(
        np.stack(frames), depth=16 if is_16_bit else 8, color_frame=color_frame
    )


def _read_16_bit_pixels(page: Image.Image, *, source: Image.Image) -> Pixels:
    pixels = np.asarray(page)
    if pixels.dtype.kind == "f" or pixels.min() < -(2**15) or pixels.max() >= 2**16:
        raise Invalid("The image has more than 16 bits per pixel. Save it with 8 or 16.")
    # Pillow inverts a white-is-zero file only at 8 bits per pixel.
    is_inverted = getattr(source, "tag_v2", {}).get(_PHOTOMETRIC) == _WHITE_IS_ZERO
    return ~pixels if is_inverted else pixels
