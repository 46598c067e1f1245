// A card for every class and unnamed cluster.

import { callApi } from "../api.js";
import { confirmAction, createClassPreview, editClassKind } from "../class-dialogs.js";
import { buildLink, createBarChart, createButton, createNotice, findElements, h, setChildren } from "../dom.js";
import { compareNames, formatCount, formatNumber, formatTimestamp, IGNORE, normalizeName } from "../format.js";
import { pickName } from "../picker.js";
import { refreshStatus, session, submitAnswer } from "../session.js";
import { createExampleStrip } from "../thumbnails.js";

/** @import { ClassInfo } from "../api.js" */
/** @import { Route, View } from "../session.js" */
/** @typedef {ReturnType<typeof dividePeriods>} Periods */

const MAX_PERIOD_COUNT = 30;
const DAY_MS = 86_400_000;
/** @type {Record<string, (a: ClassInfo, b: ClassInfo) => number>} */
const COMPARATORS = {
  Largest: (a, b) => b.size - a.size,
  Smallest: (a, b) => a.size - b.size,
  "Most new images": (a, b) => b.added - a.added,
  "A to Z": compareNames,
};
/** @type {Record<string, (info: ClassInfo) => boolean>} */
const SECTIONS = {
  "Without a name": ({ kind }) => kind === "group" || kind === "unmatched",
  Classes: ({ kind, size }) => (kind === "trained" || kind === "named") && size > 0,
  "Classes without images": ({ kind, size }) => (kind === "trained" || kind === "named") && size === 0,
  Ignored: ({ kind }) => kind === "ignored",
};

/** @param {HTMLElement} root @param {Route} route @returns {Promise<View>} */
export async function renderClasses(root, { parameters, cache }) {
  const searchInput = h("input", {
    type: "search",
    placeholder: "Find a class  /",
    "aria-label": "Find a class",
    "data-key": "/",
    value: parameters.search,
  });
  const orderSelect = h(
    "select",
    { "aria-label": "Order" },
    Object.keys(COMPARATORS).map((name) => h("option", { selected: name === parameters.order }, name)),
  );
  const [news, list] = [h("div.news"), h("div")];
  let response = await callApi("list_classes");

  // Cards keep their positions while their counts change.
  function sortCards() {
    const sorted = response.classes.toSorted(COMPARATORS[orderSelect.value]);
    cache.positions = new Map(sorted.map((info, position) => [info.name, position]));
  }

  function renderCards() {
    const getCells = () => findElements(list, "[data-cell]");
    const focusedIndex = getCells().findIndex((cell) => cell.parentNode?.contains(document.activeElement));
    const matches = response.classes
      .filter((info) => normalizeName(info.name).includes(normalizeName(searchInput.value)))
      .sort((a, b) => (cache.positions.get(a.name) ?? -1) - (cache.positions.get(b.name) ?? -1));
    const periods = dividePeriods(Object.keys(session.status.by_day));
    const sections = Object.entries(SECTIONS).map(([title, isMember]) => {
      const cards = matches.filter(isMember).map((info) => createCard(info, periods, response.version));
      return (
        cards.length > 0 && [h("h2", title, " ", h("span.muted", formatNumber(cards.length))), h("div.cards", cards)]
      );
    });
    setChildren(list, sections, !matches.length && createNotice("No class matches"));
    setChildren(news, createNews(reloadClasses));
    if (focusedIndex >= 0) (getCells()[focusedIndex] ?? getCells().at(-1))?.focus({ preventScroll: true });
  }

  async function reloadClasses() {
    response = await callApi("list_classes");
    renderCards();
  }

  function applyControls() {
    const link = buildLink("classes", { search: searchInput.value || null, order: orderSelect.value });
    history.replaceState(history.state, "", link);
    sortCards();
    renderCards();
  }

  searchInput.oninput = orderSelect.onchange = applyControls;
  searchInput.onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    findElements(list, "[data-cell]")[0]?.focus();
  };
  if (!cache.positions) sortCards();
  renderCards();
  setChildren(root, h("div.toolbar", news, searchInput, orderSelect), list);
  return { onChange: reloadClasses, onConflict: reloadClasses };
}

/** @param {() => Promise<void>} reloadClasses */
function createNews(reloadClasses) {
  const { reviewed, added, classes, unread, end, offline } = session.status;
  const clusterCount = classes.filter((info) => info.is_new).length;
  const markReviewed = () => callApi("mark_reviewed", { end }).then(refreshStatus).then(reloadClasses);
  const offlineCount = Object.values(offline).reduce((sum, count) => sum + count, 0);
  const hasNews = added + clusterCount > 0;
  const imageLink = h("a", { href: buildLink("images", { new: 1 }) }, formatCount(added, "new image"));
  const summary = hasNews ? [imageLink, `, ${formatCount(clusterCount, "new cluster")}.`] : "nothing new.";
  return [
    reviewed === null
      ? h("span", `First visit: ${formatCount(added, "image")}.`)
      : h("span", `Since ${formatTimestamp(reviewed)}: `, h("b", summary)),
    hasNews && createButton("Mark as seen", null, markReviewed, { class: "quiet" }),
    unread > 0 && h("a", { href: buildLink("images", { name: "" }) }, `${formatNumber(unread)} not readable`),
    offlineCount > 0 &&
      h("span.warning", `${formatCount(offlineCount, "file")} offline, so their images may be missing.`),
  ];
}

/** Divides the span of `days` into at most `MAX_PERIOD_COUNT` periods of equal length. @param {string[]} days */
function dividePeriods(days) {
  const startTime = Date.parse(days[0]);
  const dayCount = (Date.parse(days[days.length - 1]) - startTime) / DAY_MS + 1;
  const length = Math.ceil(dayCount / MAX_PERIOD_COUNT);
  const formatDay = (/** @type {number} */ offset) =>
    new Date(startTime + Math.min(offset, dayCount - 1) * DAY_MS).toISOString().slice(0, 10);
  const titles = Array.from(
    { length: Math.ceil(dayCount / length) },
    (_, index) => formatDay(index * length) + (length > 1 ? ` to ${formatDay((index + 1) * length - 1)}` : ""),
  );
  return {
    titles,
    getIndex: (/** @type {string} */ day) => Math.floor((Date.parse(day) - startTime) / DAY_MS / length),
  };
}

/** @param {ClassInfo} info @param {Periods} periods */
function createTimeline(info, { titles, getIndex }) {
  const counts = titles.map(() => 0);
  for (const [day, count] of Object.entries(info.by_day)) if (getIndex(day) in counts) counts[getIndex(day)] += count;
  const bars = counts.map((value, index) => ({ value, title: `${titles[index]}: ${formatCount(value, "image")}` }));
  return createBarChart(bars, "Images over time");
}

/** @param {ClassInfo} info @param {Periods} periods @param {number} version */
function createCard(info, periods, version) {
  const { name, size, nearest } = info;
  const newsBadge = h(
    "a.badge",
    { href: buildLink("images", { name, new: 1 }), title: "Show the new images" },
    info.is_new ? "new" : `+${formatNumber(info.added)}`,
  );
  const nearestLinks = nearest.map((other, index) => [
    index > 0 && ", ",
    h("a", { href: buildLink("images", { name: other }), tabindex: -1 }, other),
  ]);
  return h(
    "article.card",
    { "data-scope": true, "aria-label": name },
    h(
      "a",
      { href: buildLink("images", { name }), "data-cell": true },
      size > 0 && createExampleStrip(name),
      h("h3", h("bdi", name)),
    ),
    h(
      "div.row",
      h(
        "span.muted.counts",
        h("span", formatCount(size, "image"), info.answered > 0 && ` · ${formatNumber(info.answered)} labelled`),
        session.status.reviewed !== null && info.added > 0 && newsBadge,
        info.is_private && h("span.badge.private", "private"),
      ),
      size > 0 && periods.titles.length > 1 && createTimeline(info, periods),
    ),
    nearest.length > 0 && h("p.nearest.muted", { title: nearest.join(", ") }, "Near ", nearestLinks),
    h("div.actions", createActions(info, version)),
  );
}

/** @param {ClassInfo} info @param {number} version The project's version when `info` was read. */
function createActions(info, version) {
  const { name, kind, size } = info;
  const request = { name, expected_version: version };
  const isCluster = kind === "group";

  /** @param {string} label @param {string} key @param {() => unknown} onclick */
  const createAction = (label, key, onclick, className = "quiet") =>
    h("button", { class: className, "data-key": key, title: `${label} (${key.toUpperCase()})`, onclick }, label);

  /** @param {(preview: HTMLElement) => Promise<string | false | null>} askName */
  async function renameClass(askName) {
    const preview = createClassPreview(name);
    const newName = await askName(preview.element);
    if (!newName) return;
    await submitAnswer(async () =>
      callApi("rename_class", { ...request, new_name: newName, shown_ids: await preview.getShownIds() }),
    );
  }

  /** @param {string} title @param {boolean} allowsNew */
  const pickNewName = (title, allowsNew) =>
    renameClass((preview) => pickName(title, { preview, currentName: name, suggestions: info.nearest, allowsNew }));

  /** @param {"split_class" | "dismiss_cluster"} operation @param {string} verb @param {string} explanation */
  async function submitIfConfirmed(operation, verb, explanation) {
    if (await confirmAction(`${verb} ${name}?`, verb, h("p.muted", explanation), createClassPreview(name).element))
      await submitAnswer(() => callApi(operation, request));
  }

  function ignoreClass() {
    const explanation = h("p.muted", "These images, and later ones like them, get no name in the table.");
    return renameClass(
      async (preview) => (await confirmAction(`Ignore ${name}?`, "Ignore", explanation, preview)) && IGNORE,
    );
  }

  async function setClassKind() {
    const settings = await editClassKind(info);
    if (settings) await submitAnswer(() => callApi("set_class_kind", { ...request, ...settings }));
  }

  if (kind === "unmatched") return h("span.muted", "These images fit no class and no cluster.");
  if (kind === "ignored")
    return (
      name !== IGNORE && createAction("Bring back", "b", () => submitAnswer(() => callApi("restore_class", request)))
    );
  const splitClass = () =>
    submitIfConfirmed("split_class", "Split", "The smaller of its two main parts becomes a cluster.");
  const dismissCluster = () => submitIfConfirmed("dismiss_cluster", "Dismiss", "Each image gets its next best class.");
  return [
    isCluster
      ? createAction("Name", "n", () => pickNewName(`Name ${name}`, true), "primary")
      : createAction("Rename", "n", () => pickNewName(`Rename ${name}`, true)),
    createAction("Merge", "m", () => pickNewName(`Merge ${name} into`, false)),
    size > 1 && createAction("Split", "p", splitClass),
    createAction("Ignore", "x", ignoreClass),
    isCluster ? createAction("Dismiss", "d", dismissCluster) : createAction("Kind", "k", setClassKind),
  ];
}
