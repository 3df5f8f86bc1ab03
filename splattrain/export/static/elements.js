// Finding and making the page's elements.

const element = (id) => document.getElementById(id);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const onClick = (id, listener) => element(id).addEventListener("click", listener);
const setPressed = (button, isPressed) => button.setAttribute("aria-pressed", isPressed);

/** Leaves a text that is the same alone, so that it can be selected, and a screen reader says it once. */
function setText(id, text) {
  if (element(id).textContent !== text) element(id).textContent = text;
}

/** Over the middle of the picture. */
function notify(text) {
  setText("notice", text);
  element("notice").hidden = !text;
}
