// Two patients' fields, codes, notes and images, side by side.

import { get, path, send } from "../../lib/api.js";
import { namesOfType, own } from "../../lib/collections.js";
import { html } from "../../lib/dom.js";
import { measured, NOTHING, plural, shown } from "../../lib/format.js";
import { card } from "../../parts/card.js";
import { badge, swatch } from "../../parts/figures.js";
import { later } from "../../parts/states.js";

const MOST_NUMBERS = 8;
const MOST_IMAGES = 4;

export function recordsCard(study, sides) {
  const { dataset } = study.page;
  const valuesOf = (name) => sides.map(({ record }) => own(record, name));
  const present = (type) =>
    namesOfType(dataset, type).filter((name) =>
      valuesOf(name).some((value) => value !== undefined),
    );
  const whole = (type, show) =>
    present(type).map((name) => {
      const values = valuesOf(name);
      const cell = (value, side) =>
        value === undefined ? NOTHING : show(value, values[1 - side], name, sides[side].id);
      return html("tbody", row(name, values.map(cell)));
    });
  const groups = [
    whole("image", (value, _, name, id) =>
      images(value, path`${study.page.path}/objects/${id}/elements/${name}`, `${name} of ${id}`),
    ),
    whole("text", notes),
    whole("set", codes),
    whole("vector", numbers),
    present("label").length > 0 && fields("Labels", present("label"), valuesOf),
    present("structured").map((name) => {
      const records = valuesOf(name);
      const names = new Set(records.flatMap((record) => Object.keys(record ?? {})));
      return fields(name, [...names], (field) => records.map((record) => own(record, field)));
    }),
  ]
    .flat()
    .filter(Boolean);
  if (!groups.length) return null;

  const heads = sides.map(({ id, colour }) => html("th", { scope: "col" }, swatch(colour, id)));
  return card(
    {
      title: "Side by side",
      hint: "As stored today, whatever the fusion's time window. What the two have in common is tinted.",
      request: sides.map(({ id }) => study.recordRequest(id)),
    },
    html("table.sides", html("thead", html("tr", html("td"), heads)), groups),
  );
}

function row(name, cells, same) {
  return html(
    "tr",
    { class: same && "same" },
    html("th", { scope: "row" }, name),
    cells.map((cell) => html("td", cell)),
  );
}

function fields(title, names, valuesOf) {
  const compared = (name) => {
    const [a, b] = valuesOf(name);
    return row(name, [shown(a), shown(b)], a === b);
  };
  return html(
    "tbody",
    html("tr.group", html("th", { colspan: 3, scope: "rowgroup" }, title)),
    names.map(compared),
  );
}

/** A value is one text, or a list of texts and `[time, text]`. Gives `[time, text]` for each. */
function entries(value) {
  return (Array.isArray(value) ? value : [value]).map((item) =>
    Array.isArray(item) ? item : [null, item],
  );
}

function stamp(time) {
  return time !== null && html("span.hint", typeof time === "number" ? `time ${time}` : time);
}

function notes(value) {
  return html(
    "div.notes",
    { tabindex: 0 },
    entries(value).map(([time, text]) => html("p", stamp(time), text)),
  );
}

function codes(value, other = []) {
  const [mine, theirs] = [value, other].map(
    (each) => new Set(entries(each).map(([, code]) => code)),
  );
  const sharedFirst = [...mine].sort((a, b) => theirs.has(b) - theirs.has(a));
  return html(
    "div.codes",
    sharedFirst.map((code) => badge(code, theirs.has(code) ? "same" : "plain")),
  );
}

function numbers(value) {
  const latest =
    typeof value[0] === "number" && !Array.isArray(value[1]) ? value : entries(value).at(-1)[1];
  const more = latest.length > MOST_NUMBERS ? `, … (${plural(latest.length, "number")})` : "";
  return latest.slice(0, MOST_NUMBERS).map(measured).join(", ") + more;
}

function images(value, element, alt) {
  const picture = ([time]) =>
    later(async () => {
      const src = URL.createObjectURL(await send(get(`${element}/image.png`, { time })));
      return [html("img", { src, alt, onload: () => URL.revokeObjectURL(src) }), stamp(time)];
    }, "figure");
  return html("div.images", entries(value).slice(-MOST_IMAGES).map(picture));
}
