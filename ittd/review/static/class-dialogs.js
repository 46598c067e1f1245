// Dialogs for actions on a whole class. Each shows typical images and the number of images that it affects.

import { callApi } from "./api.js";
import { createButton, h, openDialog, setChildren } from "./dom.js";
import { formatCount } from "./format.js";
import { session } from "./session.js";
import { createThumbnail } from "./thumbnails.js";

/** @import { ClassInfo } from "./api.js" */
/** @import { Content } from "./dom.js" */

const PREVIEW_IMAGE_COUNT = 12;
/** @type {Record<ClassInfo["class_kind"], string>} */
const CLASS_KIND_LABELS = { other: "Other", human: "People", vehicle: "Vehicles", blank: "Empty frames" };

/**
 * Creates a preview of a class. `getShownIds` resolves to the images in it, which the answer records.
 * @param {string} name
 */
export function createClassPreview(name) {
  const size = session.status.classes.find((info) => info.name === name)?.size ?? 0;
  const grid = h("span.class-preview", { hidden: !size });
  const shownIds = callApi("get_examples", { names: [name], count: PREVIEW_IMAGE_COUNT }).then(([rows]) => {
    setChildren(grid, rows.map(createThumbnail));
    return rows.map((row) => row.id);
  });
  const element = h("div", h("p.affected", `This affects ${formatCount(size, "image")}.`), grid);
  return { element, getShownIds: () => shownIds };
}

/**
 * @param {string} title
 * @param {string} confirmLabel
 * @param {...Content} content
 * @returns {Promise<boolean>}
 */
export function confirmAction(title, confirmLabel, ...content) {
  const confirm = createButton(confirmLabel, null, () => dialog.close("confirmed"), { class: "primary" });
  const actions = h(
    "div.actions",
    confirm,
    createButton("Cancel", "escape", () => dialog.close()),
  );
  const dialog = openDialog("confirmation", title, h("h2", title), content, actions);
  confirm.focus();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "confirmed")));
}

/** Asks for the kind and the privacy of a class. Resolves to null if cancelled. @param {ClassInfo} info */
export async function editClassKind(info) {
  const checkbox = h("input", { type: "checkbox", checked: info.is_private });
  const options = Object.entries(CLASS_KIND_LABELS).map(([value, label]) =>
    h("option", { value, selected: value === info.class_kind }, label),
  );
  const select = h("select", options);
  select.onchange = () => {
    checkbox.checked ||= ["human", "vehicle"].includes(select.value);
  };
  const isConfirmed = await confirmAction(
    `Kind and privacy of ${info.name}`,
    "Save",
    h("label", "Kind", select),
    h("label", checkbox, "Private"),
    h("p.muted", "The report and the exports that contain images leave out the images of a private class."),
  );
  const kind = /** @type {ClassInfo["class_kind"]} */ (select.value);
  return isConfirmed ? { class_kind: kind, is_private: checkbox.checked } : null;
}
