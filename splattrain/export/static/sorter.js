// Orders the Gaussians from far to near, in a worker, so that the page stays responsive.

/** The worker's whole program. It is a radix sort of the depths' bits, which leaves out means that are NaN. */
function sortingProgram() {
  const DIGIT_BITS = 11;
  const DIGIT_MASK = 2 ** DIGIT_BITS - 1;
  const SIGN_BIT = 1 << 31;
  let means;

  function farToNear([x, y, z]) {
    const nearness = new Float32Array(means.length / 3);
    const keys = new Int32Array(nearness.buffer);
    const indices = new Uint32Array(keys.length);
    let count = 0;
    for (let index = 0; index < keys.length; index++) {
      if (Number.isNaN(means[3 * index])) continue;
      nearness[index] = -(x * means[3 * index] + y * means[3 * index + 1] + z * means[3 * index + 2]);
      keys[index] ^= (keys[index] >> 31) | SIGN_BIT; // now they sort as unsigned integers
      indices[count++] = index;
    }
    let order = indices.slice(0, count);
    let sorted = new Uint32Array(count);
    for (let shift = 0; shift < 32; shift += DIGIT_BITS) {
      const starts = new Uint32Array(DIGIT_MASK + 2);
      for (let place = 0; place < count; place++) {
        starts[((keys[indices[place]] >>> shift) & DIGIT_MASK) + 1]++;
      }
      for (let digit = 1; digit <= DIGIT_MASK; digit++) {
        starts[digit] += starts[digit - 1];
      }
      for (let place = 0; place < count; place++) {
        sorted[starts[(keys[order[place]] >>> shift) & DIGIT_MASK]++] = order[place];
      }
      [order, sorted] = [sorted, order];
    }
    return order;
  }

  onmessage = ({ data }) => {
    means = data.means ?? means;
    const order = farToNear(data.forward);
    postMessage(order, [order.buffer]);
  };
}

class Sorter {
  #worker = new Worker(URL.createObjectURL(new Blob([`(${sortingProgram})()`], { type: "text/javascript" })));
  #means = null;

  /** One sort at a time. */
  sort(means, forward) {
    this.#worker.postMessage(means === this.#means ? { forward } : { forward, means });
    this.#means = means;
    return new Promise((resolve, reject) => {
      this.#worker.onmessage = ({ data }) => resolve(data);
      this.#worker.onerror = () => reject(new Error("This browser could not sort the scene. Try a desktop one."));
    });
  }
}
