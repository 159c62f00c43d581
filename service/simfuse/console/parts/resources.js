// Listing, choosing and naming a dataset's fusions, spaces, clusterings and classifiers.

import { everything, path } from "../lib/api.js";
import { select } from "./controls.js";
import { notice } from "./states.js";

/** Newest first, each with its `path`. */
export async function listResources(page, noun) {
  const base = `${page.path}/${noun}s`;
  const all = await everything(base);
  return all.map((resource) => ({ ...resource, path: path`${base}/${resource.id}` }));
}

export function succeeded(resources) {
  return resources.filter(({ status }) => status === "succeeded");
}

/** The one asked for; else the one named `current`, or the newest that succeeded. */
export function pick(all, reference) {
  const named = (wanted) => all.find((resource) => goesBy(resource, wanted));
  return named(reference) ?? named("current") ?? succeeded(all)[0] ?? all[0];
}

/** Says so, if `pick` could not give the one asked for. */
export function substitution(chosen, reference, noun) {
  const text = `The ${noun} that you asked for is gone or not ready. This is another one.`;
  return Boolean(reference) && !goesBy(chosen, reference) && notice("warning", text);
}

function goesBy({ id, names }, reference) {
  return id === reference || names.includes(reference);
}

export function chooser(all, chosen, kind, onchoose) {
  const options = all.map((resource) => [resource.id, resourceTitle(resource, kind)]);
  return select(options, chosen.id, {
    "aria-label": `Which ${kind.noun}`,
    onchange: (event) => onchoose(event.target.value),
  });
}

export function resourceTitle(resource, kind) {
  const state = resource.status === "succeeded" ? resource.stale && "older data" : resource.status;
  const tag = !resource.names.length && `#${resource.id.slice(-4)}`;
  const names = resource.names.join(", ");
  return [names, kind.describe(resource), tag, state].filter(Boolean).join(" · ");
}

export function staleNotice(noun) {
  return notice(
    "warning",
    `The data have changed since this ${noun} was computed. A new one would take the changes in.`,
  );
}
