// Randomly drawn images, whose labels measure the accuracy of the table.

import { callApi } from "../api.js";
import { createButton, createNotice, h, setChildren } from "../dom.js";
import { formatCount, formatNumber, formatPercent, getRowName, IGNORE, isClassName } from "../format.js";
import { createChoices, createSubject, pickImageName, preloadImage, removeObsoleteChoices } from "../question-parts.js";
import { isNameObsolete, session, submitAnswer } from "../session.js";
import { createExampleStrip } from "../thumbnails.js";

/** @import { Change, Question, Schemas } from "../api.js" */
/** @import { View } from "../session.js" */

const ROUND_LENGTH = 20;

const countRoundAnswers = () =>
  session.undoStack.filter((entry) => entry.origin === "spot-check").length % ROUND_LENGTH;

/** @param {HTMLElement} root @returns {Promise<View>} */
export async function renderSpotCheck(root) {
  const latestAnswer = h("p.latest");
  const estimate = h("div.estimate", { role: "status" });
  /** @type {Question | null} */
  let question = null;
  let estimatedState = "";
  const getState = () => String([session.status.version, session.status.end]);

  // An estimate takes eleven fits of the labeler, so it is computed after a round and on request.
  async function loadEstimate() {
    estimatedState = "";
    setChildren(estimate, h("p.muted", "Estimating the accuracy…"));
    const response = await callApi("estimate_accuracy");
    setChildren(estimate, createEstimate(response.accuracy));
    estimatedState = String([response.version, response.end]);
  }

  function markEstimateOutdated() {
    if (!estimatedState || estimatedState === getState()) return;
    const note = h("p.muted", "The accuracy is estimated at the end of the round.");
    setChildren(estimate, h("div.row", note, createButton("Estimate now", null, loadEstimate)));
  }

  /** @param {number} [imageId] By default, an image is drawn at random. */
  async function loadQuestion(imageId) {
    question = await (imageId === undefined ? callApi("draw_spot_check") : callApi("get_question", { id: imageId }));
    if (question) await preloadImage(question.row);
    if (!root.isConnected) return;
    const notice = createNotice("Nothing to check", h("p", "Every image has a label, or was skipped."));
    setChildren(root, question ? createForm(question, showNext) : notice, h("div.progress", latestAnswer, estimate));
    scrollTo(0, 0);
  }

  /** @param {Change} change */
  async function showNext(change) {
    setChildren(latestAnswer, h("b", change.text));
    if (countRoundAnswers() > 0) return loadQuestion();
    question = null;
    const actions = h(
      "div.actions",
      createButton(`Check ${ROUND_LENGTH} more`, "m", () => loadQuestion(), { class: "primary" }),
      h("a.button", { href: "#export" }, "Export"),
    );
    const notice = createNotice(`${ROUND_LENGTH} images checked`, h("p", "More checks narrow the intervals."), actions);
    setChildren(root, notice, h("div.progress", estimate));
    loadEstimate();
  }

  await loadQuestion();
  loadEstimate();
  return {
    onChange() {
      markEstimateOutdated();
      if (!question || question.version === session.status.version) return;
      removeObsoleteChoices(root);
      const name = getRowName(question.row);
      if (isClassName(name) && isNameObsolete(name)) {
        root.querySelector(".panel h1")?.replaceChildren("What is this?");
        root.querySelector(".typical")?.remove();
      }
    },
    onConflict: () => loadQuestion(),
    onUndo(entry) {
      setChildren(latestAnswer);
      return loadQuestion(entry.origin === "spot-check" ? entry.imageId : undefined);
    },
  };
}

/**
 * A row without a class name cannot be confirmed, so the form asks for one.
 * @param {Question} question
 * @param {(change: Change) => unknown} onSaved
 */
function createForm(question, onSaved) {
  const { row, likely, version } = question;
  const [currentName, answerCount] = [getRowName(row), countRoundAnswers()];
  const request = { expected_version: version, is_spot_check: true };
  const submit = (/** @type {() => Promise<Change>} */ sendRequest) =>
    submitAnswer(sendRequest, onSaved, { origin: "spot-check", imageId: row.id });
  const labelImage = (/** @type {string} */ name) =>
    submit(() => callApi("label_images", { ...request, labels: [{ ids: [row.id], name }] }));
  async function typeName() {
    const name = await pickImageName("What is this?", question);
    if (name) await labelImage(name);
  }
  const isNamed = isClassName(currentName) && currentName !== IGNORE;
  const alternatives = likely.filter(([name]) => isClassName(name) && name !== currentName).slice(0, isNamed ? 3 : 5);
  const steps = Array.from({ length: ROUND_LENGTH }, (_, index) => h("i", { class: index < answerCount && "done" }));
  const panel = h(
    "div.panel",
    h("h1", isNamed ? ["Is this ", h("bdi.name", currentName), "?"] : "What is this?"),
    h(
      "p.reason",
      `Random image ${answerCount + 1} of ${ROUND_LENGTH}. Your answers measure how often the table is right.`,
    ),
    h("div.steps", steps),
    isNamed && h("div.typical", h("small.muted", "Typical images of this class"), createExampleStrip(currentName)),
    h(
      "div.actions",
      isNamed &&
        createButton("Yes", "y", () => labelImage(currentName), { class: "primary", "data-name": currentName }),
      createButton(isNamed ? "No…" : "Type a name", "n", typeName, { class: !isNamed && "primary" }),
      createButton("Don't know", "d", () => submit(() => callApi("skip_image", { ...request, id: row.id }))),
      createButton("Ignore", "x", () => labelImage(IGNORE)),
    ),
    createChoices(alternatives, labelImage),
  );
  return [createSubject(() => [row]), panel];
}

/** @param {Schemas["AccuracyResponse"] | null} accuracy */
function createEstimate(accuracy) {
  if (!accuracy) return h("p.muted", "The accuracy is not known yet.");
  const { estimate, low, high, checks, unnamed, class_counts: classCounts } = accuracy;
  const sizes = new Map(session.status.classes.map((info) => [info.name, info.size]));
  const rows = Object.entries(classCounts)
    .sort(([, a], [, b]) => b.estimate - a.estimate)
    .map(([name, count]) =>
      h(
        "tr",
        h("td", h("bdi", name)),
        h("td", formatNumber(sizes.get(name) ?? 0)),
        h("td", formatNumber(count.estimate)),
        h("td", `${formatNumber(Math.floor(count.low))} to ${formatNumber(Math.ceil(count.high))}`),
      ),
    );
  const headings = ["Class", "In the table", "Estimated", "95% interval"].map((text) => h("th", text));
  return [
    h(
      "p",
      h("b", `About ${formatPercent(estimate)} of the images have the right name`),
      h(
        "span.muted",
        `95% interval: ${formatPercent(low)} to ${formatPercent(high)}, from ${formatCount(checks, "check")}.`,
      ),
    ),
    h(
      "div.interval",
      h("i", { style: { left: `${100 * low}%`, width: `${100 * (high - low)}%` } }),
      h("b", { style: { left: `${100 * estimate}%` } }),
    ),
    h(
      "p.muted",
      unnamed ? `${formatPercent(unnamed)} have no name yet, and do not count as right.` : "Every image has a name.",
    ),
    h("table", h("thead", h("tr", headings)), h("tbody", rows)),
  ];
}
