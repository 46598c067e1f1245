// Keyboard shortcuts, and the filters that keep input from reaching content that the user has not yet seen.
//
// data-key         The key that activates this control.
// data-scope       A card or tile. Its controls receive keys only while it has the focus.
// data-cell        An element among which the arrow keys move the focus.
// data-repeatable  Controls that save nothing and so accept the second click of a double click.

import { findElements, getElement } from "./dom.js";
import { session } from "./session.js";

/** @type {Record<string, number>} */
const ARROW_STEPS = { arrowleft: -1, arrowright: 1, arrowup: -1, arrowdown: 1 };
const DOUBLE_TAP_MS = 400;
const DOUBLE_TAP_PIXELS = 30;
const ROW_TOLERANCE_PIXELS = 2;
// These keys wait for a running action. N only opens the name picker, and U refers to that very action.
const DEFERRED_KEYS = ["n", "u"];

/** The deferred key, followed by the characters that were typed after it. @type {string[]} */
let bufferedKeys = [];
/** @type {MouseEvent | null} */
let previousClick = null;

/** Searches the open dialog; without one, the focused scope and then everything outside scopes. @param {string} key */
function findControl(key) {
  const selector = `[data-key="${CSS.escape(key)}"]:not(:disabled)`;
  const dialog = document.querySelector("dialog[open]");
  if (dialog && key !== "l") return findElements(dialog, selector)[0]; // lightening also applies inside dialogs
  return (
    findElements(document.activeElement?.closest("[data-scope]"), selector)[0] ??
    findElements(document, selector).find((control) => !control.closest("[data-scope]"))
  );
}

/** @param {HTMLElement[]} cells @param {HTMLElement} origin @param {string} key */
function findAdjacentCell(cells, origin, key) {
  const [index, step] = [cells.indexOf(origin), ARROW_STEPS[key]];
  if (key === "arrowleft" || key === "arrowright") return cells[index + step];
  const originBox = origin.getBoundingClientRect();
  let nearest;
  for (let other = index + step; cells[other]; other += step) {
    const { top, left } = cells[other].getBoundingClientRect();
    if (Math.abs(top - originBox.top) < ROW_TOLERANCE_PIXELS) continue;
    if (nearest && Math.abs(top - nearest.top) >= ROW_TOLERANCE_PIXELS) break;
    const distance = Math.abs(left - originBox.left);
    if (!nearest || distance < nearest.distance) nearest = { cell: cells[other], top, distance };
  }
  return nearest?.cell;
}

/** With Shift, also selects the tiles that the focus leaves and enters. @param {KeyboardEvent} event @param {string} key */
function moveFocus(event, key) {
  const cells = findElements(document, "main [data-cell]");
  const [origin] = findElements(document.activeElement?.closest("[data-scope]"), "[data-cell]");
  const target = origin
    ? findAdjacentCell(cells, origin, key)
    : cells.find((cell) => cell.getBoundingClientRect().top > 0);
  if (!target) return;
  event.preventDefault();
  if (event.shiftKey) for (const cell of [origin, target]) if (cell?.ariaPressed === "false") cell.click();
  target.focus();
}

/** Returns the `data-key` that `event` stands for, or null for a browser shortcut. @param {KeyboardEvent} event */
function parseKey(event) {
  if ((event.ctrlKey || event.metaKey) && event.key === "z") return "u";
  if (event.ctrlKey || event.metaKey || event.altKey) return null;
  if (event.key === "/" || event.key === "?") return event.key;
  return event.code.match(/^Digit([1-5])$/)?.[1] ?? event.key.toLowerCase(); // some layouts need Shift for digits
}

/** @param {KeyboardEvent} event @param {string} key */
async function deferKey(event, key) {
  if (event.repeat) return;
  if (bufferedKeys.length) {
    if (event.key.length === 1) bufferedKeys.push(event.key);
  } else if (DEFERRED_KEYS.includes(key)) {
    bufferedKeys = [key];
    await session.runningAction;
    const text = bufferedKeys.splice(0).slice(1).join("");
    findControl(key)?.click();
    const input = document.querySelector(".picker input");
    if (input instanceof HTMLInputElement) {
      input.value = text;
      input.dispatchEvent(new Event("input"));
    }
  }
}

/** @param {KeyboardEvent} event */
function handleKeyDown(event) {
  const key = parseKey(event);
  if (key === null) return;
  const isInDialog = document.querySelector("dialog[open]") !== null;
  if (event.target instanceof Element && event.target.matches("input, select")) {
    if (key === "escape" && !isInDialog) getElement("main").focus();
    return;
  }
  const control = findControl(key);
  if (session.runningAction && (bufferedKeys.length || !control?.closest("nav"))) {
    if (control || key.length === 1) event.preventDefault();
    deferKey(event, key);
  } else if (control) {
    event.preventDefault();
    if (control.matches("input, select")) control.focus();
    else if (!event.repeat || key in ARROW_STEPS) control.click(); // a held key must answer only once
  } else if (key === "enter" && event.repeat) event.preventDefault();
  else if (key in ARROW_STEPS && !isInDialog) moveFocus(event, key);
}

/** Touch screens do not all count clicks in `detail`. @param {MouseEvent} event */
function isSecondClick(event) {
  if (event.detail > 1) return true;
  if (!previousClick || !matchMedia("(pointer: coarse)").matches) return false;
  const distance = Math.hypot(event.clientX - previousClick.clientX, event.clientY - previousClick.clientY);
  return event.timeStamp - previousClick.timeStamp < DOUBLE_TAP_MS && distance < DOUBLE_TAP_PIXELS;
}

/** The first click of a double click may move another control under the pointer. @param {MouseEvent} event */
function filterClick(event) {
  if (!(event.target instanceof Element)) return;
  const isRepeated = event.detail > 0 && isSecondClick(event) && !event.target.closest("[data-repeatable]");
  previousClick = event;
  if (isRepeated || (session.runningAction && !event.target.closest("nav"))) {
    event.preventDefault();
    event.stopPropagation();
  }
}

export function installInputHandlers() {
  document.addEventListener("keydown", handleKeyDown);
  document.addEventListener("click", filterClick, { capture: true });
}
