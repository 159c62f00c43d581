// A dataset at a glance: its size, what looks wrong, and who has which element.

import { get, send } from "../lib/api.js";
import { descending } from "../lib/collections.js";
import { html } from "../lib/dom.js";
import { count, percent, plural } from "../lib/format.js";
import { link } from "../lib/route.js";
import { session } from "../lib/session.js";
import { card, pageHeader } from "../parts/card.js";
import { badge, bar, stats } from "../parts/figures.js";
import { abridged, patientLink, table } from "../parts/lists.js";
import { noData } from "../parts/resource-view.js";
import { later, notice } from "../parts/states.js";

const MOST_EXAMPLES = 3;

export function dataView(page) {
  const { name, objects, elements, tuples, revision } = page.dataset;
  const intro = "An element is one thing known of a patient: a record, a series, a note, an image.";
  if (!objects) return [pageHeader(name, intro), noData()];
  const upload = session.mayWrite && html("a.button", { href: link("upload") }, "Upload more");
  return [
    pageHeader(
      name,
      intro,
      upload,
      html("a.button.primary", { href: link("patients") }, "Find similar patients"),
    ),
    stats(
      ["Patients", count(objects)],
      ["Elements", count(elements.length)],
      ["Values", count(tuples)],
      ["Revision", count(revision)],
    ),
    html("div.columns.uneven", coverageCard(page), qualityCard(page)),
  ];
}

function coverageCard({ dataset, path }) {
  const share = ({ objects }) => objects / dataset.objects;
  const columns = [
    ["Element", ({ name }) => name],
    ["Type", ({ type }) => badge(type)],
    ["Share", (element) => bar(share(element), percent(share(element))), "wide"],
    ["Patients", ({ objects }) => count(objects), "number"],
  ];
  return card(
    { title: "Coverage", hint: "How many of the patients have each element.", request: get(path) },
    abridged(descending(dataset.elements, share), 40, (some) => table(columns, some)),
  );
}

function qualityCard({ path }) {
  const request = get(`${path}/quality`);
  const report = later(async () => {
    const { findings } = await send(request);
    if (!findings.length) return notice("good", "Nothing looks wrong.");
    return abridged(findings, 8, (some) => html("ul.findings", some.map(finding)));
  });
  const hint = "What could mislead a distance: typos, mixed units and the like.";
  return card({ title: "Quality", hint, request }, report);
}

function finding({ kind, element, field, count: times, detail, examples }) {
  const isSuspects = kind === "suspects";
  const what = isSuspects ? plural(times, "suspect value") : kind.replaceAll("_", " ");
  const suspect = ({ id, value }) => html("span", `${value} in `, patientLink(id));
  const quoted = (example) => html("span", `“${[example].flat().join("” and “")}”`);
  const instances = examples.slice(0, MOST_EXAMPLES).map(isSuspects ? suspect : quoted);
  return html(
    "li",
    html(
      "div.codes",
      html("strong", field ? `${element}.${field}` : element),
      badge(what, "warning"),
    ),
    html("p", detail),
    instances.length > 0 && html("div.legend.hint", html("span", "Such as"), instances),
  );
}
