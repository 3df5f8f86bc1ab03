// The controls that set how the splat is presented: its title, background, opening view and viewpoints.

const toHex = (colour) => `#${colour.map((value) => Math.round(255 * value).toString(16).padStart(2, "0")).join("")}`;
const fromHex = (text) => text.match(/\w\w/g).map((digits) => parseInt(digits, 16) / 255);

/** The viewpoint that is on screen. A photo's own camera gives way to it, so that what is kept is what is seen. */
function takeViewpoint(view) {
  const { position, target, across, upward } = view.rig.viewpoint;
  const viewpoint = { position, target, across, upward };
  view.rig.jumpTo(viewpoint);
  return viewpoint;
}

function setValue(input, value) {
  if (input !== document.activeElement) input.value = value;
}

function setUpPresenting(view, work) {
  const list = element("viewpoint-list");
  const change = (changes) => work.change({ presentation: { ...work.presentation, ...changes } });
  const viewpoints = () => work.presentation.viewpoints;

  function rename(index, name) {
    change({ viewpoints: viewpoints().with(index, { ...viewpoints()[index], name }) });
  }

  function moveEarlier(index) {
    change({ viewpoints: viewpoints().toSpliced(index - 1, 2, viewpoints()[index], viewpoints()[index - 1]) });
  }

  function remove(index) {
    view.tour.leave();
    change({ viewpoints: viewpoints().toSpliced(index, 1) });
    element("add-viewpoint").focus();
  }

  function newRow(index) {
    const row = element("viewpoint-row").content.firstElementChild.cloneNode(true);
    const [name, show, earlier, removal] = row.children;
    name.addEventListener("input", () => rename(index, name.value));
    show.addEventListener("click", () => view.tour.visit(index));
    earlier.addEventListener("click", () => moveEarlier(index));
    earlier.disabled = index === 0;
    removal.addEventListener("click", single(() => remove(index)));
    return row;
  }

  function showControls() {
    const { title, opening, free_camera: isFree } = work.presentation;
    setValue(element("page-title"), title ?? "");
    if (view.splat) element("background").value = toHex(view.background);
    element("near-photos").checked = !isFree;
    element("clear-opening").disabled = !opening;
    while (list.children.length > viewpoints().length) list.lastElementChild.remove();
    while (list.children.length < viewpoints().length) list.append(newRow(list.children.length));
    viewpoints().forEach(({ name }, index) => setValue(list.children[index].firstElementChild, name));
  }

  function addViewpoint() {
    change({ viewpoints: [...viewpoints(), { ...takeViewpoint(view), name: `View ${viewpoints().length + 1}` }] });
    const name = list.lastElementChild.firstElementChild;
    name.focus();
    name.select();
  }

  work.addEventListener("change", () => {
    view.present(work.presentation);
    showControls();
  });
  onFirstFrame(view, () => {
    element("presenting").disabled = false;
    showControls();
  });
  element("page-title").addEventListener("input", ({ target }) => change({ title: target.value.trim() || null }));
  element("background").addEventListener("input", ({ target }) => change({ background: fromHex(target.value) }));
  element("near-photos").addEventListener("change", ({ target }) => change({ free_camera: !target.checked }));
  onClick("set-opening", () => {
    change({ opening: takeViewpoint(view) });
    tell("A page will open on this view");
  });
  onClick("clear-opening", () => change({ opening: null }));
  onClick("add-viewpoint", single(addViewpoint));
}
