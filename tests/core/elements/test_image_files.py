import struct
import zlib
from io import BytesIO

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin
from pydicom import dcmread
from pydicom.uid import DeflatedExplicitVRLittleEndian
from scipy.stats import wasserstein_distance

from simfuse.core.elements.image import decoding
from simfuse.errors import Invalid, OverLimit, SimfuseError, UnsupportedMedia
from simfuse.limits import Limits
from tests.support.images import encode_dicom, encode_image
from tests.support.samples import build_untimed_element, compute_raw_distances, fit_measure

GRAY_PIXELS = (256 * np.random.default_rng(0).beta(2, 5, (24, 32))).astype(np.uint8)
PIXELS_16_BIT = GRAY_PIXELS.astype(np.uint16) << 8
RGB_PIXELS = np.random.default_rng(1).integers(0, 256, (24, 32, 3), dtype=np.uint8)
HALVES = [Image.fromarray(half) for half in np.split(GRAY_PIXELS, 2)]
EQUIVALENT_FILES = {
    "PNG": encode_image(GRAY_PIXELS),
    "16-bit PNG": encode_image(GRAY_PIXELS.astype(np.uint16) * 257),
    "RGB PNG": encode_image(Image.fromarray(GRAY_PIXELS).convert("RGB")),
    "PNG with alpha": encode_image(Image.fromarray(GRAY_PIXELS).convert("RGBA")),
    "palette PNG": encode_image(Image.fromarray(GRAY_PIXELS).convert("P")),
    "TIFF": encode_image(GRAY_PIXELS, "TIFF", compression="tiff_lzw"),
    "16-bit TIFF": encode_image(PIXELS_16_BIT, "TIFF"),
    "big-endian TIFF": encode_image(PIXELS_16_BIT.astype(">u2"), "TIFF"),
    "16-bit TIFF with white at zero": encode_image(~PIXELS_16_BIT, "TIFF", tiffinfo={262: 0}),
    "TIFF of two pages": encode_image(HALVES[0], "TIFF", save_all=True, append_images=HALVES[1:]),
    "DICOM": encode_dicom(GRAY_PIXELS),
    "12-bit DICOM": encode_dicom(PIXELS_16_BIT >> 4, bits=12),
    "DICOM with white at zero": encode_dicom(
        4095 - (PIXELS_16_BIT >> 4), bits=12, photometric_interpretation="MONOCHROME1"
    ),
    "DICOM of two frames": encode_dicom(GRAY_PIXELS.reshape(2, 12, 32)),
    "RGB DICOM": encode_dicom(
        np.stack([GRAY_PIXELS] * 3, axis=-1), photometric_interpretation="RGB"
    ),
}


def decode_file(content, **limits):
    return decoding.decode_image(content, Limits(**limits))


def compute_distances_from_first(*files):
    element = build_untimed_element(
        "image", [[decode_file(file).histogram.to_text()] for file in files]
    )
    return compute_raw_distances(fit_measure(element), element)[0, 1:]


def decode_preview(content):
    return np.asarray(Image.open(BytesIO(decode_file(content).preview)))


@pytest.mark.parametrize("file_format", EQUIVALENT_FILES)
def test_distance_does_not_depend_on_file_format(file_format):
    same, darker = compute_distances_from_first(
        EQUIVALENT_FILES[file_format], encode_image(GRAY_PIXELS), encode_image(GRAY_PIXELS // 2)
    )
    assert same == 0
    assert darker * 256 == pytest.approx(
        wasserstein_distance(GRAY_PIXELS.flat, (GRAY_PIXELS // 2).flat)
    )


def test_color_converts_to_same_gray_in_dicom_and_png():
    assert (
        compute_distances_from_first(
            encode_image(RGB_PIXELS), encode_dicom(RGB_PIXELS, photometric_interpretation="RGB")
        )
        == 0
    )


def test_preview_preserves_color():
    assert (decode_preview(encode_image(RGB_PIXELS)) == RGB_PIXELS).all()


def test_ct_slices_are_compared_in_hounsfield_units():
    units = GRAY_PIXELS.astype(np.int16) * 4 - 500
    signed = encode_dicom(units, Modality="CT", RescaleIntercept=0, RescaleSlope=1)
    stored = (units + 1000).astype(np.uint16) // 2
    shifted = encode_dicom(stored, bits=12, Modality="CT", RescaleIntercept=-1000, RescaleSlope=2)
    assert compute_distances_from_first(signed, shifted) == 0


@pytest.fixture
def exif():
    """EXIF tags with a 90-degree rotation and a name."""
    tags = Image.Exif()
    tags.update({0x0112: 6, 0x013B: "Zebediah"})
    return tags


def test_preview_is_downscaled_and_rotated(exif):
    wide = np.zeros((500, 1536), dtype=np.uint8)
    assert decode_preview(encode_image(wide, "JPEG", exif=exif)).shape == (768, 250)


def test_preview_omits_file_metadata(exif):
    png_info = PngImagePlugin.PngInfo()
    png_info.add_text("Patient", "Zebediah")
    for file in (
        encode_image(GRAY_PIXELS, pnginfo=png_info),
        encode_image(GRAY_PIXELS, "JPEG", exif=exif),
        encode_dicom(GRAY_PIXELS, PatientName="Zebediah"),
    ):
        assert b"Zebediah" in file
        assert b"Zebediah" not in decode_file(file).preview


def build_png_with_declared_size(side):
    """Return a small PNG whose header declares `side` by `side` pixels."""
    file = encode_image(GRAY_PIXELS)
    header = b"IHDR" + struct.pack(">II", side, side) + file[24:29]
    return file[:12] + header + struct.pack(">I", zlib.crc32(header)) + file[33:]


@pytest.mark.parametrize(
    ("content", "error", "message"),
    [
        (b"", UnsupportedMedia, "not a PNG"),
        (encode_image(GRAY_PIXELS, "GIF"), UnsupportedMedia, "not a PNG"),
        (encode_image(GRAY_PIXELS)[:300], Invalid, "cut short"),
        (encode_image(GRAY_PIXELS, "JPEG")[:-60], Invalid, "cut short"),
        (encode_image(GRAY_PIXELS, "TIFF")[:-60], Invalid, "cut short"),
        (encode_dicom(GRAY_PIXELS)[:-60], Invalid, "cut short"),
        (encode_image(GRAY_PIXELS.astype(np.float32), "TIFF"), Invalid, "more than 16 bits"),
        (
            build_png_with_declared_size(9000),
            OverLimit,
            "81,000,000 pixels; the limit is 80,000,000",
        ),
        (build_png_with_declared_size(100_000), OverLimit, "limit is 80,000,000"),
        (encode_dicom(GRAY_PIXELS, Rows=60_000, Columns=60_000), OverLimit, "the limit is"),
        (
            encode_dicom(GRAY_PIXELS, syntax=DeflatedExplicitVRLittleEndian),
            UnsupportedMedia,
            "Deflated",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_is_rejected_with_cause(content, error, message):
    with pytest.raises(error, match=message):
        decode_file(content)


@pytest.mark.parametrize("file_format", ["TIFF of two pages", "DICOM of two frames"])
@pytest.mark.parametrize(("limit", "size"), [("max_image_pixels", 768), ("max_image_frames", 2)])
def test_size_limits_are_configurable(file_format, limit, size):
    assert (
        decode_file(EQUIVALENT_FILES[file_format], **{limit: size}).histogram.counts.sum()
        == GRAY_PIXELS.size
    )
    with pytest.raises(OverLimit, match=f"SIMFUSE_{limit.upper()}"):
        decode_file(EQUIVALENT_FILES[file_format], **{limit: size - 1})


@pytest.mark.filterwarnings("ignore")
@given(
    st.sampled_from(sorted(EQUIVALENT_FILES)),
    st.dictionaries(st.integers(4, 500), st.integers(0, 255)),
)
def test_damaged_file_is_decoded_or_rejected(file_format, damage):
    content = bytes(
        damage.get(offset, byte) for offset, byte in enumerate(EQUIVALENT_FILES[file_format])
    )
    try:
        is_acceptable = decode_file(content).histogram.counts.sum() > 0
    except SimfuseError as error:
        is_acceptable = 400 <= error.status < 500
    assert is_acceptable


@pytest.fixture
def dicom_files(shared):
    return {path.stem: path.read_bytes() for path in (shared / "data/dicom").iterdir()}


def test_real_dicom_encodings_give_same_histogram(dicom_files):
    encodings = ["MR_small", "MR_small_RLE", "MR_small_bigendian", "MR_small_jp2klossless"]
    assert compute_distances_from_first(*(dicom_files[name] for name in encodings)).tolist() == [
        0,
        0,
        0,
    ]


def test_real_dicom_counts_all_frames(dicom_files):
    frames = dcmread(BytesIO(dicom_files["SC_rgb_rle_2frame"])).pixel_array
    assert decode_file(dicom_files["SC_rgb_rle_2frame"]).histogram.counts.sum() == frames.size // 3


def test_real_ct_preview_uses_full_contrast(dicom_files):
    assert np.ptp(decode_preview(dicom_files["CT_small"])) == 255


@pytest.mark.parametrize(
    ("name", "message"), [("MR_truncated", "cut short"), ("rtplan", "no pixels")]
)
def test_real_dicom_without_complete_pixels_is_rejected(dicom_files, name, message):
    with pytest.raises(Invalid, match=message):
        decode_file(dicom_files[name])
