// The dialog for choosing an existing or a new class name.

import { callApi } from "./api.js";
import { createButton, h, openDialog, setChildren } from "./dom.js";
import { formatCount, isClassName, normalizeName } from "./format.js";
import { session } from "./session.js";
import { createExampleStrip } from "./thumbnails.js";

/** @import { Content } from "./dom.js" */
/** @typedef {{name: string, note?: string, isNew?: boolean, isConfirmed?: boolean}} NameOption */

const MAX_OPTION_COUNT = 100;
const NO_OPTION = -1;

/**
 * Asks for a name. Enter takes the text exactly as typed, unless the arrow keys have chosen another option.
 * @param {string} title
 * @param {object} options
 * @param {Content} [options.preview] Shows what is being named.
 * @param {string[]} [options.suggestions] The names to list first.
 * @param {string} [options.currentName] The class that is being renamed. Any existing name then means a merge.
 * @param {boolean} [options.allowsNew]
 * @returns {Promise<string | null>} Null if the dialog is cancelled.
 */
export function pickName(title, { preview, suggestions = [], currentName, allowsNew = true } = {}) {
  const existingOptions = listExistingOptions(suggestions, currentName);
  const input = h("input", {
    role: "combobox",
    "aria-label": title,
    "aria-controls": "names",
    "aria-expanded": "true",
    placeholder: allowsNew ? "Type a name, old or new" : "Find a class",
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    autofocus: true,
  });
  const list = h("ul", { id: "names", role: "listbox", tabindex: -1 });
  const [warning, overflowNote] = [h("p.warning", { role: "alert" }), h("p.muted")];
  const heading = h(
    "div.row",
    h("h2", title),
    createButton("Cancel", null, () => dialog.close(), { class: "quiet" }),
  );
  const dialog = openDialog("picker", title, heading, preview, input, warning, list, overflowNote);
  const { promise, resolve } = /** @type {PromiseWithResolvers<string | null>} */ (Promise.withResolvers());
  /** @type {NameOption[]} */
  let listedOptions = [];
  let activeIndex = NO_OPTION;

  /** @param {number} index */
  function setActiveOption(index) {
    activeIndex = index;
    for (const [other, item] of [...list.children].entries()) item.ariaSelected = String(other === index);
    input.setAttribute("aria-activedescendant", list.children[index]?.id ?? "");
    list.children[index]?.scrollIntoView({ block: "nearest" });
  }

  /** @param {NameOption[]} options @param {number} index The option that Enter takes. */
  function renderOptions(options, index) {
    listedOptions = options.slice(0, MAX_OPTION_COUNT);
    const items = listedOptions.map((option, position) =>
      h(
        "li",
        { id: `name-${position}`, role: "option", onclick: () => chooseOption(option) },
        h("bdi", option.name),
        h("span", { class: option.isNew ? "badge" : "muted" }, option.note),
        !option.isNew && createExampleStrip(option.name, true),
      ),
    );
    const hiddenCount = options.length - listedOptions.length;
    setChildren(list, items);
    setChildren(overflowNote, hiddenCount > 0 && `${formatCount(hiddenCount, "more name")}. Type to find them.`);
    setActiveOption(index);
  }

  function filterOptions() {
    const query = normalizeName(input.value);
    const matches = findMatchingOptions(existingOptions, query);
    if (allowsNew && query && normalizeName(matches[0]?.name ?? "") !== query)
      matches.unshift({ name: input.value.trim(), note: "new name", isNew: true });
    setChildren(warning, !matches.length && Boolean(query) && "No class has such a name.");
    renderOptions(matches, query ? 0 : NO_OPTION);
  }

  /** @param {NameOption} option */
  async function chooseOption(option) {
    if (option.isNew && !option.isConfirmed) {
      const { error, similar_name: similarName } = await callApi("check_name", { name: option.name });
      if (!dialog.open || input.value.trim() !== option.name) return;
      if (error) {
        setChildren(warning, error);
        return;
      }
      if (similarName && similarName !== currentName) {
        const similarOption = existingOptions.find(({ name }) => name === similarName) ?? { name: similarName };
        setChildren(warning, `Did you mean ${similarName}? Choose one of the two.`);
        renderOptions([similarOption, { ...option, isConfirmed: true }], NO_OPTION);
        return;
      }
    }
    resolve(option.name);
    dialog.close();
  }

  input.oninput = filterOptions;
  input.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing || !(step || event.key === "Enter")) return;
    event.preventDefault();
    if (step) setActiveOption(Math.max(0, Math.min(listedOptions.length - 1, activeIndex + step)));
    else if (listedOptions[activeIndex] && !event.repeat) chooseOption(listedOptions[activeIndex]);
  };
  dialog.addEventListener("close", () => resolve(null));
  filterOptions();
  return promise;
}

/** @param {string[]} suggestions @param {string | undefined} currentName @returns {NameOption[]} */
function listExistingOptions(suggestions, currentName) {
  const getRank = (/** @type {string} */ name) =>
    suggestions.includes(name) ? suggestions.indexOf(name) : suggestions.length;
  return session.status.classes
    .filter((info) => info.name !== currentName && isClassName(info.name) && info.kind !== "ignored")
    .sort((a, b) => getRank(a.name) - getRank(b.name))
    .map(({ name, size }) => ({ name, note: (currentName ? "merge with " : "") + formatCount(size, "image") }));
}

/** Orders them by equality, prefix, word prefix and substring. @param {NameOption[]} options @param {string} query */
function findMatchingOptions(options, query) {
  /** @type {((name: string) => boolean)[]} */
  const predicates = [
    (name) => name === query,
    (name) => name.startsWith(query),
    (name) => name.includes(` ${query}`),
    (name) => name.includes(query),
  ];
  return [...new Set(predicates.flatMap((isMatch) => options.filter(({ name }) => isMatch(normalizeName(name)))))];
}
