// The owner's named viewpoints: next, previous, and a tour that goes through them until the visitor takes over.

const VISIT_MILLISECONDS = 1200;
const TOUR_MILLISECONDS = 3000; // on the way,
const STAY_MILLISECONDS = 2500; // and at each viewpoint

class Tour {
  #view;
  #index = null; // of the viewpoint that was last visited
  #isThere = false;
  #timer = null;

  constructor(view) {
    this.#view = view;
    onClick("previous-viewpoint", () => this.visit((this.#index ?? 0) - 1));
    onClick("next-viewpoint", () => this.visit(this.#nextIndex));
    onClick("tour", () => (this.#timer === null ? this.#goOn() : this.#stop()));
    view.addEventListener("gesture", () => this.leave());
    view.addEventListener("presentation", () => this.#showState());
  }

  get #viewpoints() {
    return this.#view.presentation.viewpoints;
  }

  get #nextIndex() {
    return (this.#index ?? -1) + 1;
  }

  visit(index) {
    this.#stop();
    this.#travel(index, VISIT_MILLISECONDS);
  }

  /** For when something else moves the camera. */
  leave() {
    this.#isThere = false;
    this.#stop();
  }

  #travel(index, milliseconds) {
    const count = this.#viewpoints.length;
    if (!count || !this.#view.rig) return this.#stop();
    this.#index = (index + count) % count;
    this.#isThere = true;
    this.#view.rig.travelTo(this.#viewpoints[this.#index], milliseconds);
    this.#showState();
  }

  #goOn() {
    this.#timer = setTimeout(() => this.#goOn(), TOUR_MILLISECONDS + STAY_MILLISECONDS);
    this.#travel(this.#nextIndex, TOUR_MILLISECONDS);
  }

  #stop() {
    clearTimeout(this.#timer);
    this.#timer = null;
    this.#showState();
  }

  #showState() {
    const count = this.#viewpoints.length;
    const current = this.#isThere ? this.#viewpoints[this.#index] : undefined;
    element("viewpoints").hidden = !count;
    setText("viewpoint-name", current?.name ?? (count === 1 ? "1 viewpoint" : `${count} viewpoints`));
    setPressed(element("tour"), this.#timer !== null);
  }
}
