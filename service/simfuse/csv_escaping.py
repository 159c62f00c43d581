"""Escape user input for CSV files."""

import re

_FORMULA = re.compile(r"\s*[=+\-@]")


def escape_csv_cell(text: str) -> bytes:
    """Return `text` as a UTF-8 CSV cell.

    Text that a spreadsheet would evaluate as a formula is prefixed with an apostrophe.
    """
    text = f"'{text}" if _FORMULA.match(text) else text
    needs_quotes = any(character in text for character in ',;\t"\r\n')
    return ('"' + text.replace('"', '""') + '"' if needs_quotes else text).encode()
