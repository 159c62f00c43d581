"""The data retained from an image file: its intensity histogram and a preview."""

from dataclasses import dataclass
from hashlib import sha256
from io import BytesIO
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from simfuse.core.elements.image.histogram import IntensityHistogram
from simfuse.limits import Limits
from simfuse.memory_budget import reserve_memory

Pixels = NDArray[np.integer[Any]]

MAX_PREVIEW_SIZE = 768
BYTES_PER_GRAY_PIXEL, BYTES_PER_COLOR_PIXEL = 7, 20  # decoded, rotated, converted and stacked


@dataclass(frozen=True)
class DecodedImage:
    """The histogram and the preview of one image file."""

    histogram: IntensityHistogram
    preview: bytes  # a PNG made from the pixels alone, so it has no metadata of the file
    digest: str  # of the preview's pixels, since the bytes of a PNG vary with the compressor

    @classmethod
    def from_frames(cls, frames: Pixels, *, depth: int, color_frame: Pixels | None = None) -> Self:
        """Count all gray `frames[frame, y, x]`, which have `depth` bits per pixel.

        The preview is the middle frame, or `color_frame[y, x, channel]` if that is given.
        """
        preview_pixels = frames[len(frames) // 2] if color_frame is None else color_frame
        if depth != 8 or preview_pixels.dtype != np.uint8:
            preview_pixels = _stretch_contrast(preview_pixels)
        preview, file = Image.fromarray(preview_pixels), BytesIO()
        preview.thumbnail((MAX_PREVIEW_SIZE, MAX_PREVIEW_SIZE))
        preview.save(file, "PNG", compress_level=1)
        digest = sha256(f"{preview.size}".encode() + preview.tobytes()).hexdigest()
        return cls(IntensityHistogram.from_pixels(frames, depth=depth), file.getvalue(), digest)


def validate_image_size(
    limits: Limits, *, width: int, height: int, frames: int, is_color: bool
) -> None:
    """Check the size in a file's header against `limits`, and reserve memory for decoding."""
    limits.check_limit("max_image_frames", frames, "The image has {} frames or more")
    limits.check_limit("max_image_pixels", width * height * frames, "The image has {} pixels")
    pixel_bytes = BYTES_PER_COLOR_PIXEL if is_color else BYTES_PER_GRAY_PIXEL
    reserve_memory(width * height * frames * pixel_bytes, "decoding an image")


def convert_to_gray(rgb: Pixels) -> Pixels:
    """Convert `rgb[..., channel]` to gray with the ITU-R BT.601 weights, rounded as in Pillow."""
    gray = np.full(rgb.shape[:-1], 2**15, dtype=np.uint32)
    for channel, weight in enumerate((19595, 38470, 7471)):
        gray += rgb[..., channel].astype(np.uint32) * weight
    return (gray >> 16).astype(rgb.dtype)


def _stretch_contrast(pixels: Pixels) -> Pixels:
    """Scale the range from the 0.1th to the 99.9th percentile to 8 bits."""
    stride = 1 + max(pixels.shape) // (2 * MAX_PREVIEW_SIZE)
    pixels = pixels[::stride, ::stride]
    low, high = np.percentile(pixels, [0.1, 99.9])
    stretched: Pixels = ((pixels - low) * (255 / max(high - low, 1))).clip(0, 255).astype(np.uint8)
    return stretched
