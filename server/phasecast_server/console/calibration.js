// The calibration panel: starts calibrations, lists versions and shows the selected version's report.

import { $, callApi, currentDisplay, buildFormData, reportErrors } from "./api.js";
import { refreshJobs } from "./jobs.js";

const form = $("#calibration");
const reportImage = $("#report img");
let calibrations = [];
let renderedListKey = "";

const buildCalibrationPath = (suffix = "") =>
  `displays/${currentDisplay.state.name}/calibrations${suffix}`;
const getSelectedCalibration = () =>
  calibrations.find(({ version }) => String(version) === form.version.value);

function formatVersionLabel({ version, wavelength_nm, active, accepted }) {
  const label = `${version}: ${wavelength_nm} nm`;
  if (active) return `${label}, active`;
  return accepted ? label : `${label}, not accepted`;
}

async function refreshVersions() {
  const { name } = currentDisplay.state;
  const latestCalibrations = await callApi("GET", buildCalibrationPath()).catch(() => null);
  if (
    !latestCalibrations ||
    name !== currentDisplay.state?.name ||
    JSON.stringify([name, latestCalibrations]) === renderedListKey
  )
    return;
  const isNew = (calibration) => !calibrations.some(({ id }) => id === calibration.id);
  const defaultCalibration =
    latestCalibrations.findLast(isNew) ??
    latestCalibrations.findLast(({ active }) => active) ??
    latestCalibrations.at(-1);
  calibrations = latestCalibrations;
  renderedListKey = JSON.stringify([name, latestCalibrations]);
  form.version.replaceChildren(
    ...calibrations.map(
      (calibration) => new Option(formatVersionLabel(calibration), calibration.version),
    ),
  );
  form.version.value = defaultCalibration?.version;
  showReport();
}

function showReport() {
  const calibration = getSelectedCalibration();
  $("#versions").hidden = !calibration;
  $("#report").hidden = !calibration;
  if (!calibration) return;
  const reportUrl = `v1/${buildCalibrationPath(`/${calibration.version}/report`)}?${calibration.id}`;
  $("#report a").href = reportUrl;
  reportImage.src = reportUrl;
  reportImage.alt = calibration.summary.join(". ");
  $("[value=activate]", form).disabled = calibration.active || !calibration.accepted;
}

async function submitJob(request) {
  await reportErrors(request);
  refreshJobs();
}

const ACTIONS = {
  calibrate: () =>
    submitJob(
      callApi("POST", "jobs", {
        kind: "calibrate",
        display: currentDisplay.state.name,
        wavelength_nm: Number(form.light.value),
      }),
    ),
  activate: () =>
    reportErrors(callApi("POST", buildCalibrationPath(`/${form.version.value}/activate`))),
  rollback: () => reportErrors(callApi("POST", buildCalibrationPath("/rollback"))),
  off: () => reportErrors(callApi("DELETE", buildCalibrationPath("/active"))),
};
form.onclick = async ({ target }) => {
  if (!target.matches("button")) return;
  await ACTIONS[target.value]();
  refreshVersions();
};
form.version.onchange = showReport;
form.captures.onchange = ({ target }) => {
  const body = buildFormData({ wavelength_nm: form.light.value });
  for (const file of target.files) body.append("files", file);
  target.value = "";
  if (body.has("files"))
    submitJob(callApi("POST", `displays/${currentDisplay.state.name}/captures`, body));
};

currentDisplay.addEventListener("second", refreshVersions);
currentDisplay.addEventListener("switch", refreshVersions);
currentDisplay.addEventListener("update", () => {
  const { name, bench, calibrated, activity } = currentDisplay.state;
  if (String(bench.wavelengths_nm) !== String([...form.light.options].map(({ value }) => value))) {
    form.light.replaceChildren(
      ...bench.wavelengths_nm.map((wavelengthNm) => new Option(`${wavelengthNm} nm`, wavelengthNm)),
    );
  }
  form.light.parentElement.hidden = bench.wavelengths_nm.length < 2;
  const hasCamera = activity.drivers.some(({ camera }) => camera);
  $("[value=calibrate]", form).disabled = !hasCamera;
  $("#no-camera").hidden = hasCamera;
  $("#calibrated").textContent = calibrated ? "in use" : "none in use";
  $("#frames").href = `v1/displays/${name}/calibration-frames`;
});
