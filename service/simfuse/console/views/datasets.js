// The first page: the datasets that the key may see, and a new one.

import { get, path, request, send } from "../lib/api.js";
import { html } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { go, link } from "../lib/route.js";
import { session } from "../lib/session.js";
import { card, pageHeader } from "../parts/card.js";
import { field, form } from "../parts/controls.js";
import { table } from "../parts/lists.js";
import { empty } from "../parts/states.js";

export function datasetsView(datasets) {
  const advice = session.mayWrite
    ? "Name one below, then drop a spreadsheet of patients on it."
    : "This key may see none, and may not create one.";
  return [
    pageHeader("Datasets", "A dataset is one cohort: its patients, and all that is known of them."),
    datasets.length ? listing(datasets) : empty("No dataset yet", advice),
    session.mayWrite && creation(),
  ];
}

function listing(datasets) {
  const open = ({ name }) =>
    html("a.strong", { href: link("data", { dataset: name, fusion: null }) }, name);
  const columns = [
    ["Name", open],
    ["Patients", ({ objects }) => count(objects), "number"],
    ["Elements", ({ elements }) => count(elements.length), "number"],
    ["Values", ({ tuples }) => count(tuples), "number"],
  ];
  return card({ title: "Your datasets", request: get("v1/datasets") }, table(columns, datasets));
}

function creation() {
  const name = html("input", { required: true, placeholder: "icu-2026" });
  const put = () => request("PUT", path`v1/datasets/${name.value.trim() || name.placeholder}`);

  async function submit() {
    go("upload", { dataset: (await send(put())).name, fusion: null });
  }

  return card(
    { title: "New dataset", request: put },
    form({ action: "Create dataset", submit }, html("div.fields", field("Dataset name", name))),
  );
}
