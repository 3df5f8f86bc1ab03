// The crop box. As in cropping.py, it holds the points whose coordinates along its axes lie between low and high.

const BOX_COLOUR = "#fff";
const THINNEST_BOX = 0.01; // in the limits' depths
const BOX_ELEVATION = radians(25); // the least, from which it is seen
const KEY_SHARE = 0.02; // of the box's side, by which an arrow key moves a face
const OUTWARD_BY_KEY = { ArrowUp: 1, ArrowRight: 1, ArrowDown: -1, ArrowLeft: -1 };
const FACES = [
  { name: "Left", axis: 0, end: "low" },
  { name: "Right", axis: 0, end: "high" },
  { name: "Top", axis: 1, end: "low" },
  { name: "Bottom", axis: 1, end: "high" },
  { name: "Front", axis: 2, end: "low" },
  { name: "Back", axis: 2, end: "high" },
];

const middleOf = (box) => scaled(add(box.low, box.high), 0.5);

function edgesOf(box) {
  const corner = (bits) => combined(box.axes, range(0, 3).map((axis) => ((bits >> axis) & 1 ? box.high : box.low)[axis]));
  const edgesFrom = (bits) => [1, 2, 4].filter((bit) => !(bits & bit)).map((bit) => [corner(bits), corner(bits | bit)]);
  return range(0, 8).flatMap(edgesFrom);
}

function middleOfFace(box, { axis, end }) {
  const coordinates = middleOf(box);
  coordinates[axis] = box[end][axis];
  return combined(box.axes, coordinates);
}

/** About its own upright axis. */
function turnedBox(box, angle) {
  const [across, down, along] = box.axes;
  const turn = (a, b) => add(scaled(a, Math.cos(angle)), scaled(b, Math.sin(angle)));
  const axes = [turn(across, along), down, turn(along, scaled(across, -1))];
  const centre = combined(box.axes, middleOf(box));
  const shift = subtract(axes.map((axis) => dot(axis, centre)), middleOf(box));
  return { axes, low: add(box.low, shift), high: add(box.high, shift) };
}

class CropBox {
  box = null;
  #view;
  #overlay;
  #handles;
  #degrees = 0;
  #viewpointBefore = null; // that the camera left to show the box, if it did not move freely then

  constructor(view, overlay) {
    this.#view = view;
    this.#overlay = overlay;
    this.#handles = FACES.map((face) => this.#newHandle(face));
    overlay.add((eye) => this.#draw(eye));
    element("box-turn").addEventListener("input", ({ target }) => {
      this.#set(turnedBox(this.box, radians(target.valueAsNumber - this.#degrees)), target.valueAsNumber);
    });
    const kept = keptInTab("box", () => ({ box: this.box, degrees: this.#degrees, before: this.#viewpointBefore }));
    this.#viewpointBefore = kept?.before ?? null;
    this.#set(kept?.box ?? null, kept?.degrees ?? 0);
  }

  #set(box, degrees) {
    this.box = box;
    this.#degrees = degrees;
    element("box-turn").value = degrees;
    element("box-turning").hidden = !box;
    element("crop").disabled = !box;
    setPressed(element("box"), Boolean(box));
    this.#view.dimOutside(box);
  }

  #moveFreely(isFree) {
    element("move-freely").checked = isFree;
    this.#view.moveFreely(isFree);
  }

  /** A box is judged from outside and from every side, so the camera moves freely while it is open. */
  open(box) {
    this.#viewpointBefore = element("move-freely").checked ? null : this.#view.rig.viewpoint;
    this.#moveFreely(true);
    this.#set(box, 0);
    this.#view.tour.leave();
    this.#view.rig.jumpTo(this.#viewpointForHandles());
  }

  close() {
    this.#set(null, 0);
    if (!this.#viewpointBefore) return;
    this.#moveFreely(false);
    this.#view.rig.jumpTo(this.#viewpointBefore);
  }

  /** Crops to the box, if there is one. Gives false if that failed. */
  async apply() {
    if (!this.box) return true;
    const hasCropped = await command("crop", this.box);
    if (hasCropped) this.close();
    return hasCropped;
  }

  /** From above and at an angle, and so far back that all of the box shows. */
  #viewpointForHandles() {
    const { axes, frame } = this.#view.rig.limits;
    const eye = this.#view.screenCamera();
    const radius = distanceBetween(this.box.high, this.box.low) / 2;
    const { fx } = fillingLens(frame, eye.width, eye.height);
    const distance = radius / Math.sin(Math.atan(Math.min(eye.width, eye.height) / fx / 2));
    const backward = coordinatesAlong(axes, scaled(eye.rotation[2], -1));
    const elevation = clamp(elevationOf(backward), BOX_ELEVATION, 2 * BOX_ELEVATION);
    const target = combined(this.box.axes, middleOf(this.box));
    const position = add(target, scaled(combined(axes, directionAt(bearingOf(backward), elevation)), distance));
    return { position, target, ...frame };
  }

  #newHandle(face) {
    const title = `${face.name} of the box`;
    const handle = make("button", { className: `handle axis-${face.axis}`, title, hidden: true });
    handle.setAttribute("aria-description", "The arrow keys move it out and in.");
    let before;
    handle.addEventListener("pointerdown", (event) => {
      handle.setPointerCapture(event.pointerId);
      before = event;
    });
    handle.addEventListener("pointermove", (event) => {
      if (!handle.hasPointerCapture(event.pointerId)) return;
      this.#drag(face, event.clientX - before.clientX, event.clientY - before.clientY);
      before = event;
    });
    handle.addEventListener("keydown", (event) => {
      if (!(event.key in OUTWARD_BY_KEY)) return;
      event.preventDefault();
      const side = this.box.high[face.axis] - this.box.low[face.axis];
      const outward = face.end === "high" ? 1 : -1;
      this.#moveFace(face, OUTWARD_BY_KEY[event.key] * outward * KEY_SHARE * side);
    });
    element("stage").append(handle);
    return handle;
  }

  get #thinnest() {
    return THINNEST_BOX * this.#view.rig.limits.depth;
  }

  #moveFace({ axis, end }, distance) {
    const { box } = this;
    const wanted = box[end][axis] + distance;
    if (end === "low") box.low[axis] = Math.min(wanted, box.high[axis] - this.#thinnest);
    else box.high[axis] = Math.max(wanted, box.low[axis] + this.#thinnest);
    this.#view.dimOutside(box);
  }

  /** Moves a face as far as the pointer went along the picture of its axis. */
  #drag(face, dx, dy) {
    const { box } = this;
    const eye = this.#view.screenCamera();
    const step = this.#thinnest;
    const middle = middleOfFace(box, face);
    const pixelOf = (point) => toPixel(eye, inCameraAxes(eye, point));
    const [x, y] = subtract(pixelOf(add(middle, scaled(box.axes[face.axis], step))), pixelOf(middle));
    const sideOn = (step * eye.fx) / inCameraAxes(eye, middle)[2];
    const squaredLength = Math.max(x * x + y * y, (sideOn / 4) ** 2); // an axis that points at the eye would race
    this.#moveFace(face, (step * (dx * x + dy * y)) / squaredLength);
  }

  #draw(eye) {
    if (this.box) this.#overlay.lines(eye, edgesOf(this.box), BOX_COLOUR);
    FACES.forEach((face, index) => {
      const handle = this.#handles[index];
      const point = this.box && inCameraAxes(eye, middleOfFace(this.box, face));
      handle.hidden = !point || point[2] <= eye.near;
      if (handle.hidden) return;
      const [left, top] = toPixel(eye, point);
      // One that would be out of the picture waits at its edge.
      Object.assign(handle.style, { left: `${clamp(left, 0, eye.width)}px`, top: `${clamp(top, 0, eye.height)}px` });
    });
  }
}
