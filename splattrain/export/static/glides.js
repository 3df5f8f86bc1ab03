// Smooth ways between viewpoints. A way is a function from a share of the time to a viewpoint.
//
// A viewpoint that the owner set may lie outside the limits. Its gap from the nearest pose then fades along the way.

const STEPS_CHECKED = 24; // along a way through a room
const SMALLEST_GAP = 1e-3; // that can be seen

/** Numbers that can be added and scaled. */
function numbersOf(limits, { position, target, across, upward }) {
  const backward = coordinatesAlong(limits.axes, subtract(position, target));
  const logarithms = [lengthOf(backward), across, upward].map(Math.log);
  return [bearingOf(backward), elevationOf(backward), ...logarithms, ...position];
}

function viewpointFrom(limits, [bearing, elevation, logDistance, logAcross, logUpward, ...position]) {
  const backward = combined(limits.axes, directionAt(bearing, clamp(elevation, -STEEPEST, STEEPEST)));
  const target = subtract(position, scaled(backward, Math.exp(logDistance)));
  return { position, target, across: Math.exp(logAcross), upward: Math.exp(logUpward) };
}

function gapBetween(limits, pose, viewpoint) {
  const [bearing, ...others] = subtract(numbersOf(limits, viewpoint), numbersOf(limits, limits.viewpointAt(pose)));
  return [wrapped(bearing), ...others];
}

function besidePose(limits, pose, gap) {
  return viewpointFrom(limits, add(numbersOf(limits, limits.viewpointAt(pose)), gap));
}

/** From a viewpoint to a pose that keeps moving, which `currentPose` gives. Null if it is there already. */
function wayIntoLimits(limits, from, currentPose) {
  const gap = gapBetween(limits, currentPose(), from);
  if (lengthOf(gap.slice(0, -3)) + lengthOf(gap.slice(-3)) / limits.depth < SMALLEST_GAP) return null;
  return (share) => besidePose(limits, currentPose(), scaled(gap, 1 - share));
}

function posesBetween(limits, first, last) {
  const turn = limits.isClosed ? wrapped(last.bearing - first.bearing) : last.bearing - first.bearing;
  return (share) => ({
    centre: mixVectors(first.centre, last.centre, share),
    bearing: first.bearing + turn * share,
    tilt: mix(first.tilt, last.tilt, share),
    zoom: first.zoom * (last.zoom / first.zoom) ** share,
    aim: mixVectors(first.aim, last.aim, share),
    magnification: mix(first.magnification, last.magnification, share),
  });
}

/** Round the subject, and never through it. Null if the way might lead through the wall of a room. */
function wayBetween(limits, from, to) {
  const first = limits.poseNear(from);
  const last = limits.poseNear(to);
  const poseAt = posesBetween(limits, first, last);
  if (limits.kind === "inside") {
    const centres = range(1, STEPS_CHECKED - 1).map((step) => poseAt(step / STEPS_CHECKED).centre);
    if (centres.some((centre) => distanceBetween(limits.nearestCentre(centre), centre) > 1e-6 * limits.depth)) return null;
  }
  const firstGap = gapBetween(limits, first, from);
  const lastGap = gapBetween(limits, last, to);
  return (share) => besidePose(limits, poseAt(share), mixVectors(firstGap, lastGap, share));
}
