// The splat on its canvas. It is drawn only when something has changed.

const MOST_PIXELS = 2560 * 1440; // a phone's or a 4K screen's own pixels would cost more than they show

function notify(text) {
  element("notice").textContent = text;
  element("notice").hidden = !text;
}

/** Fires "change" when the view or the splat changes, "frame" when it is drawn, and "rest" once the picture is complete. */
class SplatView extends EventTarget {
  canvas = element("splat");
  splat = null;
  rig = null;
  isAtRest = false;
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
    this.rig ??= new Rig(splat.opening, () => this.#changed());
    this.rig.opening = splat.opening;
    this.#changed();
  }

  /** In CSS pixels. */
  screenCamera() {
    return fitted(this.rig.camera, this.canvas.clientWidth, this.canvas.clientHeight);
  }

  /** In the pixels that are drawn. */
  drawingCamera() {
    const { clientWidth, clientHeight } = this.canvas;
    const density = Math.min(devicePixelRatio, Math.sqrt(MOST_PIXELS / (clientWidth * clientHeight)));
    const [width, height] = [clientWidth, clientHeight].map((side) => Math.max(1, Math.round(side * density)));
    return fitted(this.rig.camera, width, height);
  }

  #changed() {
    if (!this.splat) return;
    this.isAtRest = false;
    this.dispatchEvent(new Event("change"));
    this.#sort().catch((error) => notify(error.message));
    this.#requestFrame();
  }

  #isSorted() {
    return this.#sorted.splat === this.splat && this.#sorted.forward === this.rig.camera.rotation[2];
  }

  /** While the camera turns, frames are drawn in the latest order that there is. */
  async #sort() {
    if (this.#isSorting) return;
    this.#isSorting = true;
    while (!this.#isSorted()) {
      const { splat } = this;
      const forward = this.rig.camera.rotation[2];
      const order = await this.#sorter.sort(splat.means, forward);
      this.#painter.show(splat, order);
      this.#sorted = { splat, forward };
      notify("");
      this.#requestFrame();
    }
    this.#isSorting = false;
  }

  #requestFrame() {
    if (this.#frameIsDue) return;
    this.#frameIsDue = true;
    requestAnimationFrame(() => {
      this.#frameIsDue = false;
      this.#painter.draw(this.drawingCamera());
      this.dispatchEvent(new Event("frame"));
      this.isAtRest = this.#isSorted();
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
