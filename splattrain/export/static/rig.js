// The moving camera. Gestures keep it level and within its limits.

const SETTLING_MILLISECONDS = 350; // from a viewpoint outside the limits, once a gesture begins
const LARGE_TURN_OF_UP = Math.cos(radians(20));

const eased = (share) => share * share * (3 - 2 * share);
const prefersNoMotion = () => matchMedia("(prefers-reduced-motion: reduce)").matches;

class Rig {
  viewpoint;
  exactCamera = null; // such as a photo's. It need not be level, and all of its picture is shown
  limits;
  #ownersOpening;
  #pose = null; // only while gestures move it
  #glide = null;
  #onMove;

  constructor(limits, ownersOpening, onMove) {
    this.limits = limits;
    this.#ownersOpening = ownersOpening;
    this.#onMove = onMove;
    this.viewpoint = this.opening;
  }

  get opening() {
    return this.#ownersOpening ?? this.limits.opening;
  }

  get isGliding() {
    return this.#glide !== null;
  }

  /** The view stays, unless it is still the opening one, or up has turned so far that it makes no sense. */
  update(limits, ownersOpening) {
    const startsAnew = this.viewpoint === this.opening || dot(limits.up, this.limits.up) < LARGE_TURN_OF_UP;
    this.limits = limits;
    this.#ownersOpening = ownersOpening;
    this.#pose = null;
    if (startsAnew) this.jumpTo(this.opening);
    else if (this.#glide) this.jumpTo(this.#glide.end ?? this.viewpoint);
  }

  cameraAt(viewpoint, width, height) {
    const { position, target } = viewpoint;
    const rotation = lookingAlong(normalized(subtract(target, position)), this.limits.up);
    return { ...fillingLens(viewpoint, width, height), rotation, position, near: this.limits.near };
  }

  camera(width, height) {
    return this.exactCamera ? fitted(this.exactCamera, width, height) : this.cameraAt(this.viewpoint, width, height);
  }

  #show(viewpoint, exactCamera = null) {
    this.viewpoint = viewpoint;
    this.exactCamera = exactCamera;
    this.#onMove();
  }

  jumpTo(viewpoint, exactCamera = null) {
    this.#pose = null;
    this.#glide = null;
    this.#show(viewpoint, exactCamera);
  }

  lookThrough(camera) {
    const level = viewpointFrom(this.limits, numbersOf(this.limits, viewpointOf(camera, this.limits.depth)));
    this.jumpTo(level, camera);
  }

  travelTo(viewpoint, milliseconds) {
    const way = prefersNoMotion() ? null : wayBetween(this.limits, this.viewpoint, viewpoint);
    if (!way) return this.jumpTo(viewpoint);
    this.#pose = null;
    this.#follow(way, milliseconds, viewpoint);
  }

  /** Without an `end`, it ends at the pose. */
  #follow(way, milliseconds, end) {
    const glide = { end };
    const started = performance.now();
    const advance = () => {
      if (this.#glide !== glide) return;
      const share = (performance.now() - started) / milliseconds;
      if (share < 1) {
        this.#show(way(eased(share)));
        requestAnimationFrame(advance);
      } else {
        this.#glide = null;
        this.#show(end ?? this.limits.viewpointAt(this.#pose));
      }
    };
    this.#glide = glide;
    advance();
  }

  /** `change` gives a new pose for the present one. */
  #move(change) {
    const { limits } = this;
    if (!this.#pose) {
      this.#pose = limits.poseNear(this.viewpoint);
      this.#glide = null;
      const way = prefersNoMotion() ? null : wayIntoLimits(limits, this.viewpoint, () => this.#pose);
      if (way) this.#follow(way, SETTLING_MILLISECONDS);
    }
    this.#pose = limits.limited(change(this.#pose));
    if (!this.#glide) this.#show(limits.viewpointAt(this.#pose));
  }

  turn(right, down) {
    this.#move((pose) => this.limits.turned(pose, right, down));
  }

  slide(right, down) {
    this.#move((pose) => this.limits.slid(pose, right, down));
  }

  step(steps) {
    this.#move((pose) => this.limits.stepped(pose, steps));
  }

  zoom(factor) {
    this.#move((pose) => this.limits.zoomed(pose, factor));
  }
}
