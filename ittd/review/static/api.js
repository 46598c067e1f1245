// Requests to the server. The types come from its OpenAPI schema: see ../check-javascript.

import { getElement } from "./dom.js";

/** @import { components, paths } from "./schema" */
/** @typedef {components["schemas"]} Schemas */
/** @typedef {Schemas["RowResponse"]} Row */
/** @typedef {Schemas["ClassResponse"]} ClassInfo */
/** @typedef {Schemas["QuestionResponse"]} Question */
/** @typedef {Schemas["ChangeResponse"] & {moves?: [from: string, to: string, count: number][]}} Change */
/** @typedef {keyof paths extends infer P ? (P extends `/api/${infer Name}` ? Name : never) : never} Operation */
/** @template {Operation} Name @typedef {paths[`/api/${Name}`]["post"]} Endpoint */
/** @template T @typedef {T extends {content: {"application/json": infer Json}} ? Json : undefined} JsonContent */

const OFFLINE_MESSAGE =
  "The server does not answer. Every answer that was shown is saved. Start ittd review again, and open its new address.";

/** A request that failed or was refused, as opposed to a defect of the page. */
export class RequestError extends Error {}

/** An answer that was refused because its subject changed after the page had displayed it. */
export class ConflictError extends RequestError {}

/**
 * @template {Operation} Name
 * @param {Name} operation
 * @param {JsonContent<Endpoint<Name>["requestBody"]>} [body]
 * @returns {Promise<JsonContent<Endpoint<Name>["responses"][200]>>}
 */
export async function callApi(operation, body) {
  const response = await fetch(`api/${operation}`, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
    priority: "high",
  }).catch(() => null);
  const banner = getElement("#offline");
  banner.hidden = response !== null && response.status !== 403;
  if (!response || response.status === 403) {
    banner.textContent = response ? await response.text() : OFFLINE_MESSAGE;
    throw new RequestError("There is no connection to the server.");
  }
  if (response.ok) return response.json();
  if (response.status === 409) throw new ConflictError(await response.text());
  throw new RequestError(
    response.status === 500 ? "The server failed. Its terminal shows why." : await response.text(),
  );
}
