// The views of a dataset. Each takes a page, `{ dataset, path, params }`, and gives its content.

import { path } from "../lib/api.js";
import { notice } from "../parts/states.js";
import { classifiersView } from "./classifiers/view.js";
import { clusteringsView } from "./clusterings/view.js";
import { dataView } from "./data.js";
import { datasetsView } from "./datasets.js";
import { fusionsView } from "./fusions/view.js";
import { patientsView } from "./patients/view.js";
import { spacesView } from "./spaces/view.js";
import { uploadView } from "./upload/view.js";

export const VIEWS = new Map([
  ["data", { title: "Data", open: dataView }],
  ["upload", { title: "Upload", open: uploadView, writes: true }],
  ["fusions", { title: "Fusions", open: fusionsView }],
  ["patients", { title: "Patients", open: patientsView }],
  ["clusterings", { title: "Clusters", open: clusteringsView }],
  ["spaces", { title: "Similarity space", open: spacesView }],
  ["classifiers", { title: "Classifiers", open: classifiersView }],
]);

export function titleOf({ view }) {
  return VIEWS.get(view)?.title ?? "Datasets";
}

export function openView({ view, params }, datasets) {
  if (!VIEWS.has(view) || !params.dataset) return datasetsView(datasets);
  const dataset = datasets.find(({ name }) => name === params.dataset);
  if (!dataset) {
    return [notice("error", `There is no dataset “${params.dataset}”.`), datasetsView(datasets)];
  }
  return VIEWS.get(view).open({ dataset, params, path: path`v1/datasets/${dataset.name}` });
}
