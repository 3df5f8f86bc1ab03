// The moving camera. It turns about a pivot in front of it, and keeps the horizon level.

const STEEPEST_PITCH = (89 * Math.PI) / 180;
const NEAREST_PIVOT = 0.05; // of the opening distance. From there, zooming pushes the pivot along
const FARTHEST_PIVOT = 100;

class Rig {
  /** `opening` has a camera, the distance to its pivot, and up. */
  constructor(opening, onMove) {
    this.opening = opening;
    this.camera = opening.camera;
    this.distance = opening.distance;
    this.onMove = onMove;
  }

  lookThrough(camera, distance = this.opening.distance) {
    this.camera = camera;
    this.distance = distance;
    this.onMove();
  }

  reset() {
    this.lookThrough(this.opening.camera);
  }

  /** By angles in radians: to the right, and upward. */
  turn(yaw, pitch) {
    const { up } = this.opening;
    const [oldRight, , oldForward] = this.camera.rotation;
    const pivot = add(this.camera.position, scaled(oldForward, this.distance));
    const oldPitch = Math.asin(clamp(dot(oldForward, up), -1, 1));
    const heading = Math.abs(oldPitch) < Math.PI / 4 ? cross(up, cross(oldForward, up)) : cross(up, oldRight);
    const ahead = normalized(heading);
    const newAhead = add(scaled(ahead, Math.cos(yaw)), scaled(cross(ahead, up), Math.sin(yaw)));
    const newPitch = clamp(oldPitch + pitch, -STEEPEST_PITCH, STEEPEST_PITCH);
    const forward = add(scaled(newAhead, Math.cos(newPitch)), scaled(up, Math.sin(newPitch)));
    const right = cross(newAhead, up);
    const position = subtract(pivot, scaled(forward, this.distance));
    this.lookThrough({ ...this.camera, rotation: [right, cross(forward, right), forward], position }, this.distance);
  }

  /** Right, down and forward, in distances to the pivot, which moves too. */
  slide(steps) {
    const position = add(this.camera.position, combined(this.camera.rotation, scaled(steps, this.distance)));
    this.lookThrough({ ...this.camera, position }, this.distance);
  }

  /** Multiplies the distance to the pivot. */
  zoom(factor) {
    const wanted = Math.min(this.distance * factor, FARTHEST_PIVOT * this.opening.distance);
    const position = add(this.camera.position, scaled(this.camera.rotation[2], this.distance - wanted));
    this.lookThrough({ ...this.camera, position }, Math.max(wanted, NEAREST_PIVOT * this.opening.distance));
  }
}
