// Measuring: two clicks on the splat give the distance between them.

const RULER_COLOUR = "#ffb340";
const RULER_SHADOW = "rgb(0 0 0 / 60%)";
const END_PIXELS = 4; // the radius of an end's mark
const LENGTH_UNITS = [["km", 1000], ["m", 1], ["cm", 0.01], ["mm", 0.001]];
const LENGTH_DIGITS = 3; // a splat is seldom more exact

/** `unit` is the metres in one of the splat's, or null. */
function lengthText(distance, unit) {
  if (!unit) return `${Number(distance.toPrecision(LENGTH_DIGITS + 1))} units`;
  const metres = Number((distance * unit).toPrecision(LENGTH_DIGITS));
  const [name, size] = LENGTH_UNITS.find(([, size]) => metres >= size) ?? LENGTH_UNITS.at(-1);
  return `${(metres / size).toPrecision(LENGTH_DIGITS)} ${name}`;
}

/** Fires "change" when it opens or closes, and when its ends change. */
class Ruler extends EventTarget {
  isOpen = false;
  ends = [];
  #view;
  #overlay;
  #hasMissed = false;

  constructor(view, overlay) {
    super();
    this.#view = view;
    this.#overlay = overlay;
    overlay.add((eye) => this.#draw(eye));
    onClick("measure", () => this.set(!this.isOpen, []));
    onCanvasClick(view, (pixel) => this.isOpen && this.#pick(pixel));
    document.addEventListener("keydown", (event) => event.key === "Escape" && this.set(false, []));
    view.addEventListener("change", () => this.#showText());
  }

  /** In the splat's units, or null until it has both ends. */
  get distance() {
    return this.ends.length === 2 ? distanceBetween(...this.ends) : null;
  }

  set(isOpen, ends, hasMissed = false) {
    this.isOpen = isOpen;
    this.ends = ends;
    this.#hasMissed = hasMissed;
    setPressed(element("measure"), isOpen);
    this.#view.canvas.classList.toggle("measuring", isOpen);
    this.#view.hint.hide();
    this.#showText();
    this.#overlay.draw();
    this.dispatchEvent(new Event("change"));
  }

  /** A third click starts anew. */
  #pick(pixel) {
    const point = pointAt(this.#view.splat, this.#view.screenCamera(), pixel);
    if (!point) return this.set(true, this.ends, true);
    this.set(true, this.ends.length === 1 ? [...this.ends, point] : [point]);
  }

  #text() {
    if (this.#hasMissed) return "There is no surface there";
    if (this.distance !== null) return lengthText(this.distance, this.#view.splat?.unitInMetres);
    return this.ends.length ? "Choose the other end" : "Choose one end";
  }

  #showText() {
    element("distance").hidden = !this.isOpen;
    setText("distance", this.#text());
  }

  #draw(eye) {
    const segments = this.ends.length === 2 ? [this.ends] : [];
    for (const [colour, rim] of [[RULER_SHADOW, 1.5], [RULER_COLOUR, 0]]) {
      this.#overlay.lines(eye, segments, colour, 2 + 2 * rim);
      this.#overlay.dots(eye, this.ends, colour, END_PIXELS + rim);
    }
  }
}

/** On a page for visitors, to whom a length means nothing unless it is in metres. */
function offerRuler(view) {
  if (!view.splat.unitInMetres) return;
  new Ruler(view, new Overlay(view));
  element("measure").hidden = false;
}
