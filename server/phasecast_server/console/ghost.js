// The ghost imaging panel: downloads a printable mask, and reconstructs images from a detector trace.

import { $, callApi, currentDisplay, buildFormData, reportErrors } from "./api.js";

const form = $("#ghost");
const MAX_DISPLAYED_IMAGES = 12;
let customMaskFile = null;

function getMaskFields() {
  const { kind, size, measurements } = form;
  return kind.value
    ? { kind: kind.value, size: size.value, measurements: measurements.value }
    : { mask: customMaskFile };
}

/** Decode a base64 NPY file of float32 images with shape (count, rows, columns). */
function decodeNpyImages(base64Text) {
  const bytes = Uint8Array.from(atob(base64Text), (character) => character.charCodeAt(0));
  const dataOffset = 10 + bytes[8] + 256 * bytes[9];
  const header = new TextDecoder().decode(bytes.subarray(10, dataOffset));
  const [, rows, columns] = header
    .match(/\((.*)\)/)[1]
    .split(",")
    .map(Number);
  return { values: new Float32Array(bytes.buffer, dataOffset), rows, columns };
}

function createFigure({ values, rows, columns }, metadata, index) {
  const canvas = Object.assign(document.createElement("canvas"), {
    width: columns,
    height: rows,
    role: "img",
  });
  const image = new ImageData(columns, rows);
  values
    .subarray(index * rows * columns, (index + 1) * rows * columns)
    .forEach((value, pixelIndex) => {
      image.data.fill(255 * value, 4 * pixelIndex, 4 * pixelIndex + 3);
      image.data[4 * pixelIndex + 3] = 255;
    });
  canvas.getContext("2d").putImageData(image, 0, 0);
  const { method, misfit, direction, samples_per_column, columns_per_s, speed_m_s } = metadata;
  const speedsWithUnits = [
    [speed_m_s, "m/s"],
    [columns_per_s, "columns/s"],
    [samples_per_column, "samples a column"],
  ];
  const [value, unit] = speedsWithUnits.find(([candidate]) => candidate) ?? [];
  const speed = `${value?.toLocaleString("en", { maximumSignificantDigits: 4 })} ${unit}`;
  const captionLines = [`${method}, misfit ${misfit.toFixed(2)}`];
  if (direction) captionLines.push(direction, speed);
  const figure = document.createElement("div");
  figure.append(
    canvas,
    ...captionLines.map((textContent) =>
      Object.assign(document.createElement("p"), { textContent }),
    ),
  );
  return figure;
}

async function reconstructImages(signals) {
  const display = form.show.checked && currentDisplay.state?.name;
  const recordingFields = signals.name && {
    variable: form.variable.value,
    sample_rate_hz: form.sample_rate_hz.value,
    pixel_um: form.pixel_um.value,
  };
  const fields = {
    ...getMaskFields(),
    ...recordingFields,
    signals,
    method: form.decoder.value,
    display,
  };
  const result = await callApi("POST", "ghost", buildFormData(fields)).catch((error) => ({
    problems: [error.message],
  }));
  $("#ghost-problems").textContent = result.problems.slice(0, 3).join(" ");
  $("#ghost-pictures").replaceChildren();
  if (!result.pictures) return;
  const images = decodeNpyImages(result.pictures);
  $("#ghost-pictures").replaceChildren(
    ...result.findings
      .slice(0, MAX_DISPLAYED_IMAGES)
      .map((metadata, index) => createFigure(images, metadata, index)),
  );
}

async function downloadMask(format) {
  const file = await reportErrors(
    callApi(
      "POST",
      "ghost/masks",
      buildFormData({ ...getMaskFields(), format, scale: format === "png" && 8 }),
    ),
  );
  if (!file) return;
  const fileName = `mask.${format === "png" && file.type !== "image/png" ? "zip" : format}`;
  const link = Object.assign(document.createElement("a"), {
    href: URL.createObjectURL(file),
    download: fileName,
  });
  link.click();
  URL.revokeObjectURL(link.href);
}

async function simulateSignals() {
  const isObjectMoving = !/^(hadamard|fourier|$)/.test(form.kind.value);
  const speed = isObjectMoving && (1.5 + 18 * Math.random() ** 2).toFixed(2);
  const fields = {
    ...getMaskFields(),
    count: 4,
    samples_per_column: speed,
    backward: isObjectMoving && Math.random() < 0.5,
  };
  const signals = await reportErrors(callApi("POST", "ghost/simulations", buildFormData(fields)));
  if (signals) await reconstructImages(signals);
}

// A handler that returns false cancels the click, so a file input would not open.
form.onclick = ({ target }) => {
  if (!target.matches("button")) return;
  if (target.value) downloadMask(target.value);
  else simulateSignals();
};
form.onchange = ({ target }) => {
  const [file] = target.files ?? [];
  if (!file) return;
  target.value = "";
  target.nextElementSibling.textContent = file.name;
  if (target === form.trace) {
    reconstructImages(file);
  } else {
    customMaskFile = file;
    form.kind.value = "";
  }
};
form.onsubmit = (event) => event.preventDefault();
currentDisplay.addEventListener("update", () => (form.show.disabled = false));
