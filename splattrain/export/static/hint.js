// The line that tells how to move. It goes at the first gesture or after a while, and returns for the keyboard.

const HINT_MILLISECONDS = 7000;
const HINTS = {
  mouse: "Drag to turn · scroll to zoom · right-drag to slide",
  touch: "Drag to turn · pinch to zoom",
  keys: "Arrows turn · + and − zoom · W A S D Q E move · R resets",
};
const HINTS_INSIDE = {
  mouse: "Drag to look around · scroll to walk",
  touch: "Drag to look around · pinch to walk",
  keys: "Arrows look around · W A S D walk · R resets",
};

class Hint {
  #view;
  #timer;

  constructor(view) {
    this.#view = view;
    view.addEventListener("gesture", () => this.hide());
    view.addEventListener("rest", () => this.show(), { once: true });
    view.canvas.addEventListener("focus", () => view.canvas.matches(":focus-visible") && this.show("keys"));
  }

  show(device = matchMedia("(pointer: coarse)").matches ? "touch" : "mouse") {
    if (!this.#view.rig || !this.#view.isEngaged) return;
    setText("hint", (this.#view.rig.limits.kind === "inside" ? HINTS_INSIDE : HINTS)[device]);
    element("hint").hidden = false;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.hide(), HINT_MILLISECONDS);
  }

  hide() {
    element("hint").hidden = true;
  }
}
