// Finding and making elements.

export const all = (selector, within = document) => [...within.querySelectorAll(selector)];

/** Children that are strings become text, never markup. */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const button = (text, onclick, className = "") => element("button", { type: "button", onclick, className }, text);

/** A message of the API, with what it puts in backticks as code. */
export function prose(message) {
  const parts = message.split("`");
  return parts.length % 2 ? parts.map((part, n) => (n % 2 ? element("code", {}, part) : part)) : [message];
}
