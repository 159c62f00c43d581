// What settles a file that could be read in two ways. Each is named as the server's messages name it.

import { html } from "../../lib/dom.js";
import { field, select } from "../../parts/controls.js";

const FROM_THE_FILE = ["", "Tell from the file"];

export function readingOptions({ onfilechange, onspellingchange }) {
  const ofFile = {
    sheet: html("input", { onchange: onfilechange }),
    columns: html("input", { onchange: onfilechange, placeholder: "id, age, sex" }),
    delimiter: html("input", { onchange: onfilechange, maxlength: 1 }),
  };
  const spelled = { onchange: onspellingchange };
  const decimal = select([FROM_THE_FILE, [".", "Point: 1.5"], [",", "Comma: 1,5"]], "", spelled);
  const dates = select(
    [
      FROM_THE_FILE,
      ["dmy", "Day first (dmy)"],
      ["mdy", "Month first (mdy)"],
      ["ymd", "Year first (ymd)"],
    ],
    "",
    spelled,
  );
  const timezone = html("input", { ...spelled, placeholder: "UTC" });
  const missing = html("input", { ...spelled, placeholder: "-1 999" });
  const valuesOf = (controls) =>
    Object.fromEntries(
      // A sheet's name may well end in a space.
      Object.entries(controls).map(([name, { value }]) => [name, value.trim() ? value : null]),
    );
  return {
    node: html(
      "details",
      html("summary", "Decimal marks, dates, missing codes and other options"),
      html(
        "div.fields",
        field("Decimal", decimal),
        field("Dates", dates),
        field("Timezone", timezone, "Of times that name none: Europe/London."),
        field("Missing", missing, "Codes for no value, with spaces between."),
        field("Sheet", ofFile.sheet, "Of a workbook that has several."),
        field("Columns", ofFile.columns, "The names, if the file has no header."),
        field("Delimiter", ofFile.delimiter),
      ),
    ),
    chooseSheet(name) {
      ofFile.sheet.value = name;
      onfilechange();
    },
    ofFile: () => valuesOf(ofFile),
    all: () => ({
      ...valuesOf({ ...ofFile, decimal, dates }),
      timezone: timezone.value.trim() || null,
      missing: missing.value.match(/\S+/g),
    }),
  };
}
