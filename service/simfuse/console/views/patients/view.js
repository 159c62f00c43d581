// Finding a patient, and the frame of a patient's page.

import { get, path, send } from "../../lib/api.js";
import { namesOfType, own } from "../../lib/collections.js";
import { fill, html } from "../../lib/dom.js";
import { count, plural } from "../../lib/format.js";
import { go, redraw } from "../../lib/route.js";
import { card, pageHeader } from "../../parts/card.js";
import { badge } from "../../parts/figures.js";
import { patientGrid } from "../../parts/lists.js";
import { chooser, pick, staleNotice, substitution } from "../../parts/resources.js";
import { failure, later } from "../../parts/states.js";
import { FUSION, needsFusion, readyFusions } from "../fusions/view.js";
import { nearest } from "./neighbours.js";

const MOST_LISTED = 120;
const INTRO = "Choose a patient to see who is most like them, and why.";

export async function patientsView(page) {
  const fusions = await readyFusions(page);
  if (!fusions.length) return [pageHeader("Patients", INTRO), needsFusion()];
  const { id, max_ufm, max_dfm } = page.params;
  const fusion = pick(fusions, page.params.fusion);
  const which =
    fusions.length > 1 &&
    chooser(fusions, fusion, FUSION, (next) => go("patients", { fusion: next, id }));
  const caveats = [
    substitution(fusion, page.params.fusion, "fusion"),
    fusion.stale && staleNotice("fusion"),
  ];
  if (!id) return [pageHeader("Patients", INTRO, which), caveats, directory(fusion)];

  const study = { page, fusion, limits: { max_ufm, max_dfm }, ...recordReader(page) };
  const header = (labels) => pageHeader(`Patient ${id}`, labels, which, finder());
  try {
    const [labels, content] = await Promise.all([study.labels(id), nearest(study, id)]);
    return [
      header(
        html(
          "span.codes",
          labels.map((text) => badge(text)),
        ),
      ),
      caveats,
      content,
    ];
  } catch (error) {
    return [header(), failure(error, redraw)];
  }
}

/** Several cards want the same patient's elements, which are read once. */
function recordReader(page) {
  const records = new Map();
  const recordRequest = (id) => get(path`${page.path}/objects/${id}`);

  async function record(id) {
    if (!records.has(id)) records.set(id, send(recordRequest(id)));
    try {
      return (await records.get(id)).elements;
    } catch (error) {
      records.delete(id);
      throw error;
    }
  }

  /** Each label that the patient has, as a text. */
  async function labels(id) {
    const names = namesOfType(page.dataset, "label");
    const values = names.length ? await record(id) : {};
    return names
      .filter((name) => own(values, name) !== undefined)
      .map((name) => `${name}: ${values[name]}`);
  }

  return { record, recordRequest, labels };
}

function finder(oninput) {
  const input = html("input", {
    type: "search",
    required: true,
    placeholder: "Patient id",
    "aria-label": "Patient id",
    oninput,
  });

  function onsubmit(event) {
    event.preventDefault();
    go("patients", { id: input.value });
  }

  return html("form.tools", { role: "search", onsubmit }, input, html("button", "Open"));
}

function directory(fusion) {
  const request = get(`${fusion.path}/objects`);
  const listing = later(async () => {
    const { ids } = await send(request);
    const matches = html("div.stack");

    function show(text) {
      const found = ids.filter((id) => id.toLowerCase().includes(text.toLowerCase()));
      const cut = found.length > MOST_LISTED ? `The first ${MOST_LISTED} of ` : "";
      const summary = found.length
        ? `${cut}${plural(found.length, "patient")}`
        : `None of the ${count(ids.length)} ids holds this text.`;
      return fill(
        matches,
        html("p.hint", { role: "status" }, summary),
        patientGrid(found.slice(0, MOST_LISTED)),
      );
    }

    return [finder((event) => show(event.target.value)), show("")];
  });
  return card({ title: "Find a patient", request }, listing);
}
