// The source panel: sends an image with an optional depth map, or a test pattern, to the display.

import { $, callApi, currentDisplay, buildFormData, coalesceCalls, showMessage } from "./api.js";
import { eyeForm, getSteeredPosition } from "./eye.js";

const sourceForm = $("#source");
const patternForm = $("#patterns");
const methodSelect = $("#method");
const depthModelSelect = $("#depth-model");
const selectedFiles = { picture: null, depth: null };
let requestedPattern = null; // the pattern kind whose options are visible
let reportedPattern;
let methodsWithoutDepth = [];

export async function refreshMethods() {
  const [builtInMethods, storedModels] = await Promise.all([
    callApi("GET", "methods"),
    callApi("GET", "models").catch(() => []),
  ]);
  const depthModels = storedModels.filter(({ card }) =>
    ["disparity", "distance"].includes(card.outputs[0]),
  );
  showDepthModels(depthModels.map(({ name, version }) => `${name}@${version}`));
  const hologramModels = storedModels.filter(
    (model) => !model.card.mask && !depthModels.includes(model),
  );
  const modelsWithoutDepth = hologramModels.filter(({ card }) => !card.inputs.includes("nearness"));
  methodsWithoutDepth = [
    ...builtInMethods.filter(({ takes_depth }) => !takes_depth).map(({ name }) => name),
    ...modelsWithoutDepth.map((model) => model.method),
  ];
  const names = [
    ...builtInMethods.map(({ name }) => name),
    ...hologramModels.map((model) => model.method),
  ];
  methodSelect.replaceChildren(...names.map((name) => new Option(name)));
}

function showDepthModels(names) {
  const selectedName = depthModelSelect.value;
  depthModelSelect.replaceChildren(
    new Option("none", ""),
    ...names.map((name) => new Option(name, name, false, name === selectedName)),
  );
  $("#depth-model-option").hidden = !names.length;
}

const sendSource = coalesceCalls(async () => {
  const kind = requestedPattern;
  if (kind) {
    const inputs = [...patternForm.querySelectorAll("label:not([hidden]) input")].filter(
      (input) => input.value,
    );
    const options = Object.fromEntries(inputs.map((input) => [input.name, input.valueAsNumber]));
    await currentDisplay.sendChange("POST", "/patterns", { kind, ...options });
  } else if (selectedFiles.picture) {
    const options = Object.fromEntries(new FormData(sourceForm));
    const hasDepthMap = selectedFiles.depth || options.side_by_side;
    const isImage =
      !/\.(csv|json)$/i.test(selectedFiles.picture.name) && !isGeometryFile(selectedFiles.picture);
    if (!hasDepthMap && isImage && depthModelSelect.value)
      options.depth_model = depthModelSelect.value;
    const hasDepth = hasDepthMap || options.depth_model;
    const axes = isGeometryFile(selectedFiles.picture) ? $("#axes").value : null;
    const pupil_mm = isImage && getSteeredPosition();
    await currentDisplay.sendChange(
      "POST",
      "/frames",
      buildFormData({ ...(hasDepth && options), axes, pupil_mm, ...selectedFiles }),
    );
  }
});

function isGeometryFile(file) {
  return /\.(ply|obj|stl|glb|gltf)$/i.test(file?.name ?? "");
}

function selectSource(kind, fileChanges = {}) {
  requestedPattern = kind;
  Object.assign(selectedFiles, fileChanges);
  for (const [name, file] of Object.entries(selectedFiles)) {
    sourceForm.elements[name].nextElementSibling.textContent = file?.name ?? "";
  }
  $("#axes-option").hidden = !isGeometryFile(selectedFiles.picture);
  showPatternOptions(kind);
  sendSource();
}

function showPatternOptions(kind) {
  for (const label of patternForm.querySelectorAll("label")) {
    label.hidden = !label.dataset.kinds.split(" ").includes(kind);
  }
}

/** Select a button from the server's state only, so that a rejected or replaced pattern never appears active. */
function showPattern() {
  const kind = currentDisplay.state.pattern?.kind;
  for (const button of patternForm.querySelectorAll("button"))
    button.ariaPressed = button.value === kind;
  if (kind && kind !== reportedPattern && !sendSource.isBusy) {
    requestedPattern = kind;
    showPatternOptions(kind);
  }
  reportedPattern = kind;
}

sourceForm.onchange = async ({ target }) => {
  if (
    target === methodSelect &&
    currentDisplay.state.depth_reading &&
    methodsWithoutDepth.includes(methodSelect.value)
  ) {
    showMessage(`${methodSelect.value} takes no depth. Remove the depth map first.`);
    showMethod();
  } else if (target === methodSelect) {
    await currentDisplay.sendChange("PATCH", "", { method: methodSelect.value });
    methodSelect.value = currentDisplay.state.method;
  } else if (target.type === "file") {
    const [file] = target.files;
    target.value = ""; // so that the same file can be selected again
    if (!file) return;
    const fileChanges = { [target.name]: file };
    // The previous image's depth map does not apply to a new image.
    if (target.name === "picture" && selectedFiles.picture) fileChanges.depth = null;
    selectSource(null, fileChanges);
  } else {
    selectSource(null);
  }
};
$("#no-depth").onclick = (event) => {
  event.preventDefault();
  selectSource(null, { depth: null });
};
patternForm.onclick = ({ target }) => {
  if (target.matches("button")) selectSource(target.value);
};
patternForm.onchange = sendSource;
eyeForm.addEventListener("steer", () => requestedPattern || sendSource());
sourceForm.onsubmit = (event) => event.preventDefault();
patternForm.onsubmit = (event) => event.preventDefault();
methodSelect.onfocus = () => refreshMethods().then(showMethod, () => {});

document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dropping");
};
document.ondragleave = () => document.body.classList.remove("dropping");
document.ondrop = (event) => {
  event.preventDefault();
  document.ondragleave();
  const droppedFiles = [...event.dataTransfer.files];
  const fileInput = event.target.closest?.(".file")?.querySelector("input");
  if (droppedFiles.length && fileInput && !sourceForm.contains(fileInput)) {
    fileInput.files = event.dataTransfer.files; // The input belongs to another panel, so nothing is displayed.
    fileInput.dispatchEvent(new Event("change", { bubbles: true }));
    return;
  }
  if (!droppedFiles.length || !currentDisplay.state) return;
  const isOverDepthInput = event.target.closest?.(".file")?.contains(sourceForm.elements.depth);
  // A float format is a depth map only beside another file, since it can also hold an image.
  const depthFileByName =
    droppedFiles.find(({ name }) => /depth|disp(arity|(?![a-z]))/i.test(name)) ??
    (droppedFiles[1] && droppedFiles.find(({ name }) => /\.(pfm|exr|np[yz])$/i.test(name)));
  const depth = (isOverDepthInput ? droppedFiles[0] : (depthFileByName ?? droppedFiles[1])) ?? null;
  selectSource(null, {
    picture: droppedFiles.find((file) => file !== depth) ?? selectedFiles.picture,
    depth,
  });
};

function showMethod() {
  const { method: name } = currentDisplay.state;
  if (![...methodSelect.options].some(({ value }) => value === name))
    methodSelect.add(new Option(name));
  methodSelect.value = name;
}

currentDisplay.addEventListener("switch", () => selectSource(null, { picture: null, depth: null }));
currentDisplay.addEventListener("update", () => {
  if (document.activeElement !== methodSelect) showMethod();
  showPattern();
  const reading = currentDisplay.state.depth_reading;
  $("#reading").textContent = reading ? `Depth was read as: ${reading}.` : "";
});
