// Where the camera may go, as rendering/navigation/ has worked it out from the photos.
//
// A pose is a place within the limits, in their level axes:
//   centre         what the camera turns about
//   bearing        of the camera from there
//   tilt, zoom     how its elevation and its distance differ from the usual ones at that bearing
//   aim            the angles, left and down, by which it looks past a centre that cannot move
//   magnification  of its lens, once it may come no nearer

const LEVEL_UP = [0, 0, 1];
const STEEPEST = radians(89);
const MOST_MAGNIFICATION = 2;
const MOST_AIM = 0.5; // of the frame, so that the subject stays in the picture
const WALK_PER_ZOOM = 0.5; // in depths, for a zoom by a factor of e
const FREE_DISTANCES = { least: 0.02, usual: 1, most: 100 }; // in depths

class Limits {
  constructor(description) {
    Object.assign(this, description);
    this.up = this.axes[2];
    this.hasFixedCentre = this.places.radii.length === 1 && this.places.radii[0] === 0 && this.kind !== "inside";
    this.isOverGround = this.kind === "site" || this.kind === "inside";
    this.opening = this.viewpointAt(this.#openingPose());
  }

  /** With the same opening view, and nothing in the camera's way. */
  lifted() {
    const constant = (value) => [value, value];
    const { least, usual, most } = FREE_DISTANCES;
    const free = new Limits({
      ...this,
      kind: "free",
      places: { centres: [this.centre], radii: [Infinity] },
      arc: { start: 0, span: FULL_TURN },
      elevations: { least: constant(-STEEPEST), usual: constant(0), most: constant(STEEPEST) },
      distances: { least: constant(least * this.depth), usual: constant(usual * this.depth), most: constant(most * this.depth) },
      floors: constant(-Number.MAX_VALUE),
    });
    free.opening = this.opening;
    return free;
  }

  #openingPose() {
    return { centre: this.centre, bearing: this.bearing, tilt: 0, zoom: 1, aim: [0, 0], magnification: 1 };
  }

  get isClosed() {
    return this.arc.span >= FULL_TURN;
  }

  #bearingOnArc(bearing) {
    const half = this.arc.span / 2;
    const middle = this.arc.start + half;
    return middle + clamp(wrapped(bearing - middle), -half, half);
  }

  /** Between values that are spaced evenly along the arc. */
  #valueAt(bearing, values) {
    const place = ((this.#bearingOnArc(bearing) - this.arc.start) / this.arc.span) * (values.length - 1);
    const index = clamp(Math.floor(place), 0, values.length - 2);
    return mix(values[index], values[index + 1], place - index);
  }

  #rangeAt(bearing, { least, usual, most }) {
    return { least: this.#valueAt(bearing, least), usual: this.#valueAt(bearing, usual), most: this.#valueAt(bearing, most) };
  }

  #distanceOf({ bearing, zoom }) {
    const { least, usual, most } = this.#rangeAt(bearing, this.distances);
    return clamp(usual * zoom, least, most);
  }

  #elevationOf({ bearing, tilt }) {
    const { least, usual, most } = this.#rangeAt(bearing, this.elevations);
    return clamp(usual + tilt, least, most);
  }

  /** The height of a site's ground near a point. */
  #groundAt([x, y]) {
    const { centres, radii } = this.places;
    const weights = centres.map((centre, index) => Math.exp(-4 * (Math.hypot(centre[0] - x, centre[1] - y) / radii[index]) ** 2));
    const total = (values) => values.reduce((sum, value) => sum + value);
    return total(weights.map((weight, index) => weight * centres[index][2])) / total(weights);
  }

  nearestCentre(point) {
    const { centres, radii } = this.places;
    const index = indexOfLeast(centres.map((centre, each) => distanceBetween(centre, point) - radii[each]));
    const distance = distanceBetween(centres[index], point);
    const nearest = distance > radii[index] ? mixVectors(centres[index], point, radii[index] / distance) : point;
    return this.kind === "site" ? [nearest[0], nearest[1], this.#groundAt(nearest)] : nearest;
  }

  /** The nearest pose that is allowed. Its zoom stays, so that a narrow side does not change it for the others. */
  limited(pose) {
    const bearing = this.#bearingOnArc(pose.bearing);
    const mostAim = [this.frame.across, this.frame.upward].map((tangent) => MOST_AIM * Math.atan(tangent));
    const excess = Math.max(1, lengthOf(pose.aim.map((angle, axis) => angle / mostAim[axis])));
    return {
      centre: this.nearestCentre(pose.centre),
      bearing,
      tilt: this.#elevationOf(pose) - this.#valueAt(bearing, this.elevations.usual),
      zoom: pose.zoom,
      aim: scaled(pose.aim, 1 / excess),
      magnification: clamp(pose.magnification, 1, MOST_MAGNIFICATION),
    };
  }

  viewpointAt(pose) {
    const distance = this.#distanceOf(pose);
    const elevation = this.#elevationOf(pose);
    const offset = scaled(directionAt(pose.bearing, elevation), distance);
    offset[2] = Math.max(offset[2], this.#valueAt(pose.bearing, this.floors) - pose.centre[2]);
    const lookingDown = clamp((distance ? elevationOf(offset) : elevation) + pose.aim[1], -STEEPEST, STEEPEST);
    const backward = directionAt(pose.bearing + pose.aim[0], lookingDown);
    const position = add(pose.centre, offset);
    return {
      position: combined(this.axes, position),
      target: combined(this.axes, subtract(position, scaled(backward, distance ? lengthOf(offset) : this.depth))),
      across: this.frame.across / pose.magnification,
      upward: this.frame.upward / pose.magnification,
    };
  }

  /** The pose that comes nearest to any viewpoint. */
  poseNear(viewpoint) {
    const position = coordinatesAlong(this.axes, viewpoint.position);
    const target = coordinatesAlong(this.axes, viewpoint.target);
    const backward = subtract(position, target);
    const offset = this.hasFixedCentre ? subtract(position, this.centre) : backward;
    const bearing = bearingOf(offset);
    return this.limited({
      centre: this.kind === "inside" ? position : target,
      bearing,
      tilt: elevationOf(offset) - this.#valueAt(bearing, this.elevations.usual),
      zoom: this.kind === "inside" ? 1 : lengthOf(offset) / this.#valueAt(bearing, this.distances.usual),
      aim: [wrapped(bearingOf(backward) - bearing), elevationOf(backward) - elevationOf(offset)],
      magnification: this.frame.upward / viewpoint.upward,
    });
  }

  // The moves. Each gives a pose that may still have to be limited.

  /** The scene follows a drag by these angles, right and down. In a room it is the walls that do. */
  turned(pose, right, down) {
    const sign = this.kind === "inside" ? -1 : 1;
    return { ...pose, bearing: pose.bearing - sign * right, tilt: pose.tilt + sign * down };
  }

  /** Right, down and forward, in distances to the target. */
  stepped(pose, [right, down, forward]) {
    if (this.hasFixedCentre) {
      return this.zoomed({ ...pose, aim: add(pose.aim, [-right, down]) }, Math.exp(-forward));
    }
    if (this.kind === "wall") {
      const facingWall = this.#shifted(pose, this.bearing, this.elevations.usual[0], [right, down, 0]);
      return this.zoomed(facingWall, Math.exp(-forward));
    }
    if (this.kind === "site") {
      return this.zoomed(this.#shifted(pose, pose.bearing, 0, [right, 0, forward]), Math.exp(-down));
    }
    return this.#shifted(pose, pose.bearing, this.isOverGround ? 0 : this.#elevationOf(pose), [right, down, forward]);
  }

  /** Moves the centre along the axes of a camera that has this bearing and elevation. */
  #shifted(pose, bearing, elevation, steps) {
    const axes = lookingAlong(scaled(directionAt(bearing, elevation), -1), LEVEL_UP);
    return { ...pose, centre: add(pose.centre, combined(axes, scaled(steps, this.#distanceOf(pose) || this.depth))) };
  }

  /** Across the picture, or across the ground if there is one. */
  slid(pose, right, down) {
    return this.stepped(pose, this.isOverGround ? [right, 0, -down] : [right, down, 0]);
  }

  /** Multiplies the distance. Where that can be no less, a camera that is free to do so walks on, and another magnifies. */
  zoomed(pose, factor) {
    if (factor === 1) return pose;
    if (this.kind === "inside") return this.stepped(pose, [0, 0, -WALK_PER_ZOOM * Math.log(factor)]);
    const { least, usual, most } = this.#rangeAt(pose.bearing, this.distances);
    const before = this.#distanceOf(pose);
    if (this.kind === "free" || this.kind === "unknown") {
      const closer = { ...pose, zoom: clamp(before * factor, least, most) / usual };
      return this.stepped(closer, [0, 0, Math.max(0, 1 - (before * factor) / least)]);
    }
    const wanted = (before * factor) / pose.magnification;
    const distance = clamp(wanted, factor > 1 ? before : least, most);
    return { ...pose, zoom: distance / usual, magnification: distance / wanted };
  }
}
