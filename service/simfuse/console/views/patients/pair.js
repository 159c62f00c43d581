// Two patients: how far apart, how certain that is, and which elements make it so.

import { colour } from "../../charts/colours.js";
import { get, send } from "../../lib/api.js";
import { own, sum } from "../../lib/collections.js";
import { html } from "../../lib/dom.js";
import { fixed, listed, percent } from "../../lib/format.js";
import { link } from "../../lib/route.js";
import { card } from "../../parts/card.js";
import { badge, bar, ranking, stats } from "../../parts/figures.js";
import { recordsCard } from "./records.js";
import { seriesCard } from "./series.js";

const MOST_SHOWN = 5;

/** What two patients drawn at random would score. */
export function typicalDistance({ result }) {
  const weighed = Object.entries(result.elements).map(([name, { mean }]) => [
    result.weights[name],
    mean,
  ]);
  return (
    sum(weighed.map(([weight, mean]) => weight * mean)) / sum(weighed.map(([weight]) => weight))
  );
}

export async function comparison(study, a, b) {
  const { fusion, limits } = study;
  const request = get(`${fusion.path}/distance`, { a, b, ...limits });
  const [pair, ...records] = await Promise.all([send(request), study.record(a), study.record(b)]);
  const sides = [a, b].map((id, n) => ({ id, record: records[n], colour: colour(n) }));
  const elements = Object.entries(fusion.result.elements).map(([name, { type, mean }]) => ({
    name,
    type,
    mean,
    distance: own(pair.elements, name),
  }));
  const certainty = pair.uncertain
    ? badge("uncertain", "warning")
    : badge("certain enough", "good");
  const tools = [
    certainty,
    html("a.button.small.clipped", { href: link("patients", { id: b }) }, `Open ${b}`),
  ];
  return [
    card({ title: `${a} and ${b}`, request, tools }, verdict(pair, study), reasons(elements)),
    seriesCard(fusion, sides, elements),
    recordsCard(study, sides),
  ];
}

function verdict(pair, { fusion, limits }) {
  const limit = (name) => Number(limits[name] ?? fusion.result[name]);
  return stats(
    ["Distance", fixed(pair.fm), "over the shared elements"],
    [
      "Expected distance",
      fixed(pair.expected),
      `a typical pair has ${fixed(typicalDistance(fusion))}`,
    ],
    ["Elements missing", percent(pair.ufm), `uncertain from ${percent(limit("max_ufm"))}`],
    ["Disagreement", fixed(pair.dfm), `uncertain from ${fixed(limit("max_dfm"))}`],
  );
}

/** Each element's distance is set against its mean over the cohort's pairs. */
function reasons(elements) {
  const gap = ({ distance, mean }) => distance - mean;
  const shared = elements
    .filter(({ distance }) => distance !== null)
    .sort((a, b) => gap(a) - gap(b));
  const lacking = elements.filter(({ distance }) => distance === null).map(({ name }) => name);
  return [
    html(
      "div.halves",
      elementList(
        "More alike than usual in",
        shared.filter((element) => gap(element) <= 0),
      ),
      elementList(
        "Less alike than usual in",
        shared.filter((element) => gap(element) > 0).reverse(),
      ),
    ),
    html(
      "p.hint",
      "A bar is the pair's distance in one element; the tick is the cohort's mean. ",
      lacking.length > 0 && `Not compared, as one or both lack it: ${listed(lacking)}.`,
    ),
  ];
}

function elementList(title, elements) {
  const row = ({ name, distance, mean }) => [name, bar(distance, fixed(distance), { mark: mean })];
  const rows = (some) => ranking(some.map(row));
  const rest = elements.slice(MOST_SHOWN);
  return html(
    "section",
    html("h3", title),
    elements.length ? rows(elements.slice(0, MOST_SHOWN)) : html("p.hint", "No element."),
    rest.length > 0 && html("details", html("summary", `${rest.length} more`), rows(rest)),
  );
}
