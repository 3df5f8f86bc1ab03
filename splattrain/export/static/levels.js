// Which level of detail each leaf should have. A step takes one leaf to a finer level, and 0 is the finest.

const FINE_ENOUGH = 0.5; // pixels, of a Gaussian's longest deviation
const OUT_OF_VIEW = 1 / 8; // of a leaf's need. It has some, so that a turn does not bring the coarsest level into view
const KEEPING = 1.2; // what is shown counts for more, so that a small move does not swap it back and forth
const NEAREST_SHARE = 0.1; // of a leaf's diagonal. It counts as no nearer than that, since not all of it can be

/** The inward normals of the picture's four sides. */
function sidesOf({ rotation, width, height, fx, fy, cx, cy }) {
  const normals = [[fx, 0, cx], [-fx, 0, width - cx], [0, fy, cy], [0, -fy, height - cy]];
  return normals.map((normal) => combined(rotation, normal));
}

function isInView({ min, max }, position, sides) {
  const farthestAlong = (normal) => normal.map((component, axis) => (component > 0 ? max : min)[axis]);
  return sides.every((normal) => dot(normal, subtract(farthestAlong(normal), position)) >= 0);
}

function distanceTo({ min, max }, position) {
  const nearest = position.map((value, axis) => clamp(value, min[axis], max[axis]));
  return Math.hypot(distanceBetween(nearest, position), NEAREST_SHARE * distanceBetween(min, max));
}

const coarsestOf = (leaf) => leaf.runs.length - 1;

/**
 * The most needed first. A step's need is the size in pixels of the Gaussians that it replaces, which grow by √2 with
 * each level. Every leaf's first step is to its coarsest level, and comes before all others.
 */
function stepsFor(leaves, camera) {
  const sides = sidesOf(camera);
  const steps = [];
  for (const leaf of leaves) {
    steps.push({ leaf, level: coarsestOf(leaf), need: Number.MAX_VALUE });
    if (!coarsestOf(leaf)) continue;
    const inView = isInView(leaf.core, camera.position, sides) ? 1 : OUT_OF_VIEW;
    const finestPixels = (inView * leaf.grain * camera.fx) / Math.max(camera.near, distanceTo(leaf.core, camera.position));
    for (let level = coarsestOf(leaf) - 1; level >= 0; level--) {
      const need = finestPixels * Math.SQRT2 ** (level + 1) * (level >= leaf.level ? KEEPING : 1);
      if (need > FINE_ENOUGH || level === leaf.level) steps.push({ leaf, level, need });
    }
  }
  return steps.sort((a, b) => b.need - a.need);
}

/** The levels that steps have led to, and what is left of a budget of Gaussians. */
class Choice {
  levels = new Map(); // by leaf
  #left;

  constructor(budget) {
    this.#left = budget;
  }

  /** Gives whether there was room for it. */
  take({ leaf, level }) {
    const cost = leaf.runs[level].count - (leaf.runs[this.levels.get(leaf)]?.count ?? 0);
    if (cost > this.#left) return false;
    this.#left -= cost;
    this.levels.set(leaf, level);
    return true;
  }
}

/**
 * `wanted` are the steps that the budget allows. `levels` come as near to those as `isAtHand(step)` allows. What is
 * already shown stays while there is room.
 */
function chooseLevels(leaves, camera, budget, isAtHand) {
  const steps = stepsFor(leaves, camera);
  const ideal = new Choice(budget);
  const end = steps.findIndex((step) => step.need <= FINE_ENOUGH || !ideal.take(step));
  const wanted = end < 0 ? steps : steps.slice(0, end);
  const possible = new Choice(budget);
  steps.forEach((step, index) => {
    if (step.level === step.leaf.level || (index < wanted.length && isAtHand(step))) possible.take(step);
  });
  return { wanted, idealLevels: ideal.levels, levels: possible.levels };
}
