// The splat on its canvas. It is drawn only when something has changed.

const MOST_PIXELS = 2560 * 1440; // a phone's or a 4K screen's own pixels would cost more than they show
const NO_PRESENTATION = { title: null, background: null, opening: null, viewpoints: [], free_camera: false };

/**
 * Fires "change" when the view or the splat changes, "frame" when it is drawn, "rest" once the picture is complete,
 * "gesture" when the visitor moves the camera, and "presentation" when that changes.
 */
class SplatView extends EventTarget {
  canvas = element("splat");
  splat = null;
  rig = null;
  presentation = NO_PRESENTATION;
  isEngaged = true; // false while gestures belong to an outer page
  isAtRest = false;
  tour = new Tour(this);
  hint = new Hint(this);
  #movesFreely = false;
  #keptBox = null;
  #painter = new Painter(this.canvas);
  #sorter = new Sorter();
  #sorted = {}; // the splat and the direction that the painter's order is for
  #isSorting = false;
  #frameIsDue = false;

  constructor() {
    super();
    listenForGestures(this);
    new ResizeObserver(() => this.#changed()).observe(this.canvas);
    this.canvas.addEventListener("webglcontextlost", (event) => {
      event.preventDefault(); // asks for it back
      notify("The browser has taken back its graphics memory. Reload the page if the scene does not return.");
    });
    this.canvas.addEventListener("webglcontextrestored", () => {
      this.#painter = new Painter(this.canvas);
      this.#sorted = {};
      this.#changed();
    });
  }

  show(splat) {
    this.splat = splat;
    this.#updateRig();
  }

  /** For a splat that differs only in its Gaussians. It leaves the camera alone, and returns once they are drawn. */
  async replaceGaussians(splat) {
    this.splat = splat;
    this.#changed();
    while (this.#sorted.splat !== splat) {
      await new Promise((resolve) => this.addEventListener("frame", resolve, { once: true }));
    }
  }

  present(presentation) {
    this.presentation = presentation;
    this.dispatchEvent(new Event("presentation"));
    this.#updateRig();
  }

  /** Lifts the camera's limits here, whatever the presentation says of visitors. */
  moveFreely(isFree) {
    this.#movesFreely = isFree;
    this.#updateRig();
  }

  /** Dims what lies outside a box, or with null, nothing. */
  dimOutside(box) {
    this.#keptBox = box;
    this.#changed();
  }

  get isDimmed() {
    return this.#keptBox !== null;
  }

  get background() {
    return this.presentation.background ?? this.splat.background;
  }

  #updateRig() {
    if (!this.splat) return;
    const { opening, free_camera: isFreeForAll } = this.presentation;
    const nearPhotos = new Limits(this.splat.limits);
    const limits = this.#movesFreely || isFreeForAll ? nearPhotos.lifted() : nearPhotos;
    this.rig ??= new Rig(limits, opening, () => this.#changed());
    this.rig.update(limits, opening);
    this.#changed();
  }

  /** In CSS pixels. */
  screenCamera() {
    return this.rig.camera(this.canvas.clientWidth, this.canvas.clientHeight);
  }

  /** The width and height in the pixels that are drawn. */
  drawingSize() {
    const { clientWidth, clientHeight } = this.canvas;
    const density = Math.min(devicePixelRatio, Math.sqrt(MOST_PIXELS / (clientWidth * clientHeight)));
    return [clientWidth, clientHeight].map((side) => Math.max(1, Math.round(side * density)));
  }

  drawingCamera() {
    return this.rig.camera(...this.drawingSize());
  }

  #changed() {
    if (!this.rig) return;
    this.isAtRest = false;
    this.dispatchEvent(new Event("change"));
    this.#sort().catch((error) => notify(error.message));
    this.#requestFrame();
  }

  get #forward() {
    return this.drawingCamera().rotation[2];
  }

  #isSorted() {
    return this.#sorted.splat === this.splat && distanceBetween(this.#sorted.forward, this.#forward) < 1e-9;
  }

  /** While the camera turns, frames are drawn in the latest order that there is. */
  async #sort() {
    if (this.#isSorting) return;
    this.#isSorting = true;
    while (!this.#isSorted()) {
      const { splat } = this;
      const forward = this.#forward;
      const order = await this.#sorter.sort(splat.means, forward);
      this.#painter.show(splat, order);
      this.#sorted = { splat, forward };
      if (splat.count) notify("");
      this.#requestFrame();
    }
    this.#isSorting = false;
  }

  #requestFrame() {
    if (this.#frameIsDue) return;
    this.#frameIsDue = true;
    requestAnimationFrame(() => {
      this.#frameIsDue = false;
      this.#painter.draw(this.drawingCamera(), this.background, this.#keptBox);
      this.dispatchEvent(new Event("frame"));
      this.isAtRest = this.splat.count > 0 && this.#isSorted() && !this.rig.isGliding;
      if (this.isAtRest) this.dispatchEvent(new Event("rest"));
    });
  }
}

/** Runs a page's own script. The view is also `window.splatView`. */
async function start(main) {
  try {
    notify("Loading…");
    window.splatView = new SplatView();
    await main(window.splatView);
  } catch (error) {
    notify(error.message);
  }
}
