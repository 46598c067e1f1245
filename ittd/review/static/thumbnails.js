// Images of rows, and strips of a class's typical images.

import { callApi } from "./api.js";
import { h, setChildren } from "./dom.js";

/** @import { Row } from "./api.js" */

const STRIP_LENGTH = 4;

/** @param {number} id @param {"small" | "large" | "full"} size */
export const getImageUrl = (id, size, isWholeFrame = false) =>
  `images/${id}/${size}${isWholeFrame ? "?whole=true" : ""}`;

/**
 * @param {Pick<Row, "id" | "path">} row
 * @param {"small" | "large" | "full"} size
 * @param {boolean} isWholeFrame For a box, show the whole frame instead of the crop.
 */
export function createImage(row, size = "small", isWholeFrame = false) {
  const priority = size === "small" ? { loading: "lazy" } : { fetchpriority: "high" };
  const image = h("img", {
    ...priority,
    src: getImageUrl(row.id, size, isWholeFrame),
    alt: row.path,
    draggable: "false",
  });
  image.onerror = () => image.replaceWith(h("span.missing", { title: row.path }, "No image"));
  return image;
}

/** @param {Pick<Row, "id" | "path">} row */
export const createThumbnail = (row) => h("span.frame", createImage(row));

/** The latest examples of each class, displayed until current ones arrive. @type {Map<string, Row[]>} */
const cachedExamples = new Map();

const stripObserver = new IntersectionObserver(
  async (entries) => {
    const strips = entries.filter((entry) => entry.isIntersecting).map((entry) => entry.target);
    for (const { target } of entries)
      if (!target.isConnected || strips.includes(target)) stripObserver.unobserve(target);
    if (!strips.length) return;
    const names = strips.map((strip) => strip.getAttribute("data-name") ?? "");
    const examples = await callApi("get_examples", { names, count: STRIP_LENGTH });
    const joinIds = (/** @type {Row[]} */ rows = []) => rows.map((row) => row.id).join();
    for (const [index, rows] of examples.entries()) {
      const isDisplayed = strips[index].firstChild && joinIds(rows) === joinIds(cachedExamples.get(names[index]));
      if (!isDisplayed) setChildren(strips[index], rows.map(createThumbnail));
      cachedExamples.set(names[index], rows);
    }
  },
  { rootMargin: "300px" },
);

/**
 * Creates a strip of typical images of a class, which loads when it scrolls into view.
 * @param {string} name
 * @param {boolean} acceptsCached Make no request if earlier examples are cached.
 */
export function createExampleStrip(name, acceptsCached = false) {
  const strip = h("span.examples", { "aria-hidden": "true", "data-name": name });
  if (!(acceptsCached && cachedExamples.has(name))) stripObserver.observe(strip);
  return setChildren(strip, cachedExamples.get(name)?.map(createThumbnail));
}
