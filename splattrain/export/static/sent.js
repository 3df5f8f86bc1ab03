// The page to send: its splat is inside it, gzipped and in base64.

function decodePiece(piece) {
  const text = atob(piece.textContent);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) {
    bytes[index] = text.charCodeAt(index);
  }
  piece.remove();
  return bytes;
}

start(async (view) => {
  const compressed = new Blob([...document.querySelectorAll("script.splat")].map(decodePiece));
  const expanded = new Response(compressed.stream().pipeThrough(new DecompressionStream("gzip")));
  view.show(unpack(await expanded.arrayBuffer()));
});
