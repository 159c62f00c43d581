"""Encoders of image files and zip archives."""

import zipfile
from io import BytesIO

import numpy as np
from PIL import Image
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, SecondaryCaptureImageStorage


def encode_image(pixels, format_name="PNG", **options):
    """Encode an array or a Pillow image in the format `format_name`."""
    file = BytesIO()
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(file, format_name, **options)
    return file.getvalue()


def encode_dicom(
    pixels,
    *,
    bits=None,
    photometric_interpretation="MONOCHROME2",
    syntax=ExplicitVRLittleEndian,
    **header,
):
    """Encode `pixels` as a DICOM file, with the additional attributes in `header`."""
    dataset, file = Dataset(), BytesIO()
    dataset.file_meta = FileMetaDataset()
    dataset.SOPClassUID = SecondaryCaptureImageStorage
    dataset.set_pixel_data(pixels, photometric_interpretation, bits or 8 * pixels.itemsize)
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.update(header)
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def build_uniform_png(level, side=8):
    """Return a square PNG of the uniform gray level `level`."""
    return encode_image(np.full((side, side), level, dtype=np.uint8))


def build_zip(files):
    """Return a zip archive of `files`, which maps names to contents."""
    archive = BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as writer:
        for name, content in files.items():
            writer.writestr(name, content)
    return archive.getvalue()
