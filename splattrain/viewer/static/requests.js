// Talking to the server.

/** Without a body it reads, and with one it asks for something to be done. */
async function ask(path, body) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, body ? options : {});
  if (!response.ok) throw new Error(await response.text());
  return response;
}

function tell(text, failed = false) {
  setText("outcome", text);
  element("outcome").classList.toggle("failed", failed);
}

/** Shows what came of it. Gives whether it worked. */
async function command(path, body) {
  try {
    tell(await (await ask(path, body)).text());
    return true;
  } catch (error) {
    tell(error.message, true);
    return false;
  }
}

/** Wraps a listener so that it runs once for a double click. */
const single = (listener) => (event) => event.detail > 1 || listener(event);

let isWorking = false;

/** The same for the server's work, which also does not start while other such work goes on. */
function exclusive(work) {
  return single(async (event) => {
    if (isWorking) return;
    isWorking = true;
    try {
      await work(event);
    } catch (error) {
      tell(error.message, true);
    }
    isWorking = false;
  });
}

const counted = (count) => count.toLocaleString("en");
