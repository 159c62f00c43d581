"""Decode the pixels of a DICOM file. The header is used for decoding, and is not retained."""

from io import BytesIO

import numpy as np
from pydicom import Dataset, dcmread
from pydicom.filereader import read_dataset, read_preamble
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut

from simfuse.core.elements.image.decoded_image import (
    DecodedImage,
    Pixels,
    convert_to_gray,
    validate_image_size,
)
from simfuse.errors import Invalid, UnsupportedMedia
from simfuse.limits import Limits

AIR_HOUNSFIELD_UNITS = -1024  # black in a CT slice, whose scale then needs 12 bits
CT_DEPTH = 12


def decode_dicom(content: bytes, limits: Limits) -> DecodedImage:
    """Decode the DICOM file `content`. CT slices are rescaled to Hounsfield units."""
    _validate_transfer_syntax(content)
    file = dcmread(BytesIO(content))
    if "FloatPixelData" in file or "DoubleFloatPixelData" in file or file.get("BitsStored", 0) > 16:
        raise Invalid("The image has more than 16 bits per pixel. Save it with 8 or 16.")
    if not file.get("PixelData"):
        raise Invalid("The DICOM file has no pixels: it is a report or a plan, or is cut short.")
    width, height, frame_count = file.Columns, file.Rows, int(file.get("NumberOfFrames") or 1)
    is_color = not file.PhotometricInterpretation.startswith("MONOCHROME")
    validate_image_size(limits, width=width, height=height, frames=frame_count, is_color=is_color)

    frames, depth = file.pixel_array.reshape(frame_count, height, width, -1), file.BitsStored
    if file.PhotometricInterpretation == "PALETTE COLOR":
        frames = apply_color_lut(frames[..., 0], file)[..., :3]
        depth = 8 * frames.itemsize
    if frames.shape[-1] == 3:
        return DecodedImage.from_frames(
            convert_to_gray(frames), depth=depth, color_frame=frames[frame_count // 2]
        )
    frames = frames[..., 0]
    if file.get("Modality") == "CT" and depth > 8 and (rescale := _get_rescale_parameters(file)):
        frames, depth = _to_ct_levels(frames, *rescale), CT_DEPTH
    if file.PhotometricInterpretation == "MONOCHROME1":  # its lowest value is white
        frames = ~frames if frames.dtype.kind == "i" else 2**depth - 1 - frames
    return DecodedImage.from_frames(frames, depth=depth)


def _validate_transfer_syntax(content: bytes) -> None:
    """Check the syntax before `dcmread`, which inflates a deflated file without a size limit."""
    stream = BytesIO(content)
    read_preamble(stream, force=False)
    meta = read_dataset(stream, False, True, stop_when=lambda tag, *_: tag.group != 2)
    syntax = meta.TransferSyntaxUID
    try:
        is_readable = not syntax.is_deflated and get_decoder(syntax).is_available
    except NotImplementedError, ValueError:
        is_readable = False
    if not is_readable:
        raise UnsupportedMedia(
            f"The DICOM file is encoded as {syntax.name!r}, which this server cannot read. "
            "Send it uncompressed, or as RLE, baseline JPEG or JPEG 2000."
        )


def _get_rescale_parameters(file: Dataset) -> tuple[float, float] | None:
    """Return the slope and intercept. An enhanced CT file has them in its functional groups."""
    groups = [
        *file.get("SharedFunctionalGroupsSequence", []),
        *file.get("PerFrameFunctionalGroupsSequence", []),
    ]
    nested = (
        item for group in groups for item in group.get("PixelValueTransformationSequence", [])
    )
    for source in (file, *nested):
        if source.get("RescaleIntercept") is not None:
            return float(source.get("RescaleSlope") or 1), float(source.RescaleIntercept)
    return None


def _to_ct_levels(frames: Pixels, slope: float, intercept: float) -> Pixels:
    levels = frames * np.float32(slope) + np.float32(intercept - AIR_HOUNSFIELD_UNITS)
    return levels.round(out=levels).clip(0, 2**CT_DEPTH - 1, out=levels).astype(np.uint16)
