// Keeps a view supplied from a site's chunks, within a budget of Gaussians.

const DOWNLOADS = 3; // chunks at once
const LEVELS_AT_A_TIME = 2; // so that the picture improves while its finest level is still far off
const PAUSE_MILLISECONDS = 150; // between two choices of levels
const CACHED_BUDGETS = 2; // the Gaussians of the chunks that are kept, over the budget
const BUSY_MILLISECONDS = 10; // of writing rows, after which the page may draw and take gestures

const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
const sumOf = (values) => values.reduce((sum, value) => sum + value, 0);
const fileOf = ({ leaf, level }) => leaf.runs[level].file;

/** Fires "progress" when `isDownloading` or `failure` may have changed. */
class Stream extends EventTarget {
  leaves; // each also has the `level` that is shown, and its `spans` in the pool
  budget;
  #view;
  #site;
  #pool;
  #reader = new PictureReader();
  #chunks = new Map(); // by file, the least recently wanted first
  #downloads = new Set();
  #failures = new Map(); // messages, by file
  #failedBefore = new Set();
  #coarsestFiles;
  #isUpdating = false;
  #isDue = false;

  /** A budget that is too small for the coarsest level is raised. */
  constructor(view, site, budget) {
    super();
    this.#view = view;
    this.#site = site;
    this.leaves = site.leaves.map((leaf) => ({ ...leaf, level: undefined, spans: [] }));
    const countAt = (index) => sumOf(this.leaves.map(({ runs }) => runs.at(index).count));
    this.budget = clamp(budget, countAt(-1), countAt(0));
    this.#coarsestFiles = new Set(this.leaves.map(({ runs }) => runs.at(-1).file));
    this.#pool = new Pool(this.budget, site.description.bands);
    view.show(this.#snapshot());
    view.addEventListener("change", () => this.#request());
    this.#request();
  }

  get isDownloading() {
    return this.#downloads.size > 0;
  }

  /** Whether it has all that it wants for this view, or can get. */
  get isSettled() {
    return !this.#isUpdating && !this.isDownloading;
  }

  get isEmpty() {
    return this.leaves.every(({ level }) => level === undefined);
  }

  /** What went wrong with a chunk, or undefined. */
  get failure() {
    return [...this.#failures.values()][0];
  }

  retry() {
    this.#failures.clear();
    this.#request();
  }

  #snapshot() {
    return { ...this.#site.description, steps: CHUNK_STEPS, ...this.#pool.snapshot() };
  }

  async #request() {
    this.#isDue = true;
    if (this.#isUpdating) return;
    this.#isUpdating = true;
    while (this.#isDue) {
      this.#isDue = false;
      await this.#update();
      this.dispatchEvent(new Event("progress"));
      await pause(PAUSE_MILLISECONDS);
    }
    this.#isUpdating = false;
  }

  async #update() {
    const isAtHand = (step) => this.#chunks.has(fileOf(step));
    const { wanted, idealLevels, levels } = chooseLevels(this.leaves, this.#view.drawingCamera(), this.budget, isAtHand);
    const nextLevel = (leaf) =>
      levels.has(leaf) ? Math.max(idealLevels.get(leaf), levels.get(leaf) - LEVELS_AT_A_TIME) : coarsestOf(leaf);
    const awaited = wanted.filter(({ leaf, level }) => level < (levels.get(leaf) ?? Infinity));
    this.#download(awaited.filter(({ leaf, level }) => level === nextLevel(leaf)).map(fileOf));
    await this.#show(levels);
    this.#forget(wanted.map(fileOf), new Set([...this.#coarsestFiles, ...awaited.map(fileOf)]));
  }

  /** The view has drawn the pool's last state by now, so its rows may be written again. */
  async #show(levels) {
    const changed = this.leaves.filter((leaf) => levels.get(leaf) !== leaf.level);
    if (!changed.length) return;
    this.#pool.remove(changed.flatMap(({ spans }) => spans));
    let started = performance.now();
    for (const leaf of changed) {
      leaf.level = levels.get(leaf);
      const run = leaf.runs[leaf.level];
      leaf.spans = this.#pool.add(this.#chunks.get(run.file), run);
      if (performance.now() - started > BUSY_MILLISECONDS) {
        await pause(0);
        started = performance.now();
      }
    }
    await this.#view.replaceGaussians(this.#snapshot());
  }

  /** The first picture has the connection to itself. */
  #download(files) {
    const awaitsCoarsest = (file) => !this.#chunks.has(file) && !this.#failures.has(file);
    const isStarting = [...this.#coarsestFiles].some(awaitsCoarsest);
    for (const file of files) {
      if (this.#downloads.size >= DOWNLOADS || (isStarting && !this.#coarsestFiles.has(file))) return;
      if (!this.#downloads.has(file) && !this.#failures.has(file)) this.#fetch(file);
    }
  }

  async #fetch(file) {
    this.#downloads.add(file);
    try {
      const cache = this.#failedBefore.has(file) ? "reload" : "default";
      this.#chunks.set(file, await Chunk.fetch(this.#site.filenames[file], this.#reader, cache));
    } catch (error) {
      this.#failures.set(file, error.message);
      this.#failedBefore.add(file);
    }
    this.#downloads.delete(file);
    this.#request();
  }

  /** Drops the chunks that have not been wanted for the longest, but none that is `needed`. */
  #forget(wanted, needed) {
    for (const file of [...new Set(wanted)].reverse()) {
      const chunk = this.#chunks.get(file);
      if (this.#chunks.delete(file)) this.#chunks.set(file, chunk);
    }
    let excess = sumOf([...this.#chunks.values()].map(({ count }) => count)) - CACHED_BUDGETS * this.budget;
    for (const [file, { count }] of this.#chunks) {
      if (excess <= 0) return;
      if (needed.has(file)) continue;
      this.#chunks.delete(file);
      excess -= count;
    }
  }
}
