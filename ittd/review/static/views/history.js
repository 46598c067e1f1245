// Every answer, each with its undo button.

import { callApi } from "../api.js";
import { createButton, createNotice, findElements, h, setChildren } from "../dom.js";
import { formatTimestamp } from "../format.js";
import { submitAnswer } from "../session.js";
import { createImage } from "../thumbnails.js";
import { openViewer } from "../viewer.js";

/** @import { Schemas } from "../api.js" */
/** @import { Route, View } from "../session.js" */

const PAGE_SIZE = 100;

/** @param {HTMLElement} root @param {Route} route @returns {Promise<View>} */
export async function renderHistory(root, { cache }) {
  cache.offset ??= 0;

  /** @param {number} step */
  async function turnPage(step) {
    cache.offset += step * PAGE_SIZE;
    await loadEntries();
    scrollTo(0, 0);
  }

  async function loadEntries() {
    const entries = await callApi("list_history", { offset: cache.offset, limit: PAGE_SIZE + 1 });
    const focusedId = document.activeElement?.closest("li")?.value;
    const notice = createNotice(
      "No answers yet",
      h("p", "Each answer will be listed here, and can be undone."),
      h("a.button.primary", { href: "#questions" }, "Answer a question"),
    );
    const pagination = h(
      "div.actions",
      cache.offset > 0 && createButton("Later", "k", () => turnPage(-1)),
      entries.length > PAGE_SIZE && createButton("Earlier", "j", () => turnPage(1)),
    );
    setChildren(root, entries.length ? h("ol", entries.slice(0, PAGE_SIZE).map(createEntry)) : notice, pagination);
    findElements(root, `li[value="${focusedId}"] [data-cell]`)[0]?.focus();
  }

  await loadEntries();
  return { onChange: loadEntries, onConflict: loadEntries };
}

/** @param {Schemas["HistoryEntryResponse"]} entry */
function createEntry({ id, time, text, items, via, is_undone: isUndone }) {
  /** @param {number} index */
  async function enlargeImage(index) {
    const { rows } = await callApi("get_rows", { ids: items });
    if (rows.length) openViewer(rows, Math.min(index, rows.length - 1));
  }
  const undoEntry = () => submitAnswer(() => callApi("undo_answer", { answer: id }));
  const thumbnails = items.map((item, index) =>
    h("button.frame", { onclick: () => enlargeImage(index), tabindex: -1 }, createImage({ id: item, path: "Enlarge" })),
  );
  return h(
    "li",
    { class: isUndone && "undone", value: id, "data-scope": true },
    h("span.muted", id),
    h("p", h("bdi", text), h("small.muted", formatTimestamp(time), via && ` · from ${via}`)),
    h("span.thumbnails", thumbnails),
    isUndone ? h("span.muted", "Undone") : h("button", { "data-cell": true, onclick: undoEntry }, "Undo"),
  );
}
