// The eye panel: the pupil of the simulated view, its eyebox map, and steering to it.

import { $, callApi, currentDisplay, buildFormData, coalesceCalls } from "./api.js";

const DEFAULT_EYEPIECE_MM = 50;
/** It dispatches "view" when the simulated eye changes, and "steer" when the frame must follow. */
export const eyeForm = $("#eye");
const fields = eyeForm.elements;
const mapImage = $("img", eyeForm);
let mapKey = null;

const getPupilPosition = () => `${fields.x_mm.value || 0},${fields.y_mm.value || 0}`;
const getEyepieceMm = () =>
  currentDisplay.state.bench.eyepiece_focal_length_mm ||
  fields.eyepiece_mm.valueAsNumber ||
  DEFAULT_EYEPIECE_MM;

/** Return the simulation's form fields for the eye, or null if a camera views the image. */
export function getEyeFields() {
  if (!fields.is_viewing.checked) return null;
  return {
    eyepiece_focal_length_mm: getEyepieceMm(),
    pupil_diameter_mm: fields.diameter_mm.value,
    pupil_mm: getPupilPosition(),
  };
}

/** Return the eye's typed focus, such as "2.5D", or null if the focus slider applies. */
export const getTypedFocus = () =>
  fields.is_viewing.checked && fields.dioptres.value ? `${fields.dioptres.value}D` : null;

/** Return the dioptres of the plane that lies `offsetMm` nearer than the far plane. */
export const convertToDioptres = (offsetMm) => (1000 * offsetMm) / getEyepieceMm() ** 2;

/** Return the pupil position to send with a frame, or null if frames are not steered. */
export const getSteeredPosition = () =>
  fields.is_viewing.checked && fields.is_steered.checked ? getPupilPosition() : null;

/** Show the map of the frame that `frameKey` identifies. Call it once that frame is simulated. */
export function showEyeboxMap(frameKey) {
  if (frameKey === mapKey) return;
  mapKey = frameKey;
  fetchEyeboxMap();
}

const fetchEyeboxMap = coalesceCalls(async () => {
  const eyeFields = mapKey && getEyeFields();
  const form = buildFormData({ display: currentDisplay.state.name, view: "eyebox", ...eyeFields });
  const blob = eyeFields && (await callApi("POST", "simulations", form).catch(() => null));
  URL.revokeObjectURL(mapImage.src);
  if (blob) mapImage.src = URL.createObjectURL(blob);
  mapImage.hidden = !blob;
});

let steeredPosition = null;
eyeForm.onchange = () => {
  $("fieldset", eyeForm).hidden = !fields.is_viewing.checked;
  eyeForm.dispatchEvent(new Event("view"));
  if (getSteeredPosition() !== steeredPosition) eyeForm.dispatchEvent(new Event("steer"));
  steeredPosition = getSteeredPosition();
};
eyeForm.onsubmit = (event) => event.preventDefault();

currentDisplay.addEventListener("update", () => {
  const benchEyepieceMm = currentDisplay.state.bench.eyepiece_focal_length_mm;
  fields.eyepiece_mm.placeholder = DEFAULT_EYEPIECE_MM;
  fields.eyepiece_mm.disabled = Boolean(benchEyepieceMm);
  fields.is_steered.disabled = !benchEyepieceMm;
  if (benchEyepieceMm) fields.eyepiece_mm.value = benchEyepieceMm;
  else fields.is_steered.checked = false;
});
