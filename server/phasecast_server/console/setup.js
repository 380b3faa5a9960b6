// The dialog that creates, edits and deletes a display.

import { $, callApi, coalesceCalls, showMessage } from "./api.js";

const dialog = $("#setup");
const form = $("form", dialog);
const fields = form.elements;
let editedDisplay = null;
export let panels = [];

export async function loadPanels() {
  if (!panels.length) panels = await callApi("GET", "panels");
}

/** Return the panel presets with the same resolution and pixel pitch as `bench`. */
export const findMatchingPanels = (bench) =>
  panels.filter((panel) =>
    ["width", "height", "pitch_um"].every((key) => panel[key] === bench[key]),
  );

/** Open the dialog for the display whose state is `state`, or for a new display if it is null. */
export async function openSetupDialog(state) {
  try {
    await loadPanels();
  } catch (error) {
    return showMessage(error.message);
  }
  editedDisplay = state;
  form.reset();
  const options = panels.map(({ title, name }) => new Option(title, name));
  fields.panel.replaceChildren(...options, new Option("Another panel", ""));
  const existingNames = [...$("#displays").options].map(({ value }) => value);
  fields.name.value = state?.name ?? (existingNames.includes("lab") ? "" : "lab");
  fields.name.disabled = Boolean(state);
  $("#delete").hidden = !state;
  $(".error", form).textContent = "";
  if (state) {
    fields.panel.value = findMatchingPanels(state.bench)[0]?.name ?? "";
    fillBenchFields(state.bench);
  } else {
    fields.wavelengths_nm.value = "532";
    await applyPreset();
  }
  dialog.showModal();
}

function fillBenchFields(bench) {
  for (const [key, value] of Object.entries(bench)) fields[key].value = formatValues(value);
}

const formatValues = (value) =>
  Array.isArray(value?.[0]) ? value.map(formatValues).join("; ") : [value].flat().join(", ");

const splitValues = (text) => text.split(/[\s,;]+/).filter(Boolean);
const parseWavelengths = () => splitValues(fields.wavelengths_nm.value.replaceAll("nm", ""));

/** Return one list of phases, or one for each wavelength. Brackets, as in a bench file, are allowed. */
function parsePhaseLevels() {
  const lists = fields.phase_levels_turns.value
    .split(/[;[\]]/)
    .map(splitValues)
    .filter((values) => values.length);
  return lists.length === 1 ? lists[0] : lists;
}

async function runWithFormError(task) {
  $(".error", form).textContent = "";
  try {
    await task();
  } catch (error) {
    $(".error", form).textContent = error.message;
  }
}

let presetRequest = Promise.resolve();
const applyPreset = coalesceCalls(() => {
  presetRequest = runWithFormError(loadPresetBench);
  return presetRequest;
});

async function loadPresetBench() {
  if (!fields.panel.value) return;
  const query = new URLSearchParams(
    parseWavelengths().map((wavelengthNm) => ["wavelength_nm", wavelengthNm]),
  );
  const { wavelengths_nm, subframe_count, eyepiece_focal_length_mm, ...bench } = await callApi(
    "GET",
    `panels/${fields.panel.value}/bench?${query}`,
  );
  fillBenchFields(bench);
}

fields.panel.onchange = applyPreset;
// An existing display has a measured distance, which the preset's default must not overwrite.
fields.wavelengths_nm.onchange = () => editedDisplay || applyPreset();
$("#cancel").onclick = () => dialog.close();
$("#delete").onclick = () =>
  runWithFormError(async () => {
    if (!confirm(`Delete ${editedDisplay.name} and its alignment?`)) return;
    await callApi("DELETE", `displays/${editedDisplay.name}`);
    dialog.close();
  });
form.onsubmit = (event) => {
  event.preventDefault();
  runWithFormError(async () => {
    await presetRequest;
    const name = fields.name.value.trim();
    if (!editedDisplay && [...$("#displays").options].some(({ value }) => value === name)) {
      throw new Error(`There is a display ${name} already. Choose another name.`);
    }
    const numberInputs = [...form.querySelectorAll("[type=number]")].filter(({ value }) => value);
    const bench = Object.fromEntries(
      numberInputs.map((input) => [input.name, input.valueAsNumber]),
    );
    bench.wavelengths_nm = parseWavelengths();
    for (const key of ["distance_mm", "iris"]) {
      const values = splitValues(fields[key].value);
      if (values.length) bench[key] = values.length > 1 ? values : values[0];
    }
    bench.phase_levels_turns = parsePhaseLevels();
    bench.modulation = fields.modulation.value;
    await callApi("PUT", `displays/${encodeURIComponent(name)}`, { bench });
    location.hash = name;
    dialog.close();
  });
};
