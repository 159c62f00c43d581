"""Unoptimized float64 reference implementations of docs/definitions.md.

Objects are in the object view, with structured elements as dicts and series as lists.
"""

import math
from collections import Counter
from functools import cache
from hashlib import sha256
from itertools import combinations

import numpy as np


def compute_dtw_cost(xs, ys, band=None):
    """Return the minimum sum of squared differences over the warping paths within `band`."""
    xs, ys = np.reshape(xs, (len(xs), -1)), np.reshape(ys, (len(ys), -1))
    squared_differences = ((xs[:, None] - ys[None]) ** 2).sum(axis=2).tolist()
    width = math.inf if band is None else max(band, abs(len(xs) - len(ys)))
    table = [[math.inf] * (len(ys) + 1) for _ in range(len(xs) + 1)]
    table[0][0] = 0
    for i in range(len(xs)):
        for j in range(len(ys)):
            if abs(i - j) <= width:
                table[i + 1][j + 1] = squared_differences[i][j] + min(
                    table[i][j], table[i][j + 1], table[i + 1][j]
                )
    return table[-1][-1]


def compute_fences(values, robust):
    """Return the lower and upper outlier fences of `values`."""
    if robust and len(values) >= 20:
        low = np.percentile(values, 5, method="higher")
        high = np.percentile(values, 95, method="lower")
        if high > low:
            return low - 10 * (high - low), high + 10 * (high - low)
    return -math.inf, math.inf


def choose_transform(values, transform):
    """Return the function that `transform` applies to these values."""
    if transform == "auto" and len(values) >= 20:
        low, median, high = np.percentile(values, [5, 50, 95], method="nearest")
        if low >= 0 and high - median > 2 * (median - low):
            unit = np.percentile([value for value in values if value > 0], 5, method="nearest")
            unit = round(float(unit), -math.floor(math.log10(unit)))
            return lambda value: math.asinh(value / unit)
    return lambda value: value


def fit_standardizer(values, robust, transform):
    """Return a function that standardizes a value, and a predicate for outliers."""
    low, high = compute_fences(values, robust)
    apply = choose_transform(values, transform)
    inliers = [apply(value) for value in values if low <= value <= high]
    deviation = np.std(inliers, ddof=1) if len(set(inliers)) > 1 else 1
    origin = inliers[0] if inliers else 0
    return lambda value: (apply(value) - origin) / deviation, lambda value: not low <= value <= high


def fit_series_distance(values_by_id, robust, band, transform):
    """Return the raw distance function of series, and a predicate for suspect series."""
    values = [value for points in values_by_id.values() for _, value in points]
    standardize, is_outside = fit_standardizer(values, robust, transform)

    def distance(a, b):
        xs, ys = ([standardize(value) for _, value in sorted(points)] for points in (a, b))
        cost, length = compute_dtw_cost(xs, ys, band), len(xs) + len(ys)
        return math.sqrt(cost / length) if robust else math.sqrt(cost) / length

    return distance, lambda points: any(is_outside(value) for _, value in points)


def fit_record_distance(values_by_id, robust, transform):
    """Return the raw distance function of records, and a predicate for suspect records."""
    names = {name for record in values_by_id.values() for name in record}
    columns = {
        name: [record[name] for record in values_by_id.values() if name in record] for name in names
    }
    fits = {
        n: fit_standardizer(c, robust, transform)
        for n, c in columns.items()
        if not isinstance(c[0], str)
    }

    def distance(a, b):
        terms = [
            (fits[n][0](a[n]) - fits[n][0](b[n])) ** 2 if n in fits else 2 * (a[n] != b[n])
            for n in a.keys() & b.keys()
        ]
        return math.sqrt(len(names) / len(terms) * sum(terms)) if terms else None

    return distance, lambda record: any(fits[n][1](v) for n, v in record.items() if n in fits)


def fit_code_distance(sets, hierarchy):
    """Return the raw distance of two sets of dotted ICD-10 codes and lower-case words."""

    def get_terms(codes):
        icd_codes = {code for code in codes if hierarchy and code[0].isupper()}
        prefixes = {c.replace(".", "")[:n] for c in icd_codes for n in range(1, len(c) + 1)}
        return set(codes) - icd_codes | prefixes

    def compute_rarity(count):
        return 1 + math.log((1 + len(sets)) / (1 + count))

    @cache
    def compute_weight(term):
        if not (hierarchy and term[0].isupper()):
            return 1
        count = sum(term in get_terms(codes) for codes in sets)
        return compute_rarity(max(count, 1)) / compute_rarity(1) / 4

    def distance(a, b):
        a, b = get_terms(a), get_terms(b)
        return 1 - sum(map(compute_weight, a & b)) / sum(map(compute_weight, a | b))

    return distance


def fit_text_distance(texts, negation):
    """Return the raw distance of two texts of short sentences that may start with "no"."""

    def count_terms(text):
        sentences = [sentence.split() for sentence in text.split(".")]
        return Counter(
            (word, negation and index > 0 and words[0] == "no")
            for words in sentences
            for index, word in enumerate(words)
        )

    document_counts = Counter(term for text in texts for term in count_terms(text))
    rarities = {t: 1 + math.log((1 + len(texts)) / (1 + n)) for t, n in document_counts.items()}

    def distance(a, b):
        x, y = ([c[t] * rarities[t] for t in rarities] for c in (count_terms(a), count_terms(b)))
        return 1 - np.dot(x, y) / math.hypot(*x) / math.hypot(*y)

    return distance


def fit_scaled_distance(values_by_id, robust, band, transform):
    """Return the scaled distance function, its mean over reference pairs, and anchor ids."""
    is_record = isinstance(next(iter(values_by_id.values())), dict)
    compute_raw, is_suspect = (
        fit_record_distance(values_by_id, robust, transform)
        if is_record
        else fit_series_distance(values_by_id, robust, band, transform)
    )
    clean_ids = sorted(
        (id_ for id_ in values_by_id if not is_suspect(values_by_id[id_])),
        key=lambda id_: sha256(id_.encode()).digest(),
    )
    pairs = combinations(clean_ids[:512] if robust else clean_ids, 2)
    distances = [
        d for a, b in pairs if (d := compute_raw(values_by_id[a], values_by_id[b])) is not None
    ]
    scale = ((robust and np.percentile(distances, 99)) or max(distances)) if distances else 0

    def apply_scale(distance):
        if distance is None or scale == 0:
            return None if distance is None else float(distance > 0)
        ratio = distance / scale
        return (0.9 * ratio if ratio <= 1 else 1 - 0.1 / ratio) if robust else ratio

    cohort_mean = np.mean([apply_scale(d) for d in distances]) if distances else 1
    return lambda a, b: apply_scale(compute_raw(a, b)), cohort_mean, clean_ids[:64]


def compute_fused_matrices(objects, preset, weights=None, band=None, **options):
    """Return every matrix by name, in sorted id order. `options` are fields of the spec."""
    ids, robust = sorted(objects), preset == "robust"
    by_object = options.get("missing_fill", robust and "object_mean") == "object_mean"
    by_coverage = options.get("default_weight", robust and "coverage") == "coverage"
    names = sorted({name for elements in objects.values() for name in elements})
    values = {n: {id_: objects[id_][n] for id_ in ids if n in objects[id_]} for n in names}
    coverages = {n: len(values[n]) / len(ids) if by_coverage else 1 for n in names}
    weights = {n: w for n in names if (w := (weights or {}).get(n, coverages[n])) > 0}
    transform = options.get("transform", "auto" if robust else "none")
    measures = {
        name: fit_scaled_distance(values[name], robust, band, transform) for name in weights
    }

    @cache
    def compute_object_mean(name, id_):
        distance, cohort_mean, anchors = measures[name]
        distances = [distance(values[name][id_], values[name][anchor]) for anchor in anchors]
        return np.mean([d for d in distances if d is not None] or cohort_mean)

    def compute_fill(name, a, b):
        means = [compute_object_mean(name, id_) for id_ in (a, b) if id_ in values[name]]
        return max(means) if by_object and means else measures[name][1]

    def compute_presence(name, a, b):
        if not (by_object and isinstance(values[name][a], dict)):
            return 1
        fields = set().union(*values[name].values())
        return len(values[name][a].keys() & values[name][b].keys()) / len(fields)

    def compute_pair(a, b):
        shared = weights.keys() & objects[a].keys() & objects[b].keys()
        distances = {name: measures[name][0](objects[a][name], objects[b][name]) for name in shared}
        distances = {name: d for name, d in distances.items() if d is not None}
        presences = {n: compute_presence(n, a, b) if n in distances else 0 for n in weights}
        ufm = 1 - np.average(list(presences.values()), weights=[coverages[n] for n in weights])
        if a == b:
            return 0, ufm, 0, ufm / 2, 0
        filled = [
            s * distances.get(n, 0) + (1 - s) * compute_fill(n, a, b) for n, s in presences.items()
        ]
        expected = np.average(filled, weights=list(weights.values()))
        if not distances:
            return math.nan, 1, math.nan, 1, expected
        fm = np.average(list(distances.values()), weights=[weights[name] for name in distances])
        dfm = np.std(list(distances.values()))
        return fm, ufm, dfm, (ufm + dfm) / 2, expected

    table = np.array([[compute_pair(a, b) for b in ids] for a in ids]).transpose(2, 0, 1)
    return dict(zip(("fm", "ufm", "dfm", "uncertainty", "expected"), table, strict=True))
