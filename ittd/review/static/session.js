// The state of this tab: the project's status, the running action and the undo stack.

import { ConflictError, callApi, RequestError } from "./api.js";
import { createButton, getElement, h, setChildren } from "./dom.js";
import { describeMoves, IGNORE } from "./format.js";

/** @import { Change, Schemas } from "./api.js" */
/** @import { Content } from "./dom.js" */

/**
 * An answer that this tab gave.
 * @typedef {object} UndoEntry
 * @property {Change} change
 * @property {"question" | "spot-check"} [origin]
 * @property {number} [imageId] The image that was asked about.
 */

/**
 * The callbacks of the displayed view.
 * @typedef {object} View
 * @property {() => unknown} [onChange] The project has changed, possibly in another tab or process.
 * @property {() => unknown} [onConflict] An answer was refused because the view was out of date.
 * @property {(entry: UndoEntry) => unknown} [onUndo]
 * @property {() => unknown} [onMovesLoaded] The effect of an answer in the undo stack has arrived.
 */

/**
 * What a view is opened with.
 * @typedef {object} Route
 * @property {Record<string, string>} parameters The query of the URL's fragment.
 * @property {Record<string, any>} cache Kept with the browser's history entry, so that Back restores the view.
 */

const TOAST_TIMEOUT_MS = 8000;
const REACTION_TIME_MS = 200; // input that comes sooner after a redraw was meant for the previous content
const MAX_UNDO_DEPTH = 500;
const UNDO_STORAGE_KEY = `undo ${location.pathname}`; // the path differs for each start of the server

/** Dispatches `status` after each new status. */
class Session extends EventTarget {
  /** Loaded before the first view opens. @type {Schemas["StatusResponse"]} */
  status = /** @type {any} */ (null);
  /** @type {View | null} */
  view = null;
  /** @type {UndoEntry[]} */
  undoStack = JSON.parse(sessionStorage.getItem(UNDO_STORAGE_KEY) ?? "[]");
  /** Resolves when the running action has ended; null if there is none. @type {Promise<void> | null} */
  runningAction = null;
}

export const session = new Session();
let toastTimer = 0;
let statusRequestCount = 0;

export async function refreshStatus() {
  const requestNumber = ++statusRequestCount;
  const status = await callApi("get_status");
  if (requestNumber !== statusRequestCount && session.status) return;
  session.status = status;
  session.dispatchEvent(new Event("status"));
}

/** Refreshes the status without reporting a failure, which `callApi` shows in the offline banner. */
export const refreshStatusQuietly = () => refreshStatus().catch(() => {});

/** Whether a class or cluster that the page displays has since been renamed or removed. @param {string} name */
export const isNameObsolete = (name) =>
  name !== IGNORE && !session.status.classes.some((info) => info.name === name && info.kind !== "ignored");

export const clearToast = () => setChildren(getElement("#toast"));

/** @param {Content} content An error stays until it is closed. */
export function showToast(content, isError = false) {
  const close = h("button.quiet", { onclick: clearToast, "aria-label": "Close" }, "×");
  setChildren(getElement("#toast"), h("div", { class: isError && "error" }, content, close));
  clearTimeout(toastTimer);
  if (!isError) toastTimer = setTimeout(clearToast, TOAST_TIMEOUT_MS);
}

/** @param {Change} change */
export function announceChange(change) {
  const summary = h("p", h("b", change.text), h("span.muted", { "data-answer": change.answer }, describeMoves(change)));
  showToast([summary, createButton("Undo", null, undoLastAnswer)]);
}

function saveUndoStack() {
  sessionStorage.setItem(UNDO_STORAGE_KEY, JSON.stringify(session.undoStack.slice(-MAX_UNDO_DEPTH)));
}

/** Loads and displays the effect of `change`. @param {Change} change */
async function loadMoves(change) {
  change.moves = await callApi("count_moves", { answer: change.answer });
  saveUndoStack();
  document.querySelector(`#toast [data-answer="${change.answer}"]`)?.replaceChildren(describeMoves(change));
  session.view?.onMovesLoaded?.();
}

/** Runs `action` unless another is running. input.js blocks all input meanwhile. @param {() => Promise<void>} action */
async function runExclusively(action) {
  if (session.runningAction) return;
  const { promise, resolve } = /** @type {PromiseWithResolvers<void>} */ (Promise.withResolvers());
  session.runningAction = promise;
  document.body.ariaBusy = "true";
  try {
    await action();
  } catch (error) {
    if (!(error instanceof RequestError)) throw error;
    showToast(h("p", error.message), true);
    if (error instanceof ConflictError) await refreshStatus().then(session.view?.onConflict);
  } finally {
    saveUndoStack();
    await Promise.all([refreshStatusQuietly(), new Promise((done) => setTimeout(done, REACTION_TIME_MS))]);
    session.runningAction = document.body.ariaBusy = null;
    resolve();
  }
}

/**
 * Saves one answer, and then passes its result to `onSaved`.
 * @param {() => Promise<Change>} sendRequest
 * @param {(change: Change) => unknown} onSaved
 * @param {Omit<UndoEntry, "change">} context
 */
export function submitAnswer(sendRequest, onSaved = announceChange, context = {}) {
  return runExclusively(async () => {
    const change = await sendRequest();
    session.undoStack.push({ change, ...context });
    clearToast();
    await onSaved(change);
    // The delay lets the next question's thumbnails load first. A spot check displays no effect.
    if (context.origin !== "spot-check") setTimeout(loadMoves, REACTION_TIME_MS, change);
  });
}

export function undoLastAnswer() {
  return runExclusively(async () => {
    const entry = session.undoStack.at(-1);
    if (!entry) return;
    const change = await callApi("undo_answer", { answer: entry.change.answer }).catch((error) => {
      if (error instanceof ConflictError) session.undoStack.pop(); // it was undone elsewhere
      throw error;
    });
    session.undoStack.pop();
    showToast(h("p", h("b", change.text)));
    await session.view?.onUndo?.(entry);
  });
}
