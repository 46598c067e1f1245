// The filter toolbar of the image grid.

import { buildLink, h, setChildren } from "../dom.js";
import { compareNames, formatNumber } from "../format.js";
import { session } from "../session.js";

/** @import { Schemas } from "../api.js" */
/** @typedef {Record<string, string | undefined>} Filters As in the URL. An undefined value is no filter. */
/** @typedef {[path: string, count: number][]} DirectoryCounts */
/** @typedef {[value: string | undefined, label: string]} MenuOption */

/** @type {MenuOption[]} */
const ORDER_OPTIONS = [
  [undefined, "Lowest score"],
  ["sure", "Highest score"],
  ["newest", "Newest"],
  ["arrival", "Oldest"],
];
/** @type {MenuOption[]} */
const SOURCE_OPTIONS = [
  [undefined, "Anyone"],
  ["model", "The model"],
  ["person", "A person"],
];

/** @param {Filters} filters @returns {Schemas["ImageFilters"]} */
export function parseFilters({ name, day, folder, search, source, order, low, high, burst, similar, new: isNew }) {
  return {
    name,
    day,
    search,
    directory: folder,
    source: /** @type {Schemas["ImageFilters"]["source"]} */ (source),
    order: /** @type {Schemas["ImageFilters"]["order"]} */ (order ?? "doubtful"),
    scores: low || high ? [Number(low ?? 0) / 100, Number(high ?? 100) / 100] : null,
    burst: burst ? Number(burst) : null,
    similar_to: similar ? Number(similar) : null,
    is_new: isNew ? true : null,
  };
}

/**
 * Creates controls that modify `filters`, and a function that updates the names and counts in their menus.
 * @param {Filters} filters
 * @param {() => unknown} onChange
 */
export function createFilterToolbar(filters, onChange) {
  /** @type {((directoryCounts: DirectoryCounts) => void)[]} */
  const menuUpdaters = [];

  /** @param {string} key @param {string | undefined} value */
  function setFilter(key, value) {
    filters[key] = value;
    onChange();
  }

  /** @param {string} label @param {string} key @param {(directoryCounts: DirectoryCounts) => MenuOption[]} listOptions */
  function createMenu(label, key, listOptions) {
    const select = h("select", { "aria-label": label });
    menuUpdaters.push((directoryCounts) => {
      const options = [...listOptions(directoryCounts)];
      if (!options.some(([value]) => value === filters[key])) options.push([filters[key], "(no longer exists)"]);
      select.onchange = () => setFilter(key, options[select.selectedIndex][0]);
      setChildren(
        select,
        options.map(([value, text]) => h("option", { selected: value === filters[key] }, text)),
      );
    });
    return h("label", label, select);
  }

  /** @param {string} key @param {string} label @param {import("../dom.js").Attributes} attributes */
  function createInput(key, label, attributes) {
    const input = h("input", { "aria-label": label, value: filters[key], ...attributes });
    input.addEventListener(input.type === "search" ? "input" : "change", () =>
      setFilter(key, input.value || undefined),
    );
    return input;
  }

  const scoreBounds = { type: "number", min: 0, max: 100, step: 5 };
  const controls = [
    h("label.search", "File name", createInput("search", "File name", { type: "search", "data-key": "/" })),
    createMenu("Class", "name", listClassOptions),
    createMenu("Day", "day", () => formatCountedOptions(Object.entries(session.status.by_day).reverse())),
    createMenu("Folder", "folder", (counts) => formatCountedOptions(sumSubdirectories(counts))),
    createMenu("Arrived", "new", () => [
      [undefined, "Any time"],
      ["1", `New (${formatNumber(session.status.added)})`],
    ]),
    createMenu("Named by", "source", () => SOURCE_OPTIONS),
    h(
      "label",
      "Score, %",
      h(
        "div.range",
        createInput("low", "Lowest score", { ...scoreBounds, placeholder: 0 }),
        "–",
        createInput("high", "Highest score", { ...scoreBounds, placeholder: 100 }),
      ),
    ),
    !filters.similar && createMenu("First", "order", () => ORDER_OPTIONS),
  ];
  const removalLinks = Object.entries({ burst: "One burst ×", similar: "Similar to the first image ×" }).map(
    ([key, label]) =>
      key in filters && h("a.button", { href: buildLink("images", { ...filters, [key]: null }) }, label),
  );
  /** @param {DirectoryCounts} directoryCounts */
  function updateMenus(directoryCounts) {
    for (const updateMenu of menuUpdaters) updateMenu(directoryCounts);
  }
  return { element: h("div.toolbar", controls, removalLinks), updateMenus };
}

function listClassOptions() {
  const { classes, unread } = session.status;
  const options = formatCountedOptions(classes.toSorted(compareNames).map((info) => [info.name, info.size]));
  if (unread) options.push(["", `Not readable (${formatNumber(unread)})`]);
  return options;
}

/** @param {[string, number][]} counts @returns {MenuOption[]} */
function formatCountedOptions(counts) {
  const options = counts.map(
    ([value, count]) => /** @type {MenuOption} */ ([value, `${value} (${formatNumber(count)})`]),
  );
  return [[undefined, "All"], ...options];
}

/** A directory's count includes its subdirectories, as the filter does. @param {DirectoryCounts} counts */
function sumSubdirectories(counts) {
  /** @type {Map<string, number>} */
  const totals = new Map();
  for (const [path, count] of counts) {
    const parts = path ? path.split("/") : [];
    for (const depth of parts.keys()) {
      const ancestor = parts.slice(0, depth + 1).join("/");
      totals.set(ancestor, (totals.get(ancestor) ?? 0) + count);
    }
  }
  return [...totals];
}
