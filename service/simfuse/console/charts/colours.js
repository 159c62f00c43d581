// Colours that stay apart under the common kinds of colour blindness.

import { clamp } from "../lib/collections.js";
import { html } from "../lib/dom.js";

// Okabe and Ito's, then Tol's, in the order of the server's own pictures.
const PALETTE = [
  ...["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"],
  ...["#332288", "#999933", "#882255", "#44aa99", "#661100", "#ddcc77"],
];
// One hue from dark to light, which leaves amber free to mean uncertain.
const STOPS = [
  [10, 36, 78],
  [16, 82, 146],
  [62, 140, 196],
  [150, 196, 226],
  [230, 240, 249],
];

export const GREY = "#a9b1b8";
export const DISTINCT_COLOURS = PALETTE.length;

/** The colour of a group. A negative number means none. */
export function colour(number) {
  return number < 0 ? GREY : PALETTE[number % PALETTE.length];
}

const RAMP = Array.from({ length: 256 }, (_, level) => {
  const place = (level / 256) * (STOPS.length - 1);
  const [from, to] = STOPS.slice(Math.floor(place));
  return from.map((start, channel) => Math.round(start + (to[channel] - start) * (place % 1)));
});

/** Red, green and blue of a share from 0 to 1. */
export function ramp(share) {
  return RAMP[Math.round(255 * clamp(share, 0, 1))];
}

/** The ramp, from its dark end to its light one. */
export function rampKey(dark, light) {
  const background = `linear-gradient(to right, ${STOPS.map((stop) => `rgb(${stop})`)})`;
  const strip = html("span.strip", { style: { background } });
  return html("div.ramp", strip, html("span", dark), html("span", light));
}
