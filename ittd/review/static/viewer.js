// The enlarged image, with zoom and pan.

import { buildLink, createButton, h, openDialog, setChildren } from "./dom.js";
import { formatPercent, getRowName } from "./format.js";
import { createImage, getImageUrl } from "./thumbnails.js";

/** @import { Row } from "./api.js" */
/** @import { Content } from "./dom.js" */

const ZOOM_FACTOR = 3;
const MIN_DRAG_PIXELS = 5;

/** @param {Row[]} rows The rows that the arrow keys step through. @param {number} firstIndex */
export function openViewer(rows, firstIndex) {
  const dialog = openDialog("viewer", "Enlarged image");
  dialog.dataset.repeatable = "";

  /** @param {number} index */
  function renderRow(index) {
    const row = rows[index];
    const { stage, toggleZoom } = createStage(row);
    /** @param {string} sign @param {string} label @param {string} key @param {number} step */
    const createArrow = (sign, label, key, step) => {
      const onclick = () => renderRow((index + step + rows.length) % rows.length);
      return h("button", { "data-key": key, "aria-label": label, onclick }, sign);
    };
    const close = createButton("Close", "escape", () => dialog.close());
    const actions = h(
      "div.actions",
      rows.length > 1 && [createArrow("←", "Previous", "arrowleft", -1), createArrow("→", "Next", "arrowright", 1)],
      createButton("Show similar", "f", () => location.assign(buildLink("images", { similar: row.id }))),
      createButton("Zoom", "z", () => toggleZoom()),
      close,
    );
    setChildren(dialog, stage, h("footer", createDetails(row), actions));
    close.focus();
  }
  renderRow(firstIndex);
}

/** @param {Row} row */
function createStage(row) {
  const image = createImage(row, "large", true);
  const [left, top, width, height] = (row.box ?? []).map((share) => `${100 * share}%`);
  const canvas = h("div.canvas", image, row.box && h("div.box", { style: { left, top, width, height } }));
  const stage = h("div.stage", canvas);
  image.onload = () => canvas.style.setProperty("--ratio", `${image.naturalWidth / image.naturalHeight}`);

  /** Keeps the image's point at (`x`, `y`) of the window fixed. The default is the stage's centre. */
  function toggleZoom(x = innerWidth / 2, y = stage.getBoundingClientRect().top + stage.clientHeight / 2) {
    const before = canvas.getBoundingClientRect();
    const isZoomed = stage.classList.toggle("zoomed");
    canvas.style.setProperty("--zoom", `${isZoomed ? ZOOM_FACTOR : 1}`);
    if (isZoomed) image.src = getImageUrl(row.id, "full", true);
    const after = canvas.getBoundingClientRect();
    const scale = after.width / before.width;
    stage.scrollBy(after.left + (x - before.left) * scale - x, after.top + (y - before.top) * scale - y);
  }

  // A mouse pans by dragging. A finger scrolls the stage natively.
  let [previousX, previousY, dragDistance] = [0, 0, 0];
  canvas.onpointerdown = (event) => {
    [previousX, previousY, dragDistance] = [event.clientX, event.clientY, 0];
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    if (!canvas.hasPointerCapture(event.pointerId) || event.pointerType === "touch") return;
    stage.scrollBy(previousX - event.clientX, previousY - event.clientY);
    dragDistance += Math.hypot(previousX - event.clientX, previousY - event.clientY);
    [previousX, previousY] = [event.clientX, event.clientY];
  };
  canvas.onclick = (event) => dragDistance < MIN_DRAG_PIXELS && toggleZoom(event.clientX, event.clientY);
  return { stage, toggleZoom };
}

/** @param {Row} row */
function createDetails(row) {
  const name = getRowName(row);
  const modelText = row.score !== null && `the model, with a score of ${formatPercent(row.score)}`;
  const burstLink = buildLink("images", { burst: row.burst, order: "arrival" });
  /** @type {[string, Content][]} */
  const details = [
    ["Path", row.path],
    ["Part", row.part],
    ["Name", name && h("a", { href: buildLink("images", { name }) }, name)],
    ["By", row.source === "person" ? "a person" : modelText],
    ["Closest class", row.closest !== row.name && row.closest],
    row.taken ? ["Taken", row.taken] : ["File date", row.day],
    ["Burst", row.burst !== null && h("a", { href: burstLink }, "Show its images")],
    ["Error", row.error],
  ];
  return h(
    "dl",
    details.filter(([, value]) => value).map(([term, value]) => h("div", h("dt", term), h("dd", value))),
  );
}
