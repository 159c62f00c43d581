// Where the user is: `#/view?dataset=...`. Browsers never send this part of an address.

export function currentRoute() {
  const [, view = "", query] = location.hash.match(/^#\/([^?]*)\??(.*)/) ?? [];
  return { view, params: Object.fromEntries(new URLSearchParams(query)) };
}

/** The address of a view. It keeps the present dataset and fusion unless `params` names others. */
export function link(view, params = {}) {
  const { dataset, fusion } = currentRoute().params;
  return `#/${view}${queryString({ dataset, fusion, ...params })}`;
}

export function go(view, params) {
  const address = link(view, params);
  if (address === location.hash) redraw();
  else location.hash = address;
}

export function redraw() {
  dispatchEvent(new Event("hashchange"));
}

/** Writes a choice into the address, so that a reload or a copied link keeps it. */
export function remember(params) {
  const route = currentRoute();
  history.replaceState(null, "", link(route.view, { ...route.params, ...params }));
}

/** A list repeats its name, and what is null or undefined is left out. */
export function queryString(params) {
  const pairs = Object.entries(params).flatMap(([name, values]) =>
    [values]
      .flat()
      .flatMap((value) => (value === null || value === undefined ? [] : [[name, value]])),
  );
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}
