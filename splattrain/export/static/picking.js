// The point of the splat's surface under a pixel. As in surface_depth.py, that is where half of the light has been stopped.

const PROBE_PIXELS = 4; // the reach of a click
const PROBES = range(-2, 5)
  .flatMap((x) => range(-2, 5).map((y) => scaled([x, y], PROBE_PIXELS / 2)))
  .sort((a, b) => lengthOf(a) - lengthOf(b)); // offsets from the click, the nearest first
const SAME_SURFACE = 0.1; // of the depth. Probes that differ by more are on different surfaces
const PROBES_USED = 5; // of a surface. Their median is its depth, and fewer make no surface
const SCREEN_BLUR = 0.3; // square pixels
const REACH_IN_DEVIATIONS = 3.4;

const ascending = (values) => [...values].sort((a, b) => a - b);

function axesOfQuaternion(quaternion) {
  const [w, x, y, z] = normalized(quaternion);
  return [
    [1 - 2 * (y * y + z * z), 2 * (x * y + w * z), 2 * (x * z - w * y)],
    [2 * (x * y - w * z), 1 - 2 * (x * x + z * z), 2 * (y * z + w * x)],
    [2 * (x * z + w * y), 2 * (y * z - w * x), 1 - 2 * (x * x + y * y)],
  ];
}

/** A Gaussian on the screen: its depth, and a function from a pixel to its alpha and depth there. */
function footprintOf(splat, index, camera) {
  const point = inCameraAxes(camera, [...splat.means.subarray(3 * index, 3 * index + 3)]);
  const depth = point[2];
  const { scales, quaternion, opacity } = shapeOf(splat, index);
  const axes = axesOfQuaternion(quaternion).map((axis, which) => coordinatesAlong(camera.rotation, scaled(axis, scales[which])));
  const deep = axes.map((axis) => axis[2]);
  const across = axes.map((axis) => ((axis[0] - (point[0] / depth) * axis[2]) * camera.fx) / depth);
  const down = axes.map((axis) => ((axis[1] - (point[1] / depth) * axis[2]) * camera.fy) / depth);
  const [uu, uv, vv] = [dot(across, across) + SCREEN_BLUR, dot(across, down), dot(down, down) + SCREEN_BLUR];
  const determinant = uu * vv - uv * uv;
  const strength = splat.antialiased ? (opacity * lengthOf(cross(across, down))) / Math.sqrt(determinant) : opacity;

  function at(pixel) {
    const [du, dv] = subtract(pixel, toPixel(camera, point));
    const [su, sv] = [(vv * du - uv * dv) / determinant, (uu * dv - uv * du) / determinant];
    const alpha = strength * Math.exp(-(du * su + dv * sv) / 2);
    return { alpha, depth: depth + dot(across, deep) * su + dot(down, deep) * sv };
  }
  return { depth, at };
}

/** Of the Gaussians that may reach the probes about a pixel, nearest first. The loop is plain, since it runs millions of times. */
function footprintsAbout(splat, camera, [u, v]) {
  const { means } = splat;
  const [right, down, forward] = camera.rotation;
  const [slopeX, slopeY] = [(u - camera.cx) / camera.fx, (v - camera.cy) / camera.fy];
  const stretch = REACH_IN_DEVIATIONS * Math.hypot(1, slopeX, slopeY);
  const footprints = [];
  for (let index = 0; index < splat.count; index++) {
    const x = means[3 * index] - camera.position[0];
    const y = means[3 * index + 1] - camera.position[1];
    const z = means[3 * index + 2] - camera.position[2];
    const depth = forward[0] * x + forward[1] * y + forward[2] * z;
    if (depth < camera.near) continue;
    const missX = right[0] * x + right[1] * y + right[2] * z - slopeX * depth;
    const missY = down[0] * x + down[1] * y + down[2] * z - slopeY * depth;
    const reach = stretch * largestScaleOf(splat, index) + (2 * PROBE_PIXELS * depth) / camera.fx;
    if (missX * missX + missY * missY < reach * reach) footprints.push(footprintOf(splat, index, camera));
  }
  return footprints.sort((a, b) => a.depth - b.depth);
}

function medianDepth(footprints, pixel) {
  let transmittance = 1;
  for (const footprint of footprints) {
    const { alpha, depth } = footprint.at(pixel);
    transmittance *= 1 - alpha;
    if (transmittance <= 0.5) return depth;
  }
  return Infinity;
}

/** The depth at the click of the foremost surface that the probes meet, or undefined. */
function foremostDepth(depths) {
  const onSurfaceOf = (front) => depths.filter((depth) => depth >= front && depth <= front * (1 + SAME_SURFACE));
  const surface = ascending(depths).map(onSurfaceOf).find((each) => each.length >= PROBES_USED);
  return surface && ascending(surface.slice(0, PROBES_USED))[Math.floor(PROBES_USED / 2)];
}

/** Null if there is none. Lengths end at edges, so a click that just misses an edge gets that, and not what is behind it. */
function pointAt(splat, camera, pixel) {
  const footprints = footprintsAbout(splat, camera, pixel);
  const depths = PROBES.map((probe) => medianDepth(footprints, add(pixel, probe)));
  const depth = foremostDepth(depths.filter((each) => each > 0 && each < Infinity));
  if (!depth) return null;
  const ray = [(pixel[0] - camera.cx) / camera.fx, (pixel[1] - camera.cy) / camera.fy, 1];
  return add(camera.position, combined(camera.rotation, scaled(ray, depth)));
}
