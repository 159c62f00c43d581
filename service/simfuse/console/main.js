// Signs in, then draws the view that the address names.
//
// The console is plain ES modules with no build step, formatted by Prettier at width 100.
// `views/` are made of `parts/` and `charts/`, which rest on `lib/`.

import { abandonReads, everything, get, send } from "./lib/api.js";
import { fill, html } from "./lib/dom.js";
import { currentRoute } from "./lib/route.js";
import { session, takeKeyFromAddress } from "./lib/session.js";
import { load } from "./parts/states.js";
import { sidebar } from "./sidebar.js";
import { openView, titleOf } from "./views/index.js";
import { signIn } from "./views/sign-in.js";

const side = html("aside.sidebar");
const skip = html("button.skip", { onclick: focusHeading }, "Skip to the content");

async function draw() {
  takeKeyFromAddress();
  abandonReads();
  if (!session.key) {
    fill(side);
    fill(document.body, signIn()).querySelector("input").focus();
    return;
  }
  const route = currentRoute();
  const main = html("main.stack");
  document.title = `${titleOf(route)} · simfuse`;
  fill(document.body, skip, side, main);
  await load(main, async () => {
    const [datasets] = await Promise.all([everything("v1/datasets"), identify()]);
    fill(side, sidebar(route, datasets));
    return openView(route, datasets);
  });
  focusHeading();
}

async function identify() {
  session.caller ??= await send(get("v1/me"));
}

function focusHeading() {
  document.querySelector("main h1")?.focus({ preventScroll: true });
}

addEventListener("hashchange", draw);
draw();
