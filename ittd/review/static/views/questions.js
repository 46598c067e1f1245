// The image whose label is expected to help most.

import { callApi } from "../api.js";
import { createClassPreview } from "../class-dialogs.js";
import { createBarChart, createButton, createNotice, h, setChildren } from "../dom.js";
import { countMovedImages, describeMoves, formatCount, getRowName, IGNORE, isCluster } from "../format.js";
import { pickName } from "../picker.js";
import { createChoices, createSubject, pickImageName, preloadImage, removeObsoleteChoices } from "../question-parts.js";
import { session, submitAnswer } from "../session.js";
import { TileGrid } from "../tiles.js";

/** @import { Change, Question } from "../api.js" */
/** @import { Route, View } from "../session.js" */

const CHARTED_ANSWER_COUNT = 40;
const RECENT_ANSWER_COUNT = 8;
const MIN_USEFUL_GAIN = 1.5; // an answer with a smaller gain is expected to correct only its own image

/** @param {HTMLElement} root @param {Route} route @returns {Promise<View>} */
export async function renderQuestions(root, { cache }) {
  /** @type {QuestionForm | null} */
  let form = null;

  /** @param {number} [imageId] By default, the labeler chooses the image. */
  async function loadQuestion(imageId) {
    const question = await callApi("get_question", { id: imageId });
    if (question) await preloadImage(question.row);
    if (!root.isConnected) return;
    cache.imageId = question?.row.id;
    form = question && new QuestionForm(question, () => loadQuestion());
    setChildren(root, form?.elements ?? createEmptyNotice(), createProgress(question?.gain ?? Infinity));
    scrollTo(0, 0);
  }

  await loadQuestion(cache.imageId);
  return {
    // Only the user's own action replaces a displayed question.
    onChange: () => (form ? form.updateNames(root) : loadQuestion()),
    onMovesLoaded: () => root.querySelector(".progress")?.replaceWith(createProgress(form?.question.gain ?? Infinity)),
    onConflict: () => loadQuestion(cache.imageId),
    onUndo: (entry) => loadQuestion(entry.imageId ?? cache.imageId),
  };
}

class QuestionForm {
  /** @param {Question} question @param {() => Promise<void>} loadNext */
  constructor(question, loadNext) {
    this.question = question;
    this.loadNext = loadNext;
    this.title = h("h1");
    const createGrid = (/** @type {Question["alike"]} */ rows) =>
      new TileGrid(rows, () => this.#renderTitle(), { locksLabelled: true });
    this.burstGrid = createGrid(question.burst);
    this.similarGrid = createGrid(question.alike);
    this.#renderTitle();
    const subject = createSubject(() => [question.row, ...this.#getRelatedRows()]);
    this.elements = [
      h("div.scene", subject, createShelf("burst", "Burst", this.burstGrid, "b")),
      this.#createPanel(),
      createShelf("similar", "Similar images", this.similarGrid, "a"),
    ];
  }

  /** @param {HTMLElement} root */
  async updateNames(root) {
    if (session.status.version === this.question.version) return;
    removeObsoleteChoices(root);
    const { rows } = await callApi("get_rows", { ids: this.#getRelatedRows().map((row) => row.id) });
    for (const grid of [this.burstGrid, this.similarGrid]) grid.updateRows(rows);
    this.#renderTitle();
  }

  #getRelatedRows() {
    return [...this.burstGrid.rows, ...this.similarGrid.rows];
  }

  #getSelectedIds() {
    return [this.question.row, ...this.burstGrid.selectedRows, ...this.similarGrid.selectedRows].map((row) => row.id);
  }

  #renderTitle() {
    const count = this.#getSelectedIds().length;
    setChildren(this.title, count > 1 ? `What are these ${count}?` : "What is this?");
  }

  /** @param {() => Promise<Change>} sendRequest */
  #submitAnswer(sendRequest) {
    return submitAnswer(sendRequest, this.loadNext, { origin: "question", imageId: this.question.row.id });
  }

  /** @param {string} name */
  #labelImages(name, ids = this.#getSelectedIds()) {
    const labels = [{ ids, name }];
    return this.#submitAnswer(() => callApi("label_images", { labels, expected_version: this.question.version }));
  }

  async #typeName() {
    const ids = this.#getSelectedIds();
    const name = await pickImageName(this.title.textContent, this.question);
    if (name) await this.#labelImages(name, ids);
  }

  /** An unnamed cluster is no label, so choosing one asks for its name. @param {string} cluster */
  async #nameCluster(cluster) {
    const [preview, ids] = [createClassPreview(cluster), this.#getSelectedIds()];
    const name = await pickName(`Name this image and ${cluster}`, { preview: preview.element, currentName: cluster });
    if (!name) return;
    const request = { name: cluster, new_name: name, labelled_ids: ids, expected_version: this.question.version };
    await this.#submitAnswer(async () =>
      callApi("rename_class", { ...request, shown_ids: await preview.getShownIds() }),
    );
  }

  #skipImage() {
    const { row, version } = this.question;
    return this.#submitAnswer(() => callApi("skip_image", { id: row.id, expected_version: version }));
  }

  #createPanel() {
    const { row, likely, reason, gain } = this.question;
    const name = getRowName(row);
    const keep = createButton("Keep it", "y", () => this.#labelImages(name), { "data-name": name });
    const gainText = gain >= MIN_USEFUL_GAIN && ` An answer should correct about ${formatCount(gain, "image")}.`;
    return h(
      "div.panel",
      this.title,
      h("p.reason", reason, gainText),
      row.source === "person" &&
        h("div.row.repeated", h("span", "A person labelled it ", h("bdi.name", name), "."), keep),
      createChoices(likely, (choice) => (isCluster(choice) ? this.#nameCluster(choice) : this.#labelImages(choice))),
      !likely.length && h("p.first-name", "No class has a name yet. Type the name of what you see."),
      h(
        "div.actions",
        createButton("Type a name", "n", () => this.#typeName(), { class: "primary" }),
        createButton("Don't know", "d", () => this.#skipImage()),
        createButton("Ignore", "x", () => this.#labelImages(IGNORE)),
      ),
    );
  }
}

/** @param {string} className @param {string} heading @param {TileGrid} grid @param {string} key */
function createShelf(className, heading, grid, key) {
  function toggleSelection() {
    const previousCount = grid.selectedRows.length;
    grid.selectSeen();
    if (grid.selectedRows.length === previousCount) grid.clearSelection();
  }
  const title = "Give the same answer to the images that you have seen here and that have no label";
  const button = createButton(className === "burst" ? "All" : "Same answer for all", key, toggleSelection, {
    class: "quiet",
    title,
  });
  const header = h("div.row", h("h2", heading), button);
  return grid.rows.length > 0 && h("div", { class: `shelf ${className}` }, header, grid.element);
}

/** Shows what this tab's answers have changed, and whether more are worthwhile. @param {number} nextGain */
function createProgress(nextGain) {
  const changes = session.undoStack.filter((entry) => entry.origin === "question").map((entry) => entry.change);
  const latest = changes.at(-1);
  if (!latest)
    return h("div.progress", h("p.muted", "The model learns from each answer at once. The effect appears here."));
  const sumMoves = (/** @type {Change[]} */ some) => some.reduce((sum, change) => sum + countMovedImages(change), 0);
  const recentMoveCount = sumMoves(changes.slice(-RECENT_ANSWER_COUNT));
  const hasConverged =
    changes.length >= RECENT_ANSWER_COUNT && recentMoveCount <= RECENT_ANSWER_COUNT && nextGain < MIN_USEFUL_GAIN;
  const bars = changes
    .slice(-CHARTED_ANSWER_COUNT)
    .map((change) => ({ value: countMovedImages(change), title: `${change.text}. ${describeMoves(change)}` }));
  return h(
    "div.progress",
    { role: "status" },
    h("p.latest", h("b", latest.text), h("span.muted", describeMoves(latest))),
    h(
      "div.row",
      createBarChart(bars, "Images changed by each answer"),
      h("small.muted", `${formatCount(changes.length, "answer")}, ${formatCount(sumMoves(changes), "change")}`),
    ),
    hasConverged &&
      h(
        "p.converged",
        h("b", "Further answers change little now."),
        `The last ${RECENT_ANSWER_COUNT} changed ${formatCount(recentMoveCount, "image")}. This is a good time for a `,
        h("a", { href: "#check" }, "spot check"),
        ".",
      ),
  );
}

function createEmptyNotice() {
  return createNotice(
    "No questions now",
    h("p", "New questions come with new images."),
    h(
      "div.actions",
      h("a.button.primary", { href: "#check" }, "Do a spot check"),
      h("a.button", { href: "#classes" }, "Look at the classes"),
    ),
  );
}
