// The page to send: its splat follows this script, gzipped and in base64.

const DAMAGED = "This file is damaged. It may have been cut short, so download it again, or ask for a new copy.";

function decodePiece(piece) {
  const text = atob(piece.textContent);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) {
    bytes[index] = text.charCodeAt(index);
  }
  piece.remove();
  return bytes;
}

async function readSplat() {
  if (!window.DecompressionStream) throw new Error("This browser is too old to open the scene. Update it, or try another.");
  try {
    const compressed = new Blob([...document.querySelectorAll("script.splat")].map(decodePiece));
    const expanded = new Response(compressed.stream().pipeThrough(new DecompressionStream("gzip")));
    return await expanded.arrayBuffer();
  } catch (error) {
    throw new Error(error instanceof RangeError ? TOO_LARGE : DAMAGED);
  }
}

start(async (view) => {
  if (window.top !== window) setUpEmbedding(view);
  await new Promise((resolve) => document.addEventListener("DOMContentLoaded", resolve));
  const splat = unpack(await readSplat());
  view.present(splat.presentation);
  view.show(splat);
  offerRuler(view);
});
