// The parts that the questions and the spot check share.

import { buildLink, createKeyHint, findElements, h } from "./dom.js";
import { formatPercent, isCluster } from "./format.js";
import { pickName } from "./picker.js";
import { isNameObsolete } from "./session.js";
import { createExampleStrip, createImage, getImageUrl } from "./thumbnails.js";
import { openViewer } from "./viewer.js";

/** @import { Question, Row } from "./api.js" */

const MAX_MAGNIFICATION = 5; // a small image only blurs beyond this

/** Loads a question's image ahead, so that its choices never appear beside an empty frame. @param {Row} row */
export function preloadImage(row) {
  return new Promise((resolve) => h("img", { src: getImageUrl(row.id, "large"), onload: resolve, onerror: resolve }));
}

/** Shows the first of `getRows()`. The viewer steps through all of them. @param {() => Row[]} getRows */
export function createSubject(getRows) {
  const [row] = getRows();
  const image = createImage(row, "large");
  image.onload = () => image.style.setProperty("max-height", `${MAX_MAGNIFICATION * image.naturalHeight}px`);
  return h(
    "figure.subject",
    h("button.frame", { "data-key": "z", title: "Enlarge (Z)", onclick: () => openViewer(getRows(), 0) }, image),
    h(
      "figcaption.muted",
      h("bdi", row.path),
      row.part && h("b.part", row.part),
      h("span.taken", row.taken),
      h("a", { href: buildLink("images", { similar: row.id }), "data-key": "f" }, "Show similar"),
    ),
  );
}

/** @param {Question["likely"]} likelyNames @param {(name: string) => unknown} onChoose */
export function createChoices(likelyNames, onChoose) {
  const buttons = likelyNames.map(([name, score], index) => {
    const key = `${index + 1}`;
    return h(
      "button.choice",
      { "data-key": key, "aria-keyshortcuts": key, "data-name": name, onclick: () => onChoose(name) },
      createKeyHint(key),
      h(
        "span.choice-text",
        h("bdi", name),
        h("small.muted", formatPercent(score), isCluster(name) && " · name this cluster…"),
        h("span.meter", h("i", { style: { width: `${100 * score}%` } })),
      ),
      createExampleStrip(name),
    );
  });
  return h("div.choices", buttons);
}

/** The other choices keep their keys and positions, since the user may be about to press one. @param {Element} root */
export function removeObsoleteChoices(root) {
  for (const button of findElements(root, "button[data-name]"))
    if (isNameObsolete(button.dataset.name ?? "")) {
      button.replaceWith(h("span", { style: { height: `${button.offsetHeight}px` } }));
    }
}

/** @param {string} title @param {Question} question */
export function pickImageName(title, { row, likely }) {
  const preview = h("span.frame.preview", createImage(row, "large"));
  return pickName(title, { preview, suggestions: likely.map(([name]) => name) });
}
