// A grid of selectable thumbnails.

import { h, setChildren } from "./dom.js";
import { formatPercent, getRowName } from "./format.js";
import { createThumbnail } from "./thumbnails.js";
import { openViewer } from "./viewer.js";

/** @import { Row } from "./api.js" */

const MIN_VISIBLE_FRACTION = 0.6;

export class TileGrid {
  /** The buttons that have been on screen. Only these can be selected in bulk. @type {Set<Element>} */
  #seenButtons = new Set();
  #anchorIndex = 0;

  /**
   * @param {Row[]} rows
   * @param {() => void} onSelectionChange
   * @param {object} options
   * @param {string} [options.filterName] The name by which `rows` were selected. Captions omit it.
   * @param {boolean} [options.locksLabelled] Rows that a person has labelled cannot be selected.
   * @param {number} [options.coveredHeight] The pixels at the bottom of the window that a toolbar covers.
   */
  constructor(rows, onSelectionChange, { filterName, locksLabelled = false, coveredHeight = 0 } = {}) {
    this.rows = rows;
    this.onSelectionChange = onSelectionChange;
    this.filterName = filterName;
    this.locksLabelled = locksLabelled;
    this.buttons = rows.map((row, index) => this.#createTileButton(row, index));
    const tiles = this.buttons.map((button, index) =>
      h("div.tile", { "data-scope": true }, button, this.#createZoomButton(index)),
    );
    this.element = h("div.tiles", { "data-repeatable": true }, tiles);
    this.observer = new IntersectionObserver((entries) => this.#recordVisibility(entries), {
      threshold: MIN_VISIBLE_FRACTION,
      rootMargin: `0px 0px -${coveredHeight}px`,
    });
    for (const button of this.buttons) this.observer.observe(button);
    this.#renderCaptions();
  }

  get selectedRows() {
    return this.rows.filter((_, index) => this.buttons[index].ariaPressed === "true");
  }

  /** Shows the current names. Each tile keeps its position. @param {Row[]} currentRows */
  updateRows(currentRows) {
    const rowsById = new Map(currentRows.map((row) => [row.id, row]));
    this.rows = this.rows.map((row) => rowsById.get(row.id) ?? row);
    this.#renderCaptions();
  }

  /** Adds the rows that satisfy `predicate` and have been on screen. @param {(row: Row) => boolean} predicate */
  selectSeen(predicate = () => true) {
    this.#recordVisibility(this.observer.takeRecords());
    for (const [index, button] of this.buttons.entries())
      if (this.#seenButtons.has(button) && predicate(this.rows[index])) this.#setSelected(index, true);
    this.onSelectionChange();
  }

  clearSelection() {
    for (const index of this.buttons.keys()) this.#setSelected(index, false);
    this.onSelectionChange();
  }

  /** @param {IntersectionObserverEntry[]} entries */
  #recordVisibility(entries) {
    for (const entry of entries)
      if (entry.intersectionRatio >= MIN_VISIBLE_FRACTION) this.#seenButtons.add(entry.target);
  }

  /** @param {number} index @param {boolean} isSelected */
  #setSelected(index, isSelected) {
    this.buttons[index].ariaPressed = String(isSelected && !this.buttons[index].ariaDisabled);
  }

  /** @param {number} index @param {boolean} isRange Select all tiles from the one that was clicked before. */
  #toggleTile(index, isRange) {
    const [first, last] = [index, isRange ? this.#anchorIndex : index].sort((a, b) => a - b);
    const isSelected = isRange || this.buttons[index].ariaPressed !== "true";
    for (let other = first; other <= last; other++) this.#setSelected(other, isSelected);
    this.#anchorIndex = index;
    this.onSelectionChange();
  }

  /** @param {Row} row @param {number} index */
  #createTileButton(row, index) {
    const attributes = {
      "data-cell": true,
      tabindex: index ? -1 : 0,
      "aria-pressed": "false",
      title: row.path,
      onclick: (/** @type {MouseEvent} */ event) => this.#toggleTile(index, event.shiftKey),
      ondblclick: () => openViewer(this.rows, index),
    };
    return h("button.tile-button", attributes, createThumbnail(row), h("div.caption"));
  }

  /** @param {number} index */
  #createZoomButton(index) {
    const attributes = { "data-key": "z", tabindex: -1, "aria-label": "Enlarge", title: "Enlarge (Z)" };
    return h("button.zoom", { ...attributes, onclick: () => openViewer(this.rows, index) }, "⤢");
  }

  #renderCaptions() {
    for (const [index, row] of this.rows.entries()) {
      const button = this.buttons[index];
      const [isLabelled, matchesFilter] = [row.source === "person", getRowName(row) === this.filterName];
      const text = (!matchesFilter && getRowName(row)) || row.error;
      const score = row.score !== null && formatPercent(row.score);
      const mark = isLabelled ? h("b.done", { title: "Labelled by a person" }, "✓") : score;
      button.classList.toggle("moved", this.filterName !== undefined && !matchesFilter);
      button.ariaDisabled = this.locksLabelled && isLabelled ? "true" : null;
      if (button.ariaDisabled) this.#setSelected(index, false);
      setChildren(button.children[1], h("bdi", { title: text }, text), h("span", mark));
    }
  }
}
