// What a reload must not lose. The server keeps the owner's work, and the tab keeps how it was looking at that.

/** The presentation and the keyframes. Fires "change" when either changes, here or in another tab. */
class Work extends EventTarget {
  presentation = NO_PRESENTATION;
  keyframes = [];
  sent = Promise.resolve(); // settles once the server has every change
  #revision = -1;
  #unsent = 0;

  /** Takes the server's, if that is newer. */
  receive({ revision, presentation, keyframes }) {
    if (this.#unsent || revision <= this.#revision) return;
    this.#revision = revision;
    Object.assign(this, { presentation, keyframes });
    this.dispatchEvent(new Event("change"));
  }

  change(changes) {
    Object.assign(this, changes);
    this.dispatchEvent(new Event("change"));
    this.#unsent++;
    this.sent = this.sent.then(() => this.#send());
  }

  async #send() {
    try {
      const response = await ask("work", { presentation: this.presentation, keyframes: this.keyframes });
      this.#revision = await response.json();
    } catch (error) {
      tell(`This change was not kept. ${error.message}`, true);
      this.#revision = -1;
    }
    this.#unsent--;
  }
}

/** Gives what `current` gave when this tab last left the page, or null. */
function keptInTab(name, current) {
  const key = location.pathname + name; // which differs for each start of the viewer
  addEventListener("pagehide", () => sessionStorage.setItem(key, JSON.stringify(current() ?? null)));
  return JSON.parse(sessionStorage.getItem(key));
}

/** Once there is a splat to show. */
function onFirstFrame(view, listener) {
  view.addEventListener("frame", listener, { once: true });
}
