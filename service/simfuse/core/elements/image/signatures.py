"""Recognize image files by their leading bytes, without importing a decoder."""

# PNG, JPEG, and TIFF and BigTIFF in both byte orders.
_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def is_image(head: bytes) -> bool:
    """Return whether `head`, a file's first 132 bytes or more, is PNG, JPEG, TIFF or DICOM."""
    return head.startswith(_SIGNATURES) or is_dicom(head)


def is_dicom(head: bytes) -> bool:
    """Return whether `head` has the DICOM marker after the 128-byte preamble."""
    return head[128:132] == b"DICM"
