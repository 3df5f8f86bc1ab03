// Lines and dots over the splat.

class Overlay {
  #canvas = make("canvas", { id: "overlay" });
  #view;
  #drawers = [];

  constructor(view) {
    this.#view = view;
    view.canvas.after(this.#canvas);
    view.addEventListener("frame", () => this.draw());
  }

  /** `drawer` is called with the screen's camera whenever the lines are drawn anew. */
  add(drawer) {
    this.#drawers.push(drawer);
  }

  draw() {
    if (!this.#view.rig) return;
    const camera = this.#view.screenCamera();
    this.#canvas.width = camera.width * devicePixelRatio;
    this.#canvas.height = camera.height * devicePixelRatio;
    this.#canvas.getContext("2d").scale(devicePixelRatio, devicePixelRatio);
    this.#drawers.forEach((drawer) => drawer(camera));
  }

  /** Each segment is two points of the scene. */
  lines(camera, segments, colour, width = 1) {
    const context = this.#canvas.getContext("2d");
    context.beginPath();
    for (const segment of segments) {
      const [nearer, farther] = segment.map((point) => inCameraAxes(camera, point)).sort((a, b) => a[2] - b[2]);
      if (farther[2] <= camera.near) continue;
      const hiddenShare = nearer[2] < camera.near ? (camera.near - nearer[2]) / (farther[2] - nearer[2]) : 0;
      context.moveTo(...toPixel(camera, add(nearer, scaled(subtract(farther, nearer), hiddenShare))));
      context.lineTo(...toPixel(camera, farther));
    }
    context.strokeStyle = colour;
    context.lineWidth = width;
    context.stroke();
  }

  dots(camera, points, colour, radius) {
    const context = this.#canvas.getContext("2d");
    context.fillStyle = colour;
    for (const point of points.map((each) => inCameraAxes(camera, each)).filter((each) => each[2] > camera.near)) {
      context.beginPath();
      context.arc(...toPixel(camera, point), radius, 0, FULL_TURN);
      context.fill();
    }
  }
}
