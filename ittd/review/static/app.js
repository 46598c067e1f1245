// The entry point: routing, the header, and polling for changes by other tabs and processes.

import { RequestError } from "./api.js";
import { closeOnBackdropClick, createButton, createNotice, findElements, getElement, h, setChildren } from "./dom.js";
import { formatCount, formatNumber } from "./format.js";
import { installInputHandlers } from "./input.js";
import { clearToast, refreshStatus, refreshStatusQuietly, session, showToast, undoLastAnswer } from "./session.js";
import { renderClasses } from "./views/classes.js";
import { renderExports } from "./views/exports.js";
import { renderHistory } from "./views/history.js";
import { renderImages } from "./views/images.js";
import { renderQuestions } from "./views/questions.js";
import { renderSpotCheck } from "./views/spot-check.js";

/** @import { Route, View } from "./session.js" */

/** @type {Record<string, (root: HTMLElement, route: Route) => Promise<View>>} */
const VIEW_RENDERERS = {
  questions: renderQuestions,
  classes: renderClasses,
  images: renderImages,
  check: renderSpotCheck,
  history: renderHistory,
  export: renderExports,
};
const POLL_INTERVAL_MS = 4000;
const PENDING_POLL_INTERVAL_MS = 700;

/** The caches of the views, by the key of their history entry. @type {Map<number, Route["cache"]>} */
const viewCaches = new Map();
/** @type {Route["cache"]} */
let currentCache = {};
let displayedState = "";
let pollTimer = 0;

async function renderRoute() {
  const [requestedName, query] = location.hash.slice(1).split("?");
  const name = Object.hasOwn(VIEW_RENDERERS, requestedName) ? requestedName : "questions";
  for (const link of findElements(document, "nav a"))
    link.ariaCurrent = link.matches(`[href="#${name}"]`) ? "page" : null;
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  if (session.view) currentCache.scrollY = scrollY;
  if (!history.state) history.replaceState({ key: Math.random() }, "");
  const cache = viewCaches.get(history.state.key) ?? {};
  viewCaches.set(history.state.key, cache);
  currentCache = cache;

  const root = h("section", { class: name }, h("p.loading", "Loading…"));
  session.view = null;
  clearToast();
  setChildren(getElement("main"), root).focus({ preventScroll: true });
  try {
    await refreshStatus();
    const initialState = displayedState;
    const view = await VIEW_RENDERERS[name](root, {
      parameters: Object.fromEntries(new URLSearchParams(query)),
      cache,
    });
    if (!root.isConnected) return;
    session.view = view;
    scrollTo(0, cache.scrollY ?? 0);
    if (initialState !== displayedState) view.onChange?.();
  } catch (error) {
    if (!(error instanceof RequestError)) throw error;
    const retry = createButton("Try again", "r", renderRoute);
    setChildren(root, createNotice("This view cannot be shown", h("p", error.message), retry));
  }
}

function renderStatus() {
  const { project, rows, answered, pending, version, end, classes } = session.status;
  const clusterCount = classes.filter((info) => info.kind === "group").length;
  document.title = `${project} · ittd review`;
  setChildren(getElement("#project"), project);
  setChildren(getElement("#clusters"), formatNumber(clusterCount)).hidden = !clusterCount;
  const totals = setChildren(
    getElement("#totals"),
    `${formatCount(rows, "image")} · ${formatNumber(answered)} labelled`,
  );
  totals.classList.toggle("pending", pending > 0);
  totals.title = pending ? `${formatCount(pending, "image")} still to be updated` : "";
  getElement("#undo").toggleAttribute("disabled", !session.undoStack.length);

  const previousState = displayedState;
  displayedState = String([version, end, pending > 0, classes.map((info) => info.size)]);
  if (previousState !== displayedState) session.view?.onChange?.();
  schedulePoll(pending ? PENDING_POLL_INTERVAL_MS : POLL_INTERVAL_MS);
}

/** @param {number} delay In milliseconds. */
function schedulePoll(delay) {
  clearTimeout(pollTimer);
  pollTimer = setTimeout(() => {
    schedulePoll(POLL_INTERVAL_MS);
    if (!document.hidden && !session.runningAction) refreshStatusQuietly();
  }, delay);
}

/** @param {string} theme `light`, `dark`, or an empty string for the system's theme. */
function setTheme(theme) {
  document.documentElement.style.colorScheme = theme;
  localStorage.setItem("theme", theme);
}

const helpDialog = /** @type {HTMLDialogElement} */ (getElement("#keys"));
closeOnBackdropClick(helpDialog);
getElement("#help").onclick = () => helpDialog.showModal();
getElement("#undo").onclick = undoLastAnswer;
getElement("#lighten").onclick = () => {
  getElement("#lighten").ariaPressed = String(document.body.classList.toggle("lightened"));
};
getElement("#theme").onclick = () => {
  const isSystemDark = matchMedia("(prefers-color-scheme: dark)").matches;
  setTheme(localStorage.getItem("theme") ? "" : isSystemDark ? "light" : "dark");
};
setTheme(localStorage.getItem("theme") ?? "");
history.scrollRestoration = "manual";
session.addEventListener("status", renderStatus);
addEventListener("hashchange", renderRoute);
document.addEventListener("visibilitychange", () => schedulePoll(0));
addEventListener("unhandledrejection", (event) => {
  showToast(h("p", event.reason.message), true);
  if (event.reason instanceof RequestError) event.preventDefault();
});
installInputHandlers();
renderRoute();
