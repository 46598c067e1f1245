// Text for numbers, times, names and rows.

/** @import { Change, Row } from "./api.js" */

export const IGNORE = "ignore";
export const UNMATCHED = "unmatched";
const MAX_LISTED_MOVES = 3;

/** @param {string} name */
export const isCluster = (name) => /^new_\d+$/.test(name);

/** Whether `name` can be given to an image as its label. @param {string} name */
export const isClassName = (name) => Boolean(name) && name !== UNMATCHED && !isCluster(name);

/** Returns `ignore` for an ignored row, and an empty string for one without a prediction. @param {Row} row */
export const getRowName = (row) => row.name || (row.error ? "" : IGNORE);

/** Normalizes a name for searching. The server decides which names are equal. @param {string} name */
export const normalizeName = (name) =>
  name
    .normalize("NFC")
    .toLowerCase()
    .replace(/[_\s]+/g, " ")
    .trim();

/** @param {{name: string}} a @param {{name: string}} b */
export const compareNames = (a, b) => a.name.localeCompare(b.name, undefined, { numeric: true });

/** @param {number} value */
export const formatNumber = (value) => Math.round(value).toLocaleString("en");

/** @param {number} count @param {string} noun */
export const formatCount = (count, noun, plural = `${noun}s`) =>
  `${formatNumber(count)} ${count === 1 ? noun : plural}`;

/** @param {number} share */
export const formatPercent = (share) => (share > 0 && share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`);

/** @param {number} seconds Since the Unix epoch. */
export const formatTimestamp = (seconds) =>
  new Date(1000 * seconds).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

/** @param {Change} change */
export const countMovedImages = (change) => (change.moves ?? []).reduce((sum, [, , count]) => sum + count, 0);

/** @param {Change} change */
export function describeMoves(change) {
  if (!change.moves) return "…";
  if (!change.moves.length) return "Few or no other images changed.";
  const moves = change.moves.map(([from, to, count]) => `${formatNumber(count)} ${from} → ${to}`);
  if (moves.length > MAX_LISTED_MOVES) moves.splice(MAX_LISTED_MOVES, Infinity, "…");
  return `About ${formatCount(countMovedImages(change), "image")} changed: ${moves.join(", ")}`;
}
