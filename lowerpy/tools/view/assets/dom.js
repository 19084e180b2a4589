// Builds elements. Text from a model reaches the page through these text nodes alone.

const $ = id => document.getElementById(id);

function make(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const name in attributes) element.setAttribute(name, attributes[name]);
  element.append(...children);
  return element;
}

const link = (text, onclick) => Object.assign(make("button", "", text), { onclick });
const row = (key, value) => make("div", "row", make("span", "", key), make("span", "", value));
const line = text => text && make("p", "", text);

// The first `most` items, and a button that brings as many again.
function paged(items, render, most, wrap = button => make("p", "", button)) {
  const shown = items.slice(0, most).map(render);
  if (items.length <= most) return shown;
  const more = wrap(link(`Show more (${items.length - most} left)`, event => {
    event.stopPropagation();
    more.replaceWith(...paged(items.slice(most), render, most, wrap));
  }));
  return [...shown, more];
}

const section = (title, items, render) => (items.length ? [make("h3", "", title), ...paged(items, render, 200)] : []);
