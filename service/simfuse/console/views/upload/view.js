// Drop a file, see how it would be read, correct that, and store it.

import { path, request, send } from "../../lib/api.js";
import { fill, html } from "../../lib/dom.js";
import { count, plural } from "../../lib/format.js";
import { card, pageHeader } from "../../parts/card.js";
import { field, select } from "../../parts/controls.js";
import { load } from "../../parts/states.js";
import { uploadCheck } from "./check.js";
import { isLong, longMapping } from "./long.js";
import { readingOptions } from "./options.js";
import { wideMapping } from "./wide.js";

// The server tells the format from the bytes, which a file's name often misstates.
const BYTES = { "Content-Type": "application/octet-stream" };
const FORMATS =
  "CSV, Excel, Parquet, NDJSON, FHIR, or a zip of images. Nothing is stored until you have seen how it is read.";
const LAYOUTS = [
  ["wide", "one patient or visit"],
  ["long", "one result, code or note"],
];

export function uploadView(page) {
  const steps = html("div.stack");
  const open = (file) => load(steps, () => stepsFor(page, file, steps), "Reading the file…");
  return [
    pageHeader(
      "Upload",
      `Add data to ${page.dataset.name}. Sending the same data twice changes nothing.`,
    ),
    dropZone(open),
    steps,
  ];
}

/** The file input covers the zone, so that the browser itself handles drops, clicks and keys. */
function dropZone(onfile) {
  const text = html(
    "div",
    html("strong", "Drop a file here, or click to choose one"),
    html("p.hint", FORMATS),
  );
  const hover = (isOver) => () => zone.classList.toggle("over", isOver);

  function onchange({ target }) {
    const [file] = target.files;
    if (!file) return;
    target.value = ""; // so that the same file can be chosen again, once it is mended
    fill(
      text,
      html("strong", file.name),
      html("p.hint", `${count(Math.ceil(file.size / 1000))} kB. Drop another to start again.`),
    );
    zone.classList.add("filled");
    onfile(file);
  }

  const events = {
    onchange,
    ondragenter: hover(true),
    ondragleave: hover(false),
    ondrop: hover(false),
  };
  const zone = html(
    "div.drop",
    text,
    html("input", { type: "file", "aria-label": "File to upload", ...events }),
  );
  return zone;
}

async function stepsFor(page, file, steps) {
  const post = (target, query) =>
    request("POST", `${page.path}/${target}`, query, { file, headers: BYTES });
  const check = uploadCheck(post, (receipt) => fill(steps, receipt));
  if (/\.zip$/i.test(file.name)) return imageSteps(check);
  if (!(await isFhir(file))) return tableSteps(page, post, check);
  check.run({ target: "fhir", query: {} });
  return check.node;
}

/** FHIR has a route of its own. Bulk exports often come gzipped. */
async function isFhir(file) {
  const bytes = /\.gz$/i.test(file.name)
    ? file.stream().pipeThrough(new DecompressionStream("gzip"))
    : file.stream();
  const reader = bytes.pipeThrough(new TextDecoderStream()).getReader();
  // If the file is damaged, the server will say how.
  const { value: head = "" } = await reader.read().catch(() => ({}));
  return /^\s*\{.*"resourceType"/s.test(head);
}

function imageSteps(check) {
  const [element, object, file] = ["image", "object", "file"].map((placeholder) =>
    html("input", { placeholder }),
  );
  const textOf = (input) => input.value.trim() || null;

  function recheck() {
    const target = path`images/${textOf(element) ?? element.placeholder}`;
    check.run({ target, query: { object: textOf(object), file: textOf(file) } });
  }

  recheck();
  const hint = "The zip holds the images, and a table that says whose each one is.";
  const fields = [
    field("Element", element),
    field("Column of patient ids", object),
    field("Column of file names", file),
  ];
  return [
    card({ title: "Images", hint }, html("div.fields", { onchange: recheck }, fields)),
    check.node,
  ];
}

function tableSteps(page, post, check) {
  const options = readingOptions({ onfilechange: read, onspellingchange: recheck });
  const previewRequest = () => post("preview", options.ofFile());
  const columns = html("div.stack", { onchange: recheck });
  let mapping;

  function recheck() {
    if (!mapping) return;
    const plan = mapping.plan();
    check.run({ ...plan, query: { ...plan.query, ...options.all() } });
  }

  async function guess() {
    const preview = await send(previewRequest());
    const layout = select(LAYOUTS, isLong(preview) ? "long" : "wide", { onchange: lay });
    const [fields, rows] = [html("div.fields"), html("div")];

    function lay() {
      mapping = (layout.value === "long" ? longMapping : wideMapping)(page, preview);
      fields.replaceChildren(fields.firstChild ?? field("One row is", layout), ...mapping.fields);
      fill(rows, mapping.table);
    }

    lay();
    recheck();
    return [
      fields,
      rows,
      html(
        "p.hint",
        `${plural(preview.rows, "row")}, ${plural(preview.columns.length, "column")}.`,
      ),
    ];
  }

  function askForSheet(error) {
    if (!error.cause?.sheets) throw error;
    const button = (name) => html("button", { onclick: () => options.chooseSheet(name) }, name);
    return [
      html("p", "Which sheet of the workbook holds the table?"),
      html("div.tools", error.cause.sheets.map(button)),
    ];
  }

  async function read() {
    mapping = null;
    check.node.hidden = true;
    await load(columns, () => guess().catch(askForSheet), "Reading the file…");
    options.node.open ||= !mapping;
  }

  read();
  const hint = "Say what each column is, where the guess is wrong.";
  return [
    card({ title: "Columns", hint, request: previewRequest }, columns, options.node),
    check.node,
  ];
}
