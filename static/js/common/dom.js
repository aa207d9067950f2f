// Element lookup and construction. Strings are always inserted as text, so user input cannot become markup.

/** Returns the element with `id`, or null. */
export const getElement = (id) => document.getElementById(id);

/** Returns a new element. An `on…` attribute adds a listener. False and nullish attributes and children are omitted. */
export function createElement(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat().filter((child) => child !== false && child != null));
  return element;
}

/** Returns a select element whose `options` are `[value, label]` pairs. */
export function createSelect(attributes, options, selectedValue) {
  return createElement(
    "select",
    attributes,
    options.map(([value, label]) => createElement("option", { value, selected: value === selectedValue }, label)),
  );
}

/** Sets the text only if it differs, so that a screen reader does not announce a live region again. */
export function updateText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * As `container.replaceChildren`, but a focused text input stays attached, replacing the new input with the same
 * `data-key`. A number or date input exposes neither its caret nor its partial text, so a copy cannot restore them.
 */
export function replaceChildrenKeepingInput(container, children) {
  const input = document.activeElement;
  const isTyping = container.contains(input) && input.matches("input[data-key]:not([type=checkbox])");
  const selector = isTyping && `input[data-key="${CSS.escape(input.dataset.key)}"]`;
  const newContainer = createElement("div", {}, children);
  let newNode = selector && newContainer.querySelector(selector);
  if (!newNode || newNode.type !== input.type) return container.replaceChildren(...newContainer.childNodes);

  for (let node = input; node !== container; node = node.parentNode, newNode = newNode.parentNode) {
    const newSiblings = [...newNode.parentNode.childNodes];
    const index = newSiblings.indexOf(newNode);
    for (const sibling of [...node.parentNode.childNodes]) if (sibling !== node) sibling.remove();
    node.className = newNode.className;
    node.before(...newSiblings.slice(0, index));
    node.after(...newSiblings.slice(index + 1));
  }
}

/** Returns the parsed content of the `<script type="application/json">` with `id`. */
export const readPageData = (id) => JSON.parse(getElement(id).textContent);
