// Creates elements. A string is only ever a text node or a property, never markup.

/** Return a `tag` element. `properties` may have `style` and `attributes`; null children are skipped. */
function createElement(tag, properties = {}, ...children) {
  const { style = {}, attributes = {}, ...plainProperties } = properties;
  const element = Object.assign(document.createElement(tag), plainProperties);
  for (const [name, value] of Object.entries(style)) element.style.setProperty(name, value);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  appendChildren(element, children);
  return element;
}

function appendChildren(element, children) {
  for (const child of children.flat()) {
    if (child !== null && child !== undefined) element.append(child);
  }
}

function createSpan(className, ...children) {
  return createElement("span", { className }, ...children);
}

function createDiv(className, ...children) {
  return createElement("div", { className }, ...children);
}

function createButton(properties, ...children) {
  return createElement("button", { type: "button", ...properties }, ...children);
}

/** Return one line of `text`, which is cut at the cell's width and shown whole in a tooltip. */
function createLine(text, className = "") {
  return text ? createElement("div", { className: `line ${className}`, title: text }, text) : null;
}

function getElement(id) {
  return document.getElementById(id);
}
