// Alignment controls. The server stores the values, so that all clients show the same state.

import { $, currentDisplay, coalesceCalls } from "./api.js";

const form = $("#alignment");
const ZERNIKE_LABELS = {
  4: "Defocus",
  5: "Astigmatism 45°",
  6: "Astigmatism 0°",
  7: "Coma y",
  8: "Coma x",
  9: "Trefoil y",
  10: "Trefoil x",
  11: "Spherical",
};
const sliderUpdaters = [];
let pendingChanges = {};

const sendPendingChanges = coalesceCalls(async () => {
  const changes = pendingChanges;
  pendingChanges = {};
  await currentDisplay.sendChange("PATCH", "/alignment", changes);
});

async function updateAlignment(changes) {
  pendingChanges = {
    ...pendingChanges,
    ...changes,
    zernike_nm: { ...pendingChanges.zernike_nm, ...changes.zernike_nm },
  };
  await sendPendingChanges();
  renderAlignment(); // Revert the controls if the server rejected the value.
}

/** Add a slider with a number input. `getLimit` returns the slider's maximum magnitude for a bench. */
function addSlider(parent, label, step, getLimit, readValue, makeChanges) {
  const control = $("#dial").content.firstElementChild.cloneNode(true);
  const [labelElement, slider, numberInput] = control.children;
  labelElement.textContent = label;
  slider.ariaLabel = `${label} slider`;
  numberInput.ariaLabel = label;
  slider.step = step;
  const setValue = (value) => {
    numberInput.value = value;
    slider.value = value;
    updateAlignment(makeChanges(value));
  };
  slider.oninput = () => setValue(slider.valueAsNumber);
  slider.ondblclick = () => setValue(0);
  numberInput.onchange = () => {
    numberInput.blur();
    setValue(numberInput.valueAsNumber || 0);
  };
  parent.append(control);
  sliderUpdaters.push(({ bench, alignment }) => {
    const limit = Math.floor(getLimit(bench));
    slider.max = limit;
    slider.min = -limit;
    slider.value = readValue(alignment);
    if (document.activeElement !== numberInput) numberInput.value = readValue(alignment);
  });
}

const computeMaxFocusMm = (bench) =>
  Math.max(...[bench.distance_mm].flat().map((mm) => Math.abs(mm) / 5), 20);
const computeMaxCarrierMrad = (bench) => Math.min(...bench.wavelengths_nm) / 2 / bench.pitch_um;
for (const [key, label, getLimit] of [
  ["focus_mm", "Focus, mm", computeMaxFocusMm],
  ["carrier_x_mrad", "Carrier x, mrad", computeMaxCarrierMrad],
  ["carrier_y_mrad", "Carrier y, mrad", computeMaxCarrierMrad],
]) {
  addSlider(
    $("#dials"),
    label,
    0.1,
    getLimit,
    (alignment) => alignment[key],
    (value) => ({ [key]: value }),
  );
}
for (const [nollIndex, label] of Object.entries(ZERNIKE_LABELS)) {
  const readValue = (alignment) => alignment.zernike_nm[nollIndex] ?? 0;
  addSlider(
    $("#zernike"),
    label,
    5,
    () => 1000,
    readValue,
    (rmsNm) => ({ zernike_nm: { [nollIndex]: rmsNm } }),
  );
}

const isToggleOn = (key) => [true, -1].includes(currentDisplay.state.alignment[key]);
$(".buttons", form).onclick = ({ target: { value: key } }) => {
  if (key)
    updateAlignment({
      [key]: key === "sign" ? -currentDisplay.state.alignment.sign : !isToggleOn(key),
    });
};
form.rotation_deg.onchange = ({ target }) =>
  updateAlignment({ rotation_deg: Number(target.value) });
$("#reset").onclick = () =>
  confirm("Take all alignment away?") && currentDisplay.sendChange("DELETE", "/alignment");
form.onsubmit = (event) => event.preventDefault();

function renderAlignment() {
  if (sendPendingChanges.isBusy || !currentDisplay.state) return;
  for (const updateSlider of sliderUpdaters) updateSlider(currentDisplay.state);
  for (const button of form.querySelectorAll(".buttons button"))
    button.ariaPressed = isToggleOn(button.value);
  const rotation = String(currentDisplay.state.alignment.rotation_deg);
  if (form.rotation_deg.value !== rotation) form.rotation_deg.value = rotation;
}
currentDisplay.addEventListener("update", renderAlignment);
