// Keyframes, for `splattrain render --path`.

function setUpKeyframes(view, work, cropBox) {
  const list = element("keyframes");
  let chosen = Infinity;
  const current = () => Math.min(chosen, work.keyframes.length - 1);

  function newButton(index) {
    const button = make("button", { textContent: index + 1, title: `Keyframe ${index + 1}` });
    button.addEventListener("click", () => {
      chosen = index;
      view.tour.leave();
      view.rig.jumpTo(work.keyframes[index]);
      showButtons();
    });
    return button;
  }

  function showButtons() {
    const count = work.keyframes.length;
    while (list.children.length > count) list.lastElementChild.remove();
    while (list.children.length < count) list.append(newButton(list.children.length));
    [...list.children].forEach((button, index) => setPressed(button, index === current()));
    element("remove-keyframe").disabled = !count;
    element("save-keyframes").disabled = !count;
  }

  function addKeyframe() {
    chosen = current() + 1;
    work.change({ keyframes: work.keyframes.toSpliced(chosen, 0, takeViewpoint(view)) });
  }

  /** Each with the picture's size and lens, as it is shown now. */
  async function save() {
    if (!(await cropBox.apply())) return;
    await work.sent;
    tell("Saving…");
    await command("keyframes", work.keyframes.map((keyframe) => view.rig.cameraAt(keyframe, ...view.drawingSize())));
  }

  work.addEventListener("change", showButtons);
  onFirstFrame(view, () => (element("filming").disabled = false));
  onClick("add-keyframe", single(addKeyframe));
  onClick("remove-keyframe", single(() => work.change({ keyframes: work.keyframes.toSpliced(current(), 1) })));
  onClick("save-keyframes", exclusive(save));
}
