// A trial of an upload, which stores nothing, and then the upload itself.

import { send } from "../../lib/api.js";
import { html } from "../../lib/dom.js";
import { count, listed, plural } from "../../lib/format.js";
import { link } from "../../lib/route.js";
import { card } from "../../parts/card.js";
import { form } from "../../parts/controls.js";
import { badge, stats } from "../../parts/figures.js";
import { abridged, table } from "../../parts/lists.js";
import { load, notice } from "../../parts/states.js";

/**
 * Gives `node`, and `run`, which tries a plan: the upload's `target` and `query`, and perhaps a
 * `caution` and `reconcile(report)`, giving a declaration that must come first.
 */
export function uploadCheck(post, onstored) {
  const body = html("div.stack");
  let requests = [];
  let trials = Promise.resolve();
  let wanted;

  function run(plan) {
    wanted = plan;
    requests = [post(plan.target, plan.query)];
    node.hidden = false;
    // One trial at a time, and none of a plan that has since changed: a large file takes seconds.
    const attempt = () =>
      (trials = trials.catch(() => {}).then(() => plan === wanted && trial(plan)));
    load(body, attempt, "Checking every row…");
  }

  async function trial(plan) {
    const report = await send(
      post(plan.target, { ...plan.query, dry_run: true, on_error: "skip" }),
    );
    if (plan !== wanted) return null;
    const declaration = plan.reconcile?.(report);
    const upload = post(plan.target, { ...plan.query, on_error: report.rejected ? "skip" : null });
    requests = [declaration, upload].filter(Boolean);
    if (declaration) {
      return form(
        {
          action: "Save the kinds and check again",
          submit: () => send(declaration).then(() => run(plan)),
        },
        html(
          "p",
          "The kinds that you corrected will hold for this element from now on, and for any values that it already has.",
        ),
      );
    }
    const action = report.rejected
      ? `Upload without the ${plural(report.rejected, "bad value")}`
      : "Upload";
    return form(
      { action, submit: async () => onstored(receipt(upload, await send(upload))) },
      findings(report, plan.caution),
    );
  }

  const node = card(
    {
      title: "Check and upload",
      hint: "What the upload would do. Nothing is stored yet.",
      request: () => requests,
    },
    body,
  );
  return { node, run };
}

function findings(report, caution) {
  const byType = Map.groupBy(Object.values(report.elements), ({ type }) => type);
  const line = ([type, elements]) =>
    html("p", badge(type), " ", listed(elements.map(({ name }) => name)));
  return [
    counts(report, ["Patients afterwards", count(report.objects)]),
    html("section.lines", html("p.hint", "Elements afterwards"), [...byType].map(line)),
    caution && notice("warning", caution),
    skipped(report),
    report.rejected ? problems(report) : notice("good", "Every row can be read."),
  ];
}

function counts(report, ...more) {
  return stats(
    ["Rows", count(report.rows)],
    ["New values", count(report.stored)],
    report.replaced > 0 && ["Values replaced", count(report.replaced)],
    ["Missing values", count(report.missing)],
    report.suppressed > 0 && ["Of erased patients", count(report.suppressed), "left out"],
    ["Bad values", count(report.rejected)],
    ...more,
  );
}

function skipped(report) {
  const reasons = Object.entries(report.skipped).map(
    ([reason, times]) => `${reason} (${count(times)})`,
  );
  return reasons.length > 0 && notice("info", `Skipped: ${reasons.join("; ")}.`);
}

function problems({ rejected, problems: first }) {
  const columns = [
    ["Row", ({ row }) => count(row)],
    ["Problem", ({ detail }) => detail],
  ];
  const which = first.length < rejected ? ` Below are the first ${first.length}.` : "";
  return [
    notice(
      "warning",
      `${plural(rejected, "value")} cannot be read. Correct the columns above, mend the file, or upload the rest.${which}`,
    ),
    abridged(first, 8, (some) => table(columns, some)),
  ];
}

function receipt(request, report) {
  const next = html(
    "a.button.primary",
    { href: link("fusions", { fusion: null, new: 1 }) },
    "Next: compute a fusion",
  );
  queueMicrotask(() => next.focus());
  return card(
    { title: "Uploaded", hint: `The dataset is at revision ${report.revision}.`, request },
    counts(report),
    html("div.tools", next, html("a.button", { href: link("data") }, "See the data")),
  );
}
