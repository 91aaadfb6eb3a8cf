// Finding and making elements.

export const all = (selector, within = document) => [...within.querySelectorAll(selector)];

/** Children that are strings become text, never markup. */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const button = (text, onclick, className = "") => element("button", { type: "button", onclick, className }, text);

const { labels: LABELS, rewordings: REWORDINGS } = JSON.parse(document.body.dataset.wording);

/** A message of the API in the console's words, as `wording.py` writes it. */
export function prose(message) {
  const plain = REWORDINGS.reduce((text, [pattern, words]) => text.replace(new RegExp(pattern, "g"), words), message);
  const name = (field) => (Object.hasOwn(LABELS, field) ? element("q", {}, LABELS[field]) : element("code", {}, field));
  const parts = plain.split("`");
  return parts.length % 2 ? parts.map((part, n) => (n % 2 ? name(part) : part)) : [plain];
}

/** Without the options and the help that its label may hold. */
export function labelOf(control) {
  const label = control.closest("label") ?? control.labels?.[0]; // `labels` is empty outside the document.
  const texts = [...(label?.childNodes ?? [])].filter((node) => node.nodeType === Node.TEXT_NODE);
  return control.ariaLabel ?? texts.map((node) => node.data).join("").trim();
}
