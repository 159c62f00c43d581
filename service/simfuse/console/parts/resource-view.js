// The view that fusions, spaces, clusterings and classifiers share: choose, start, watch, delete.

import { get, request, send } from "../lib/api.js";
import { fill, html } from "../lib/dom.js";
import { percent } from "../lib/format.js";
import { go, link, redraw } from "../lib/route.js";
import { session } from "../lib/session.js";
import { card, pageHeader } from "./card.js";
import { field, form } from "./controls.js";
import {
  chooser,
  listResources,
  pick,
  resourceTitle,
  staleNotice,
  substitution,
} from "./resources.js";
import { empty, later, load, notice } from "./states.js";

const POLL_SECONDS = 0.4;

/**
 * A kind has a `noun`, a `title`, an `intro`, `describe(resource)` for the chooser,
 * `compose(page, earlierSpec)` giving a form's `{ fields, spec() }` or a node that says what is
 * lacking, and `show(page, resource)`.
 */
export async function resourceView(page, kind) {
  const { noun } = kind;
  const all = await listResources(page, noun);
  const chosen = pick(all, page.params[noun]);
  const header = (...tools) => pageHeader(kind.title, kind.intro, tools);
  if (!page.dataset.objects && !chosen) return [header(), noData()];
  if (!chosen && !session.mayWrite) {
    return [
      header(),
      empty(`No ${noun} yet`, "This key may read results, but not start new work."),
    ];
  }
  if (!chosen || page.params.new) return [header(), await creation(page, kind, chosen)];

  const outcome = html("div.outcome");
  const remove = () =>
    confirm(`Delete the ${noun} “${resourceTitle(chosen, kind)}”? The data stay.`) &&
    load(outcome, async () => {
      await send(request("DELETE", chosen.path));
      go(`${noun}s`, { [noun]: null });
    });
  const removeName = (name) =>
    confirm(`Remove the name “${name}”? The ${noun} stays under its other names.`) &&
    load(outcome, async () => {
      await send(request("DELETE", chosen.path, { name }));
      redraw();
    });
  return [
    header(
      chooser(all, chosen, kind, (id) => go(`${noun}s`, { [noun]: id })),
      session.mayWrite && [
        chosen.names.length > 1 &&
          chosen.names.map((name) =>
            html("button", { onclick: () => removeName(name) }, `Remove name “${name}”`),
          ),
        html("button", { onclick: remove }, "Delete"),
        html("a.button.primary", { href: newLink(noun, chosen) }, `New ${noun}`),
      ],
    ),
    outcome,
    substitution(chosen, page.params[noun], noun),
    await body(page, kind, chosen),
  ];
}

export function newLink(noun, from) {
  return link(`${noun}s`, { [noun]: from?.id, new: 1 });
}

export function creationRequest(page, noun, spec) {
  return request("POST", `${page.path}/${noun}s`, {}, { json: spec });
}

export async function start(page, noun, spec) {
  const { id } = await send(creationRequest(page, noun, spec));
  go(`${noun}s`, { [noun]: id });
}

export function noData() {
  const upload =
    session.mayWrite && html("a.button.primary", { href: link("upload") }, "Upload a file");
  return empty(
    "No data yet",
    "This dataset is empty. A spreadsheet of patients is enough to start.",
    upload,
  );
}

async function creation(page, kind, earlier) {
  const { noun } = kind;
  const composed = await kind.compose(page, earlier?.spec);
  if (composed instanceof Node) return composed;
  const name = html("input", { maxlength: 200, placeholder: "optional" });
  const spec = () => ({ name: name.value.trim() || undefined, ...composed.spec() });
  const back =
    earlier && html("a.button", { href: link(`${noun}s`, { [noun]: earlier.id }) }, "Cancel");
  return card(
    {
      title: `New ${noun}`,
      hint: "The defaults are a good start.",
      request: () => creationRequest(page, noun, spec()),
    },
    form(
      { action: `Compute ${noun}`, submit: () => start(page, noun, spec()), beside: back },
      html(
        "div.fields",
        composed.fields,
        field("Name", name, "An integration can ask for it by name."),
      ),
      composed.below,
    ),
  );
}

async function body(page, kind, resource) {
  const { status, stale, error } = resource;
  if (status === "failed") return notice("error", `This ${kind.noun} failed. ${error.detail}`);
  if (status === "cancelled") return notice("info", `This ${kind.noun} was cancelled.`);
  if (status !== "succeeded") return progress(kind.noun, resource);
  return [stale && staleNotice(kind.noun), await kind.show(page, resource)];
}

function progress(noun, resource) {
  const poll = get(resource.path, { wait: POLL_SECONDS });
  const meter = html("progress", { max: 1, "aria-label": "Progress" });
  const state = html("p.hint");
  const outcome = html("div.outcome");
  const cancel = () =>
    load(outcome, () => send(request("POST", `${resource.path}/cancel`)).then(() => null));

  async function watch() {
    let now = resource;
    while (now.status === "queued" || now.status === "running") {
      meter.value = now.progress;
      fill(
        state,
        now.status === "queued" ? "Waiting for a worker." : `${percent(now.progress)} done.`,
      );
      now = await send(poll);
    }
    redraw();
  }

  return card(
    {
      title: `Computing the ${noun}`,
      hint: "You can leave this page: the work goes on.",
      request: poll,
      tools: session.mayWrite && html("button.small", { onclick: cancel }, "Cancel"),
    },
    meter,
    state,
    later(watch, "div.unannounced"),
    outcome,
  );
}
