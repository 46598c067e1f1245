// A filtered part of the table as a grid.

import { callApi } from "../api.js";
import { buildLink, createButton, createNotice, h, setChildren } from "../dom.js";
import { formatCount, formatNumber, getRowName, IGNORE, isClassName, UNMATCHED } from "../format.js";
import { pickName } from "../picker.js";
import { announceChange, isNameObsolete, submitAnswer } from "../session.js";
import { createThumbnail } from "../thumbnails.js";
import { TileGrid } from "../tiles.js";
import { createFilterToolbar, parseFilters } from "./image-filters.js";

/** @import { Change, Row } from "../api.js" */
/** @import { Route, View } from "../session.js" */
/** @import { Filters } from "./image-filters.js" */

const PAGE_SIZE = 96;
const ACTION_BAR_HEIGHT = 96;

/** @param {Row[]} rows */
const getIds = (rows) => rows.map((row) => row.id);

/** @param {HTMLElement} root @param {Route} route @returns {Promise<View>} */
export async function renderImages(root, { parameters, cache }) {
  const browser = new ImageBrowser(root, { ...parameters }, cache);
  const toolbar = createFilterToolbar(browser.filters, () => browser.runSearch());
  const updateMenus = () => callApi("count_directories").then(toolbar.updateMenus);
  await Promise.all([updateMenus(), cache.matches ? browser.loadPage(cache.pageIndex) : browser.runSearch()]);
  setChildren(root, toolbar.element, browser.container, browser.actionBar);
  return {
    onChange: () => Promise.all([updateMenus(), browser.updateRows()]),
    onConflict() {
      browser.grid.clearSelection();
      return browser.updateRows();
    },
  };
}

/** The list of matches stays fixed until the next search, so an answer moves no image to another page. */
class ImageBrowser {
  container = h("div.grid");
  actionBar = h("div.action-bar");
  grid = new TileGrid([], () => {});
  /** The project's version when the displayed rows were read. */
  #version = 0;
  #requestCount = 0;
  #isListOutdated = false;

  /** @param {HTMLElement} root @param {Filters} filters @param {Route["cache"]} cache */
  constructor(root, filters, cache) {
    this.root = root;
    this.filters = filters;
    this.cache = /** @type {{matches: import("../api.js").Schemas["MatchesResponse"], pageIndex: number}} */ (cache);
  }

  async runSearch() {
    if (this.root.isConnected) history.replaceState(history.state, "", buildLink("images", this.filters));
    const requestNumber = ++this.#requestCount;
    const matches = await callApi("find_images", parseFilters(this.filters));
    if (requestNumber !== this.#requestCount) return;
    [this.cache.matches, this.#isListOutdated] = [matches, false];
    await this.loadPage(0);
  }

  /** @param {number} pageIndex */
  async loadPage(pageIndex) {
    const requestNumber = ++this.#requestCount;
    const ids = this.cache.matches.ids.slice(pageIndex * PAGE_SIZE, (pageIndex + 1) * PAGE_SIZE);
    const { rows, version } = await callApi("get_rows", { ids });
    if (requestNumber !== this.#requestCount || !this.root.isConnected) return;
    [this.cache.pageIndex, this.#version] = [pageIndex, version];
    const options = { filterName: this.filters.name, coveredHeight: ACTION_BAR_HEIGHT };
    this.grid = new TileGrid(rows, () => this.#renderActionBar(), options);
    const notice = createNotice("No image matches", h("a.button", { href: "#images" }, "Show all images"));
    setChildren(this.container, rows.length ? this.grid.element : notice);
    this.#renderActionBar();
    scrollTo(0, 0);
  }

  async updateRows() {
    const { grid } = this;
    const [{ rows, version }, matches] = await Promise.all([
      callApi("get_rows", { ids: getIds(grid.rows) }),
      callApi("find_images", parseFilters(this.filters)),
    ]);
    if (grid !== this.grid || version < this.#version) return;
    // A selected row keeps the name that the user is about to confirm, and the version that it was read at.
    const selectedIds = new Set(getIds(grid.selectedRows.filter((row) => !isNameObsolete(getRowName(row)))));
    if (!grid.selectedRows.length) this.#version = version;
    grid.updateRows(rows.filter((row) => !selectedIds.has(row.id)));
    const listedIds = new Set(this.cache.matches.ids);
    this.#isListOutdated = matches.ids.length !== listedIds.size || matches.ids.some((id) => !listedIds.has(id));
    this.#renderActionBar();
  }

  /** @param {() => Promise<Change>} sendRequest */
  #submitAnswer(sendRequest) {
    return submitAnswer(sendRequest, async (change) => {
      this.grid.clearSelection();
      announceChange(change);
      await this.updateRows();
    });
  }

  /** @param {Row[]} rows The selection. */
  #createSelectionActions(rows) {
    const [ids, request] = [getIds(rows), { expected_version: this.#version }];
    const submitLabels = (/** @type {{ids: number[], name: string}[]} */ labels) =>
      this.#submitAnswer(() => callApi("label_images", { ...request, labels }));
    const namedRows = rows.filter((row) => isClassName(getRowName(row)));
    const confirmNames = () =>
      submitLabels([...Map.groupBy(namedRows, getRowName)].map(([name, members]) => ({ name, ids: getIds(members) })));
    async function typeName() {
      const preview = h("span.examples", rows.slice(0, 4).map(createThumbnail));
      const name = await pickName(`Label ${formatCount(ids.length, "image")} as`, {
        preview,
        suggestions: [rows[0].closest],
      });
      if (name) await submitLabels([{ ids, name }]);
    }
    const splitOff = () => this.#submitAnswer(() => callApi("split_class", { ...request, name: rows[0].name, ids }));
    const confirmLabel = namedRows.length < rows.length ? `Confirm ${namedRows.length}` : "Confirm";
    return [
      h("b", `${rows.length} selected`),
      namedRows.length > 0 && createButton(confirmLabel, "y", confirmNames, { class: "primary" }),
      createButton("Label as…", "n", typeName),
      !["", UNMATCHED].includes(rows[0].name) && createButton("Split off", "p", splitOff),
      createButton("Ignore", "x", () => submitLabels([{ ids, name: IGNORE }])),
      createButton("Clear", "escape", () => this.grid.clearSelection(), { class: "quiet" }),
    ];
  }

  #createPagination() {
    const { pageIndex, matches } = this.cache;
    const { ids, duplicate_count: duplicateCount } = matches;
    const [first, last] = [pageIndex * PAGE_SIZE + 1, Math.min((pageIndex + 1) * PAGE_SIZE, ids.length)];
    /** @param {string} label @param {string} key @param {number} index */
    const createPageButton = (label, key, index) =>
      createButton(label, key, () => this.loadPage(index), { disabled: index < 0 || index * PAGE_SIZE >= ids.length });
    return h(
      "div.actions",
      { "data-repeatable": true },
      h(
        "span.muted",
        `${formatNumber(Math.min(first, last))}–${formatNumber(last)} of ${formatNumber(ids.length)}`,
        duplicateCount > 0 && `, and ${formatCount(duplicateCount, "duplicate")}`,
      ),
      this.#isListOutdated && createButton("Refresh the list", "r", () => this.runSearch()),
      ids.length > PAGE_SIZE && [
        createPageButton("Previous", "k", pageIndex - 1),
        createPageButton("Next", "j", pageIndex + 1),
      ],
    );
  }

  #renderActionBar() {
    const { selectedRows } = this.grid;
    const isUnanswered = (/** @type {Row} */ row) =>
      row.source === "model" && [undefined, getRowName(row)].includes(this.filters.name);
    const selectRest = createButton("Select the rest", "a", () => this.grid.selectSeen(isUnanswered), {
      class: "quiet",
      title: "Select the images that you have seen on this page, that have no label and are still in this class",
    });
    const hint = h("span.muted.hint", "Click to select, Shift for a range, double-click to enlarge.");
    const actions = h(
      "div.actions",
      selectedRows.length ? this.#createSelectionActions(selectedRows) : hint,
      selectRest,
    );
    setChildren(this.actionBar, actions, this.#createPagination()).hidden =
      !this.grid.rows.length && !this.#isListOutdated;
  }
}
