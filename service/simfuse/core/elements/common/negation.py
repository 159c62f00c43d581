"""Find the words of English text that lie in the scope of a negation, in the manner of NegEx.

A trigger opens a scope forwards ("no fever") or backwards ("fever was ruled out"). The scope ends
at a terminator, at another trigger, or after `MAX_SCOPE_WORDS` words.
"""

from collections import defaultdict
from enum import IntEnum
from functools import cache
from itertools import chain, product

import numpy as np
import polars as pl
from numpy.typing import NDArray

from simfuse.core.utils.array_types import Indices, Mask

MAX_SCOPE_WORDS = 6  # counted again after each separator, so that a list is negated to its end
MARKS = ".,:()"  # the punctuation tokens; `.` stands for every end of a sentence

TokenIds = NDArray[np.int16]
Roles = NDArray[np.int8]


class Role(IntEnum):
    """The function of a token in opening, continuing or ending a negation scope."""

    WORD = 0
    PRE_TRIGGER = 1
    POST_TRIGGER = 2
    PREFIX = 3  # negates the next word alone
    TERMINATOR = 4
    VERB = 5  # a terminator, except next to the trigger: "did not show", "fever: absent"
    COPULA = 6  # a `VERB` forwards, and transparent backwards: "cultures have all been negative"
    SEPARATOR = 7
    COMMA = 8  # a `SEPARATOR` forwards, and a `TERMINATOR` backwards


def _combine_phrases(*alternatives: str) -> list[str]:
    """Return every phrase made of one `|`-separated alternative from each argument, in order."""
    return [" ".join(parts) for parts in product(*(text.split("|") for text in alternatives))]


_NEGATIVE_ANSWERS = "no|none|nil|denied|denies|never"
# A comma after one of these ends a scope: "no medical history, fever for 3 days".
_SUMMARY_NOUNS = "history|hx|pmh|pmhx|comorbidity|comorbidities|complaints"
# These end a backward scope only: "pneumonia with cultures negative", but "no pain with exertion".
_BACKWARD_TERMINATORS = "with|w|having|given|after|following"
# These contain a trigger and negate nothing.
_PSEUDO_NEGATIONS = [
    *_combine_phrases(
        "no|without|no significant|without significant|no interval|no significant interval",
        "change|changes|increase|decrease|improvement|relief",
    ),
    *_combine_phrases("not|not be|not been|cannot be|can t be", "excluded|ruled out"),
    *_combine_phrases("not|cannot|can t", "exclude|rule out"),
    *_combine_phrases("be|being", "excluded|ruled out"),
    *_combine_phrases("not", "only|just|necessarily|certain|sure|clear|improve|improved|improving"),
    *_combine_phrases("gram|triple|double|false|rh|coagulase", "negative"),
    *_combine_phrases("negative", "pressure|predictive|balance|fluid balance"),
    *_combine_phrases("without", "difficulty|delay|doubt"),
    *_combine_phrases("no doubt|whether or not|with or without|with and without|if not"),
    *_combine_phrases("not otherwise|not elsewhere"),
]
# Tokens are lower case and split at apostrophes and slashes: "doesn t", "w o".
_PHRASES = {
    Role.PRE_TRIGGER: [
        *_combine_phrases("no|not|without|w o|never|neither|nor|nil|cannot|none of"),
        *_combine_phrases("deny|denies|denied|denying|absence of|free of|lack of|no longer"),
        *_combine_phrases("don|doesn|didn|isn|wasn|aren|weren|hasn|haven|hadn", "t"),
        *_combine_phrases("has|have|had", "not", "noted|reported|observed|seen"),
        *_combine_phrases("did|does|do", "not", "present"),
        *_combine_phrases("negative|neg|unremarkable|ruled out", "for"),
        *_combine_phrases("a|with|had|two|three", "negative"),
        *_combine_phrases("rules out|excludes|with absent"),
    ],
    Role.POST_TRIGGER: [
        *_combine_phrases("negative|neg|absent|ruled out|excluded|undetectable"),
        *_combine_phrases("not", "seen|found|detected|identified|present|observed|noted|evident"),
        *_combine_phrases("not", "demonstrated|visible|visualized|visualised|appreciated|reported"),
        *_combine_phrases("was|were|is|are", "denied"),
        *_combine_phrases(":", _NEGATIVE_ANSWERS, ".|,"),
    ],
    Role.PREFIX: ["non"],
    Role.TERMINATOR: [
        *_PSEUDO_NEGATIONS,
        *_combine_phrases(".|but|however|although|though|yet|except|apart from|aside from"),
        *_combine_phrases("other than|besides|despite|whereas|while|because|since|until|due to"),
        *_combine_phrases("secondary to|which|who|when|then|so|therefore|still|only|positive"),
        *_combine_phrases("and|,", "the|he|she|they|it|there|his|her|patient|with"),
        *_combine_phrases("and a|and an|)|: yes"),
    ],
    Role.VERB: [
        *_combine_phrases(":|(|shows|showed|reveals|revealed|demonstrates|demonstrated|reports"),
        *_combine_phrases("presents|presented|presenting|complains|complained|complaining"),
        *_combine_phrases("admitted|developed|endorses"),
    ],
    Role.COPULA: _combine_phrases("is|are|was|were|has|have|had|been"),
    Role.SEPARATOR: ["or", "and"],
    Role.COMMA: [","],
}
_ROLE_BY_PHRASE = {
    tuple(phrase.split()): role for role, phrases in _PHRASES.items() for phrase in phrases
}
_TOKENS = {*chain(*_ROLE_BY_PHRASE), *_SUMMARY_NOUNS.split("|"), *_BACKWARD_TERMINATORS.split("|")}
_TOKEN_IDS = {token: index for index, token in enumerate(sorted(_TOKENS), 1)}
_RADIX = len(_TOKEN_IDS) + 1


def encode_tokens(tokens: pl.Series) -> TokenIds:
    """Return each token's id in the phrase lists, or 0 if it occurs in none."""
    return tokens.replace_strict(_TOKEN_IDS, default=0, return_dtype=pl.Int16).to_numpy()


def find_negated_tokens(token_ids: TokenIds) -> Mask:
    """Return which of the tokens, given in reading order by `encode_tokens`, are negated words."""
    roles = _assign_roles(token_ids)
    roles[_find_clause_commas(token_ids, roles)] = Role.TERMINATOR
    answer_colons = _find_answer_colons(token_ids, roles)
    roles[answer_colons] = roles[answer_colons + 1] = Role.POST_TRIGGER
    is_negated = _find_scopes(roles, Role.PRE_TRIGGER)
    backward_roles = roles[::-1].copy()
    backward_roles[_match_tokens(token_ids, _BACKWARD_TERMINATORS)[::-1]] = Role.TERMINATOR
    backward_roles[backward_roles == Role.COMMA] = Role.TERMINATOR
    backward_roles[backward_roles == Role.COPULA] = Role.WORD
    is_negated |= _find_scopes(backward_roles, Role.POST_TRIGGER)[::-1]
    is_negated[1:] |= roles[:-1] == Role.PREFIX
    is_negated &= roles == Role.WORD
    return is_negated


@cache
def _get_phrase_tables() -> list[tuple[int, Indices, Roles]]:
    """Return, longest first, each phrase length with its phrases' sorted keys and their roles."""
    roles_by_length: dict[int, dict[int, Role]] = defaultdict(dict)
    for phrase, role in _ROLE_BY_PHRASE.items():
        key = sum(_TOKEN_IDS[token] * _RADIX**offset for offset, token in enumerate(phrase))
        roles_by_length[len(phrase)][key] = role
    return [
        (length, np.array(sorted(roles)), np.array([roles[key] for key in sorted(roles)], np.int8))
        for length, roles in sorted(roles_by_length.items(), reverse=True)
    ]


def _assign_roles(token_ids: TokenIds) -> Roles:
    """Give every token of a listed phrase that phrase's role. A longer phrase takes precedence."""
    roles = np.zeros(len(token_ids), np.int8)
    candidates = np.flatnonzero(token_ids)
    for length, phrase_keys, phrase_roles in _get_phrase_tables():
        starts = candidates[candidates + length <= len(token_ids)]
        for offset in range(length):
            starts = starts[(token_ids[starts + offset] > 0) & (roles[starts + offset] == 0)]
        spans = starts[:, None] + np.arange(length)
        keys = token_ids[spans] @ _RADIX ** np.arange(length)
        indices = np.searchsorted(phrase_keys, keys).clip(max=len(phrase_keys) - 1)
        is_match = phrase_keys[indices] == keys
        roles[spans[is_match]] = phrase_roles[indices[is_match], None]
    return roles


def _match_tokens(token_ids: TokenIds, alternatives: str) -> Mask:
    """Return which tokens are among the `|`-separated `alternatives`."""
    return np.isin(token_ids, [_TOKEN_IDS[token] for token in alternatives.split("|")])


def _find_clause_commas(token_ids: TokenIds, roles: Roles) -> Indices:
    """Return the indices of the commas after a summary noun, unless "or" continues a list."""
    commas = np.flatnonzero(roles[1:-1] == Role.COMMA) + 1
    follows_noun = _match_tokens(token_ids[commas - 1], _SUMMARY_NOUNS)
    return commas[follows_noun & ~_match_tokens(token_ids[commas + 1], "or")]


def _find_answer_colons(token_ids: TokenIds, roles: Roles) -> Indices:
    """Return the indices of the colons whose negative answer is followed by a form's next label.

    In "fever: no cough: yes", the one word before the second colon can only be a label. Several
    words are ambiguous ("lungs: no wheezes heart: regular"), and count as a label only if the
    sentence has an unambiguous answer.
    """
    marks = np.flatnonzero(_match_tokens(token_ids, "|".join(MARKS)))
    marks, next_marks = marks[:-1], marks[1:]
    is_period = _match_tokens(token_ids[marks], ".")
    is_colon = _match_tokens(token_ids[marks], ":")
    sentence_ids = np.cumsum(is_period)[is_colon]
    colons, next_marks = marks[is_colon], next_marks[is_colon]
    is_negative = _match_tokens(token_ids[colons + 1], _NEGATIVE_ANSWERS)
    label_lengths = next_marks - colons - 2
    precedes_label = (
        is_negative
        & _match_tokens(token_ids[next_marks], ":")
        & (label_lengths >= 1)
        & (label_lengths <= MAX_SCOPE_WORDS)
    )
    is_unambiguous = (
        (precedes_label & (label_lengths == 1))
        | (is_negative & (roles[colons] == Role.POST_TRIGGER))
        | _match_tokens(token_ids[colons + 1], "yes")
    )
    return colons[precedes_label & np.isin(sentence_ids, sentence_ids[is_unambiguous])]


def _find_scopes(roles: Roles, trigger: Role) -> Mask:
    """Return which tokens follow a token of the role `trigger` with no end of scope in between."""
    positions = np.arange(len(roles), dtype=np.int32)
    is_trigger = roles == trigger
    is_separator = (roles == Role.SEPARATOR) | (roles == Role.COMMA)
    is_end = (roles != Role.WORD) & (roles != Role.PREFIX) & ~is_separator
    is_verb = (roles == Role.VERB) | (roles == Role.COPULA)
    is_end[1:] &= ~(is_verb[1:] & is_trigger[:-1])
    last_restart = np.maximum.accumulate(positions * (is_trigger | is_separator))
    is_end |= positions - last_restart > MAX_SCOPE_WORDS
    in_scope: Mask = is_trigger[np.maximum.accumulate(positions * is_end)]
    return in_scope
