"""The scope of negations in English text."""

import polars as pl
import pytest

from simfuse.core.elements.common.tokenizer import NEGATED_PREFIX, tokenize_texts


def get_terms(*notes, min_length=1, negation=True):
    tuples = pl.DataFrame({"owner": 0, "text": notes})
    return tokenize_texts(tuples, min_length=min_length, negation=negation)["word"].to_list()


def get_negated_words(*notes, **options):
    terms = get_terms(*notes, **options)
    return " ".join(
        term.removeprefix(NEGATED_PREFIX) for term in terms if term.startswith(NEGATED_PREFIX)
    )


CASES = [
    ("No evidence of metastatic disease", "evidence of metastatic disease"),
    ("Denies fever, chills, night sweats, weight loss, or chest pain.",
     "fever chills night sweats weight loss chest pain"),
    ("Denies: fever", "fever"),
    ("She doesn't have asthma", "asthma"),
    ("CT did not show an embolus", "show an embolus"),
    ("He did not present dyspnea", "dyspnea"),
    ("Swab negative for influenza, positive for RSV", "influenza"),
    ("Non-productive cough", "productive"),
    ("Pneumonia was ruled out. Asthma", "pneumonia"),
    ("Febrile, blood cultures have been negative", "blood cultures"),
    ("She had fever and the swab was negative", "swab"),
    ("Effusion is not seen today", "effusion"),
    ("Fever: no, cough: yes", "fever"),
    ("Smoker: no\nDiabetes: yes", "smoker"),
    ("Fever: no Cough: yes", "fever"),
    ("Cough: yes Fever: no", "fever"),
    ("Fever: no Cough: no Rash: yes", "fever cough"),
    ("Fever: no Chest pain: yes", "fever"),
    ("Fever: none Chest pain: no Night sweats: no", "fever chest pain night sweats"),
    ("Smoker: no Age: 45", "smoker"),
    ("Lungs: no wheezes", "wheezes"),
    ("Smoker: yes. Lungs: no wheezes or rales Heart: regular", "wheezes rales heart"),
    ("ROS: denies: fever", "fever"),
    ("No significant medical history, fever and cough for 3 days", "significant medical history"),
    ("No comorbidities, fever since Monday", "comorbidities"),
    ("No fever, cough or dyspnea", "fever cough dyspnea"),
    ("No history of asthma, diabetes or gout", "history of asthma diabetes gout"),
    ("Denies alcohol, smoking history, or drugs", "alcohol smoking history drugs"),
    ("Pneumonia with cultures negative", "cultures"),
    ("Pneumonia w/ cultures negative", "cultures"),
    ("No pain with exertion", "pain with exertion"),
    ("No fever but a cough", "fever"),
    ("No fever. Cough", "fever"),
    ("No fever; cough", "fever"),
    ("No fever\n- cough", "fever"),
    ("No fever\n\ncough", "fever"),
    ("No pleural\neffusion", "pleural effusion"),
    ("No fever over 38.5 today", "fever over 38 5 today"),
    ("A man with no history presented with cough", "history"),
    ("no w1 w2 w3 w4 w5 w6 w7, w8", "w1 w2 w3 w4 w5 w6"),
    ("No change in the mass", ""),
    ("Pneumonia cannot be excluded", ""),
    ("Pneumonia is not ruled out", ""),
    ("Not only fever", ""),
    ("Sepsis with gram-negative rods", ""),
    ("Nodule, notable", ""),
]  # fmt: skip


@pytest.mark.parametrize(("note", "expected"), CASES)
def test_negation_scope(note, expected):
    assert get_negated_words(note) == expected


def test_scope_ends_with_its_note():
    assert get_negated_words("no fever", "cough", "absent") == "fever"


def test_trigger_shorter_than_min_length_negates():
    assert get_terms("no fever", min_length=3) == [f"{NEGATED_PREFIX}fever"]


def test_negation_neither_adds_nor_removes_words():
    notes = [note for note, _ in CASES] + ["no 发热。咳嗽"]
    words = [term.removeprefix(NEGATED_PREFIX) for term in get_terms(*notes)]
    assert words == get_terms(*notes, negation=False)
