// Runs other programs' readers, and prints what they found as JSON.
//
//     node npm_readers.mjs NODE_MODULES TASK FILE

import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const [modules, task, path] = process.argv.slice(2);
const load = (name) => import(pathToFileURL(`${modules}/${name}`));
const bytes = new Uint8Array(readFileSync(path));

function fromThree(geometry) {
  const { position, covariance, color } = geometry.attributes;
  return { positions: [...position.array], covariances: [...covariance.array], colours: [...color.array] };
}

function fromCloud(cloud) {
  const names = ["positions", "scales", "rotations", "alphas", "colors", "sh"];
  return Object.fromEntries(names.map((name) => [name, [...cloud[name]]]));
}

async function niantic() {
  return (await load("@adobe/spz/dist/spz.js")).default();
}

const tasks = {
  async "three spz"() {
    const { SPZLoader } = await load("three/examples/jsm/loaders/SPZLoader.js");
    return fromThree(new SPZLoader().parse(bytes.buffer));
  },

  async "three glb"() {
    const { GLTFLoader } = await load("three/examples/jsm/loaders/GLTFLoader.js");
    const plugin = await load("three/examples/jsm/loaders/GLTFGaussianSplatLoaderExtension.js");
    const loader = new GLTFLoader().register((parser) => new plugin.GLTFGaussianSplatLoaderExtension(parser));
    const { scene } = await loader.parseAsync(bytes.buffer, "");
    return fromThree(scene.children[0].splatGeometry);
  },

  async "spz-js"() {
    return fromCloud(await (await load("spz-js/dist/index.js")).loadSpz(bytes));
  },

  async "niantic in a PLY's axes"() {
    const spz = await niantic();
    return fromCloud(spz.loadSpzFromBuffer(bytes, { to: spz.CoordinateSystem.RDF }));
  },

  async "niantic's place"() {
    const spz = await niantic();
    const [{ crs, origin, rotation, scale }] = spz.loadSpzFromBuffer(bytes, { to: spz.CoordinateSystem.RUB }).extensions;
    return { crs, origin, rotation, scale };
  },

  async "gltf-validator"() {
    const validator = (await load("gltf-validator/index.js")).default;
    return (await validator.validateBytes(bytes)).issues;
  },
};

console.log(JSON.stringify(await tasks[task]()));
