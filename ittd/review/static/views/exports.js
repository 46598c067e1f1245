// The exports as downloads.

import { callApi, RequestError } from "../api.js";
import { h, setChildren } from "../dom.js";
import { session } from "../session.js";

/** @import { View } from "../session.js" */

/** @type {Record<string, [title: string, description: string]>} */
const FORMAT_DESCRIPTIONS = {
  csv: ["Table, CSV", "A row for each image: path, name, who named it, score and time."],
  xlsx: ["Table, Excel", "The same table as a workbook."],
  report: ["Report", "One page to send on: counts, accuracy, and images that a person has labelled."],
  sheet: ["Review sheet", "A sheet to fill in without ittd, and its page of images. It is for the reviewer alone."],
  folders: ["Class folders", "A ZIP of the images, with a folder for each class, ready for the next fit."],
  coco: ["COCO", "JSON with images, categories and boxes."],
  megadetector: ["MegaDetector", "JSON for Timelapse and other camera-trap tools."],
  fiftyone: ["FiftyOne", "JSON for Dataset.from_json."],
  "label-studio": ["Label Studio", "Tasks and their labelling setup."],
  onnx: ["Classifier, ONNX", "The current model, frozen, to run without ittd."],
};

/** @param {HTMLElement} root @returns {Promise<View>} */
export async function renderExports(root) {
  const { formats, classes } = session.status;
  const privateNames = classes.filter((info) => info.is_private).map((info) => info.name);
  const checkbox = h("input", { type: "checkbox" });
  setChildren(
    root,
    h("h1", "Export"),
    h("p.reason", "Each export includes every answer so far."),
    privateNames.length > 0 &&
      h("label", checkbox, `Include the images of private classes: ${privateNames.join(", ")}`),
    h(
      "div.cards",
      formats.map((format) => createCard(format, checkbox)),
    ),
  );
  return {};
}

/** @param {string} format @param {HTMLInputElement} privateCheckbox */
function createCard(format, privateCheckbox) {
  const [title, description] = FORMAT_DESCRIPTIONS[format] ?? [format, ""];
  const message = h("p", { role: "status" });

  async function downloadExport() {
    if (button.ariaDisabled) return;
    button.ariaDisabled = "true"; // the `disabled` attribute would remove the focus
    setChildren(message, h("span.muted", "Writing…"));
    try {
      const download = await callApi("prepare_download", { format, include_private: privateCheckbox.checked });
      h("a", { href: `downloads/${download.id}`, download: download.name }).click();
      setChildren(message, h("span.done", download.note));
    } catch (error) {
      if (!(error instanceof RequestError)) throw error;
      setChildren(message, h("span.warning", error.message));
    } finally {
      button.ariaDisabled = null;
    }
  }

  const button = h("button", { "data-cell": true, onclick: downloadExport }, "Download");
  const attributes = { "data-scope": true, "aria-label": title };
  return h("article.card", attributes, h("h3", title), h("p.muted", description), message, h("div.actions", button));
}
