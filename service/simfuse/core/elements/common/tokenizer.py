"""Split text in any script into words."""

import polars as pl

from simfuse.core.elements.common.negation import MARKS, encode_tokens, find_negated_tokens

NEGATED_PREFIX = "not:"  # no word contains a colon

# Scripts that put no space between words, or join endings to them as Korean does.
_SCRIPTS = ("Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar")
_UNSPACED = r"[\w&&[" + "".join(rf"\p{{sc={script}}}" for script in _SCRIPTS) + "ー]]"
_INVISIBLE = r"\p{Default_Ignorable_Code_Point}"  # such as a soft hyphen inside a word


def tokenize_texts(
    tuples: pl.DataFrame, *, min_length: int, negation: bool = False
) -> pl.DataFrame:
    """Return the columns `owner` and `word`, with a row per occurrence in `tuples["text"]`.

    Scripts without spaces give character bigrams. With `negation`, a word in the scope of an
    English negation starts with `NEGATED_PREFIX`.
    """
    text = pl.col("text")
    # Space-separated pieces repeat, so the expensive patterns run once per distinct piece.
    # The added period keeps a scope from running into the next note.
    pieces = tuples.select("owner", piece=(text + " .").str.split(" ")).explode("piece")
    normalized = pl.col("piece").str.replace_all(_INVISIBLE, "").str.normalize("NFKC")
    texts = pieces["piece"].unique().to_frame()
    texts = texts.with_columns(text=_normalize_punctuation(normalized).str.to_lowercase())
    runs = _extract_matches(texts, f"{_UNSPACED}+")
    letter = rf"[\w--{_UNSPACED}]" if len(runs) else r"\w"
    is_word = (text.str.len_chars() >= min_length) & ~text.is_in(list(MARKS))
    tokens = _extract_matches(texts, f"{letter}+|[{MARKS}]").with_columns(is_word=is_word)
    if len(runs):
        pairs = [
            _extract_matches(runs, "^.$|.."),
            _extract_matches(runs.with_columns(text.str.slice(1)), ".."),
        ]
        tokens = pl.concat([tokens, pl.concat(pairs).with_columns(is_word=True)])
    occurrences = pieces.join(
        tokens.select("piece", "is_word").with_row_index(), on="piece", maintain_order="left_right"
    )
    terms, indices = tokens["text"], occurrences["index"].to_numpy()
    if negation:
        indices = indices + len(terms) * find_negated_tokens(encode_tokens(terms)[indices])
        terms = pl.concat([terms, NEGATED_PREFIX + terms], rechunk=True)
    return occurrences.select("owner", word=terms.gather(indices)).filter(occurrences["is_word"])


def _normalize_punctuation(text: pl.Expr) -> pl.Expr:
    """Write each end of a sentence as a period, and remove the punctuation inside numbers.

    A line break ends a sentence unless a lower-case letter follows, as in wrapped text.
    """
    return (
        text.str.replace_all(r"(\d)[.,:](\d)", "$1 $2")
        .str.replace_all(r"\n(\n|[^\p{Ll}]|$)", "\n;$1")
        .str.replace_all("[;!?。•]", "\n.")
    )


def _extract_matches(texts: pl.DataFrame, pattern: str) -> pl.DataFrame:
    return texts.with_columns(pl.col("text").str.extract_all(pattern)).explode("text").drop_nulls()
