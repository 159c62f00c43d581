// A clustering: the map of the cohort, and each cluster's profile.

import { colour, DISTINCT_COLOURS, GREY } from "../../charts/colours.js";
import { nameGroups, scatter } from "../../charts/scatter.js";
import { get, path, send } from "../../lib/api.js";
import { namesOfType } from "../../lib/collections.js";
import { html } from "../../lib/dom.js";
import { count, fixed, percent, plural } from "../../lib/format.js";
import { link } from "../../lib/route.js";
import { card } from "../../parts/card.js";
import { field, numberInput, numberOf, select } from "../../parts/controls.js";
import { legend, stats } from "../../parts/figures.js";
import { resourceView } from "../../parts/resource-view.js";
import { load } from "../../parts/states.js";
import { fusionField, needsFusion, readyFusions } from "../fusions/view.js";
import { profileCards } from "./profiles.js";

const MAP_SIZE = 2000;
const METHODS = {
  kmedoids: "k-medoids",
  spectral: "Spectral",
  hierarchical: "Hierarchical",
  hdbscan: "HDBSCAN",
  consensus: "Consensus",
};

const CLUSTERING = {
  noun: "clustering",
  title: "Clusters",
  intro: "Groups of alike patients, found from a fusion's distances.",
  describe: ({ spec, result }) => `${METHODS[spec.method]}, k = ${result?.k ?? spec.k}`,
  compose,
  show,
};

export function clusteringsView(page) {
  return resourceView(page, CLUSTERING);
}

async function compose(page, earlier) {
  const fusions = await readyFusions(page);
  if (!fusions.length) return needsFusion();
  const labels = namesOfType(page.dataset, "label");
  const fusion = fusionField(page, fusions);
  const method = select(Object.entries(METHODS), earlier?.method);
  const k = numberInput({ min: 1, max: 256, placeholder: "automatic" });
  const label = select([["", "No label"], ...labels], earlier?.compare_with ?? labels[0]);
  return {
    fields: [
      fusion.node,
      field("Method", method),
      field("Number of clusters", k),
      field("Compare with", label, "The label takes no part in the clustering."),
    ],
    spec: () => ({
      fusion: fusion.control.value,
      method: method.value,
      k: numberOf(k),
      compare_with: label.value || undefined,
    }),
  };
}

function show(page, clustering) {
  const { spec, result } = clustering;
  const unplaced = result.unplaced > 0 && `${count(result.unplaced)} in no cluster`;
  return [
    stats(
      ["Clusters", count(result.k), spec.k === "auto" && "chosen automatically"],
      ["Patients", count(result.objects), unplaced],
      ["Separation", fixed(result.silhouette, 2), "silhouette, from −1 to 1"],
      ["Stability", fixed(result.stability, 2), "under resampling, up to 1"],
      result.agreement && [
        `Agreement with ${spec.compare_with}`,
        fixed(result.agreement.nmi, 2),
        "NMI, from 0 to 1",
      ],
    ),
    mapCard(page, clustering),
    profileCards(page, clustering),
  ];
}

function mapCard(page, { id, spec }) {
  const labels = namesOfType(page.dataset, "label").map((name) => [name, `Colour by ${name}`]);
  const by = select([["", "Colour by cluster"], ...labels], "", {
    "aria-label": "Colour by",
    onchange: draw,
  });
  const request = () =>
    get(path`${page.path}/fusions/${spec.fusion}/map`, {
      size: MAP_SIZE,
      clustering: id,
      label: by.value || null,
    });
  const area = html("div.stack");

  function draw() {
    load(area, async () => cohortMap(await send(request()), spec.fusion));
  }

  draw();
  const hint =
    "Each dot is a patient, and alike patients lie near each other. Click one to open it.";
  return card({ title: "Map", hint, request, tools: labels.length > 0 && by }, area);
}

function cohortMap({ ids, objects, x, y, explained, clusters, labels }, fusion) {
  const groups =
    labels ?? clusters.map((cluster) => (cluster < 0 ? "In no cluster" : `Cluster ${cluster}`));
  const colours = labels
    ? labelColours(labels)
    : new Map(clusters.map((cluster, n) => [groups[n], colour(cluster)]));
  const point = (n) => ({
    colour: colours.get(groups[n]) ?? GREY,
    title: `${ids[n]}: ${groups[n] ?? "no label"}`,
    href: link("patients", { fusion, id: ids[n] }),
  });
  const chart = scatter({ x, y, point, description: `Map of ${plural(ids.length, "patient")}` });
  if (!labels) nameGroups(chart, (n) => (clusters[n] < 0 ? null : String(clusters[n])));
  const keys = [...colours]
    .sort(([a], [b]) => a.localeCompare(b, "en", { numeric: true }))
    .map(([name, tint]) => [tint, name]);
  if (groups.some((group) => !colours.has(group))) keys.push([GREY, "Other or none"]);
  const sample =
    ids.length < objects ? `Showing ${count(ids.length)} of ${count(objects)} patients. ` : "";
  const caveat = `Two dimensions hold ${percent(explained[0] + explained[1])} of the spread, so groups may overlap here and still be apart.`;
  return [chart, legend(keys), html("p.hint", sample, caveat)];
}

/** The commonest classes get a colour each. */
function labelColours(labels) {
  const classes = [
    ...Map.groupBy(
      labels.filter((label) => label !== null),
      (label) => label,
    ),
  ];
  classes.sort(([, a], [, b]) => b.length - a.length);
  return new Map(classes.slice(0, DISTINCT_COLOURS).map(([name], n) => [name, colour(n)]));
}
