// Element construction. Strings only ever become text nodes, so class names and paths are never parsed as HTML.

/** @typedef {Node | string | number | false | null | undefined | Content[]} Content */
/** @typedef {Record<string, string | number | boolean | null | undefined | object | ((event: any) => unknown)>} Attributes */

/**
 * Creates an element, as in `h("a.quiet", { href }, "text")`. The name follows the hyperscript convention.
 * @template {string} Selector
 * @param {Selector} selector A tag name, followed by any number of `.class` names.
 * @param {...(Content | Attributes)} children The first may be attributes, where `onclick` and the like take functions.
 * @returns {(Selector extends `${infer Tag}.${string}` ? Tag : Selector) extends infer Name extends keyof
 *   HTMLElementTagNameMap ? HTMLElementTagNameMap[Name] : never}
 */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : null;
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return /** @type {any} */ (setChildren(element, /** @type {Content[]} */ (children)));
}

/**
 * Replaces the children of `element`. Arrays are flattened, and `false`, `null` and `undefined` are omitted.
 * @template {Element} Parent
 * @param {Parent} element
 * @param {...Content} children
 */
export function setChildren(element, ...children) {
  const nodes = /** @type {any[]} */ (children).flat(Infinity);
  element.replaceChildren(...nodes.filter((child) => child !== false && child != null));
  return element;
}

/** Returns an element that index.html always contains. @param {string} selector */
export const getElement = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

/** @param {ParentNode | null | undefined} root @param {string} selector @returns {HTMLElement[]} */
export const findElements = (root, selector) => /** @type {any} */ ([...(root?.querySelectorAll(selector) ?? [])]);

/** @param {string} key */
export const createKeyHint = (key) =>
  h("kbd", { "aria-hidden": "true" }, { escape: "Esc", enter: "Enter" }[key] ?? key.toUpperCase());

/**
 * Creates a button that the keyboard shortcut `key` also activates.
 * @param {Content} label
 * @param {string | null} key
 * @param {() => unknown} onclick
 * @param {Attributes} [attributes]
 */
export function createButton(label, key, onclick, attributes = {}) {
  const shortcut = { "data-key": key, "aria-keyshortcuts": key };
  return h("button", { ...shortcut, onclick, ...attributes }, label, key && createKeyHint(key));
}

/** @param {string} title @param {...Content} content */
export const createNotice = (title, ...content) => h("div.notice", h("h2", title), content);

/**
 * Shows a modal dialog, and removes it from the document when it closes.
 * @param {string} className
 * @param {string} label
 * @param {...Content} children
 */
export function openDialog(className, label, ...children) {
  const dialog = h("dialog", { class: className, "aria-label": label }, children);
  dialog.addEventListener("close", () => dialog.remove());
  closeOnBackdropClick(dialog);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** Does what `closedby="any"` does, which not every browser supports. @param {HTMLDialogElement} dialog */
export function closeOnBackdropClick(dialog) {
  let isPressedOutside = false; // a drag that only ends on the backdrop must not close the dialog
  dialog.addEventListener("pointerdown", ({ clientX, clientY }) => {
    const { left, right, top, bottom } = dialog.getBoundingClientRect();
    isPressedOutside = clientX < left || clientX > right || clientY < top || clientY > bottom;
  });
  dialog.addEventListener("click", (event) => event.target === dialog && isPressedOutside && dialog.close());
}

/** @param {{value: number, title: string}[]} bars @param {string} label */
export function createBarChart(bars, label) {
  const maximum = Math.max(1, ...bars.map((bar) => bar.value));
  return h(
    "div.bars",
    { role: "img", "aria-label": label },
    bars.map(({ value, title }) =>
      h("span", { title }, h("i", { class: !value && "zero", style: { height: `${(100 * value) / maximum}%` } })),
    ),
  );
}

/** @param {string} view @param {Record<string, string | number | null | undefined>} parameters */
export function buildLink(view, parameters) {
  const entries = Object.entries(parameters).flatMap(([name, value]) => (value == null ? [] : [[name, `${value}`]]));
  return `#${view}?${new URLSearchParams(entries)}`;
}
