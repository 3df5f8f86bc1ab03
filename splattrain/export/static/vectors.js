// Vectors are arrays of numbers.

const add = (a, b) => a.map((value, axis) => value + b[axis]);
const subtract = (a, b) => a.map((value, axis) => value - b[axis]);
const scaled = (a, factor) => a.map((value) => value * factor);
const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const cross = (a, b) => [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];
const lengthOf = (a) => Math.hypot(...a);
const distanceBetween = (a, b) => lengthOf(subtract(a, b));
const normalized = (a) => scaled(a, 1 / lengthOf(a));

/** The vector that has these coordinates along the rows. */
const combined = (rows, [x, y, z]) => add(add(scaled(rows[0], x), scaled(rows[1], y)), scaled(rows[2], z));
const coordinatesAlong = (rows, vector) => rows.map((row) => dot(row, vector));

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const mix = (from, to, share) => from + (to - from) * share;
const mixVectors = (from, to, share) => from.map((value, axis) => mix(value, to[axis], share));
const range = (start, count) => Array.from({ length: count }, (_, index) => start + index);
const indexOfLeast = (values) => values.reduce((best, value, index) => (value < values[best] ? index : best), 0);

// Angles are in radians. Bearings and elevations are in level axes, whose third points up, as in navigation/angles.py.

const FULL_TURN = 2 * Math.PI;
const radians = (degrees) => (degrees * Math.PI) / 180;
const wrapped = (angle) => angle - FULL_TURN * Math.round(angle / FULL_TURN);
const bearingOf = ([x, y]) => Math.atan2(y, x);
const elevationOf = ([x, y, z]) => Math.atan2(z, Math.hypot(x, y));

function directionAt(bearing, elevation) {
  return [Math.cos(elevation) * Math.cos(bearing), Math.cos(elevation) * Math.sin(bearing), Math.sin(elevation)];
}

/** The right, down and forward axes of a level camera. */
function lookingAlong(forward, up) {
  const isVertical = lengthOf(cross(forward, up)) < 1e-9;
  const right = normalized(cross(forward, isVertical ? [up[1], -up[2], up[0]] : up));
  return [right, cross(forward, right), forward];
}
