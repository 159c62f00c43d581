// A fusion: its heatmap, and the say of each element.

import { get } from "../../lib/api.js";
import { descending, own, sum } from "../../lib/collections.js";
import { html } from "../../lib/dom.js";
import { count, listed, measured, percent, plural } from "../../lib/format.js";
import { link } from "../../lib/route.js";
import { session } from "../../lib/session.js";
import { card } from "../../parts/card.js";
import { field, select } from "../../parts/controls.js";
import { badge, bar, stats } from "../../parts/figures.js";
import { abridged, table } from "../../parts/lists.js";
import { newLink, resourceView } from "../../parts/resource-view.js";
import { listResources, pick, resourceTitle, succeeded } from "../../parts/resources.js";
import { empty, notice } from "../../parts/states.js";
import { composeFusion } from "./form.js";
import { heatmapCard } from "./heatmap.js";

export const FUSION = {
  noun: "fusion",
  title: "Fusions",
  intro: "A fusion joins all of the elements into one distance between patients.",
  describe: ({ spec }) => `${spec.preset}, ${weighting(spec)} weights`,
  compose: composeFusion,
  show,
};

export function fusionsView(page) {
  return resourceView(page, FUSION);
}

export async function readyFusions(page) {
  return succeeded(await listResources(page, "fusion"));
}

/** A form's choice of fusion. */
export function fusionField(page, fusions) {
  const options = fusions.map((fusion) => [fusion.id, resourceTitle(fusion, FUSION)]);
  const control = select(options, pick(fusions, page.params.fusion).id);
  return { control, node: field("Fusion", control) };
}

export function needsFusion() {
  const action = html("a.button.primary", { href: link("fusions") }, "Go to fusions");
  return empty(
    "A fusion comes first",
    "This view needs the distances between patients, which a fusion computes.",
    action,
  );
}

function weighting({ learn_weights, weights, default_weight }) {
  if (learn_weights) return "learned";
  if (default_weight === "coverage") return Object.keys(weights).length ? "set" : "coverage";
  return new Set(Object.values(weights)).size > 1 ? "set" : "equal";
}

function show(page, fusion) {
  const { spec, result } = fusion;
  const elements = Object.entries(result.elements).map(([name, element]) => ({
    ...element,
    name,
    weight: own(result.weights, name),
  }));
  const suspects = sum(elements.map((element) => element.suspect_count));
  const source = spec.learn_weights
    ? `weights learned from ${spec.learn_weights}`
    : `${weighting(spec)} weights`;
  return [
    stats(
      ["Patients", count(result.objects)],
      ["Pairs", count((result.objects * (result.objects - 1)) / 2)],
      ["Elements", count(elements.length), source],
      ["Suspect values", count(suspects), "kept out of the fit"],
    ),
    leftOut(result.left_out),
    renderUncutNotice(Object.keys(result.uncut ?? {})),
    heatmapCard(page, fusion),
    weightsCard(fusion, elements),
  ];
}

function renderUncutNotice(names) {
  const message = `Not cut by the time window, as they have no time: ${names.join(", ")}.`;
  return names.length > 0 && notice("info", message);
}

function leftOut({ objects_without_index: undated, untimed, sparse_elements: sparse }) {
  const parts = [
    undated > 0 && `${plural(undated, "patient")} with no index date`,
    ...Object.entries(untimed).map(
      ([name, values]) => `${plural(values, "value")} of ${name} with no time`,
    ),
    sparse.length > 0 && `${listed(sparse)}, which too few patients have`,
  ].filter(Boolean);
  return parts.length > 0 && notice("info", `Left out: ${parts.join("; ")}.`);
}

function weightsCard(fusion, elements) {
  const heaviest = Math.max(...elements.map(({ weight }) => weight));
  const columns = [
    ["Element", ({ name }) => name],
    ["Type", ({ type }) => badge(type)],
    ["Weight", ({ weight }) => bar(weight / heaviest, measured(weight)), "wide"],
    ["Patients with it", ({ coverage }) => percent(coverage), "number"],
    ["Suspects", (element) => count(element.suspect_count), "number"],
  ];
  const ranked = descending(
    descending(elements, (e) => e.coverage),
    (e) => e.weight,
  );
  const change =
    session.mayWrite &&
    html("a.button.small", { href: newLink("fusion", fusion) }, "Set or learn weights");
  return card(
    {
      title: "Weights",
      hint: "How much say each element has in the distance.",
      request: get(fusion.path),
      tools: change,
    },
    abridged(ranked, 10, (rows) => table(columns, rows)),
  );
}
