// Previews of the target, the hologram and the simulated reconstruction.

import { $, callApi, currentDisplay, buildFormData, coalesceCalls } from "./api.js";
import { convertToDioptres, eyeForm, getEyeFields, getTypedFocus, showEyeboxMap } from "./eye.js";

const PLANE_COUNT = 9;
const MIDDLE_PLANE_INDEX = (PLANE_COUNT - 1) / 2;
// Simulation is slower than rendering, so it starts only after this long without a new frame.
const SIMULATION_DEBOUNCE_MS = 700;
const PREVIEW_INTERVAL_MS = 500;
const canvas = $("#view canvas");
const focusSlider = $("#focus");
const subframeSlider = $("#subframe");
let currentPreview = { key: null };

// A playing sequence's seq is unchanged by new settings, so the key includes the settings.
const makePreviewKey = ({ name, seq, bench, method, alignment, calibrated, activity }) =>
  JSON.stringify([
    name,
    seq,
    bench,
    activity.content,
    activity.content === "sequence" && [method, alignment, calibrated],
    getEyeFields(),
    getTypedFocus(),
  ]);

const refreshImages = coalesceCalls(async () => {
  const { name, bench } = currentDisplay.state;
  // An even stride samples one lattice of the double-phase checkerboard, which avoids moiré.
  const pixelStride = bench.width < 400 ? 1 : 2 * Math.ceil(bench.width / 1000);
  for (const previewName of ["target", "hologram"]) {
    const image = $(`#${previewName} img`);
    const isAvailable =
      previewName === "hologram"
        ? currentPreview.content
        : ["picture", "scene"].includes(currentPreview.content);
    const query = new URLSearchParams({ every: pixelStride });
    if (previewName === "hologram") query.set("subframe", subframeSlider.value);
    const blob =
      isAvailable &&
      (await callApi("GET", `displays/${name}/${previewName}?${query}`).catch(() => null));
    URL.revokeObjectURL(image.src);
    if (blob) image.src = URL.createObjectURL(blob);
    image.hidden = !blob;
  }
  Object.assign($("#download"), {
    hidden: !currentPreview.content,
    href: `v1/displays/${name}/hologram`,
  });
  await new Promise((resolve) => setTimeout(resolve, PREVIEW_INTERVAL_MS));
});

/** Fetch the middle plane first, since it is fast, then all planes, so that the slider responds immediately. */
const fetchSimulation = coalesceCalls(async () => {
  const preview = currentPreview;
  if (
    !preview.content ||
    preview.errorMessage ||
    performance.now() < preview.startTimeMs + SIMULATION_DEBOUNCE_MS
  )
    return;
  const needsAllPlanes =
    currentDisplay.state.bench.depth_range_mm &&
    !getTypedFocus() &&
    (preview.content === "scene" || focusSlider.valueAsNumber !== MIDDLE_PLANE_INDEX);
  if (preview.planes || (preview.middle && !needsAllPlanes)) return;
  const viewFields = preview.middle ? { view: "strip", planes: PLANE_COUNT } : { focus: getTypedFocus() };
  try {
    const blob = await callApi(
      "POST",
      "simulations",
      buildFormData({ display: currentDisplay.state.name, ...viewFields, ...getEyeFields() }),
    );
    preview[preview.middle ? "planes" : "middle"] = await createImageBitmap(blob);
  } catch (error) {
    preview.errorMessage = error.message;
  }
  if (preview === currentPreview) showEyeboxMap(preview.key);
  drawSimulation();
});

function drawSimulation() {
  const { bench, alignment } = currentDisplay.state;
  const { middle, planes, content, errorMessage } = currentPreview;
  const planeIndex = getTypedFocus() ? MIDDLE_PLANE_INDEX : focusSlider.valueAsNumber;
  const bitmap = planes ?? (planeIndex === MIDDLE_PLANE_INDEX ? middle : null);
  if (bitmap && currentPreview.drawnKey !== bitmap.height + planeIndex) {
    const height = planes ? planes.height / PLANE_COUNT : middle.height;
    Object.assign(canvas, { width: bitmap.width, height, hidden: false });
    canvas.getContext("2d").drawImage(bitmap, 0, planes ? -planeIndex * height : 0);
    currentPreview.drawnKey = bitmap.height + planeIndex;
  }
  if (!content) {
    canvas.hidden = true;
    showEyeboxMap(null);
  }
  $("#view").classList.toggle("stale", !bitmap);
  const isReceivingFrames =
    performance.now() < currentPreview.startTimeMs + SIMULATION_DEBOUNCE_MS &&
    currentDisplay.state.activity.frames_per_s;
  const progressText = isReceivingFrames ? "waits for a still frame" : "simulating…";
  $("#view-state").textContent = bitmap || !content ? "" : (errorMessage ?? progressText);
  focusSlider.disabled = !bench.depth_range_mm || Boolean(getTypedFocus());
  const offsetMm =
    alignment.focus_mm + (planeIndex / (PLANE_COUNT - 1) - 0.5) * bench.depth_range_mm;
  const distances = [bench.distance_mm].flat().map((mm) => (mm + offsetMm).toFixed(1));
  const dioptres = convertToDioptres((planeIndex / (PLANE_COUNT - 1)) * bench.depth_range_mm);
  $("#focus-mm").textContent = getEyeFields()
    ? `${parseFloat(getTypedFocus() ?? dioptres).toFixed(2)} D`
    : `${distances.join(", ")} mm`;
}

function updateSubframeSlider() {
  const subframeCount = currentDisplay.state.bench.subframe_count;
  subframeSlider.max = subframeCount - 1;
  $("#subframes").hidden = subframeCount === 1;
  $("#subframes output").textContent = `${subframeSlider.valueAsNumber + 1} of ${subframeCount}`;
}

subframeSlider.oninput = () => {
  updateSubframeSlider();
  refreshImages();
};
focusSlider.oninput = drawSimulation;
eyeForm.addEventListener("view", updatePreviews);
currentDisplay.addEventListener("update", updatePreviews);

function updatePreviews() {
  const { state } = currentDisplay;
  if (!state.bench.depth_range_mm) focusSlider.value = MIDDLE_PLANE_INDEX;
  updateSubframeSlider();
  if (makePreviewKey(state) !== currentPreview.key) {
    currentPreview = {
      key: makePreviewKey(state),
      content: state.activity.content,
      startTimeMs: performance.now(),
    };
    refreshImages();
  }
  fetchSimulation();
  drawSimulation();
}
