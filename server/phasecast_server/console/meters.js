// The status panel: frame rate, latency and connected drivers.

import { $, currentDisplay } from "./api.js";
import { loadPanels, findMatchingPanels } from "./setup.js";

const HISTORY_LENGTH = 120;
let frameRateHistory = [];

/** Set an element's text only if it differs, which preserves the user's text selection. */
function setText(selector, text) {
  if ($(selector).textContent !== String(text)) $(selector).textContent = text;
}

/** Return the connection indicator's label and its `data-state` value. */
function getConnectionStatus({ seq, activity: { drivers, content, frames_per_s } }) {
  if (!drivers.length) return ["No driver", "idle"];
  if (drivers.some(({ error }) => error)) return ["Refused", "bad"];
  if (!content) return ["Ready", "good"];
  if (drivers.every(({ shown }) => shown === seq))
    return content === "blank" ? ["Blank", "bad"] : ["Showing", "good"];
  return frames_per_s && drivers.every((driver) => driver.frames_per_s)
    ? ["Showing", "good"]
    : ["Behind", "idle"];
}

function buildDriverCommand({ name, bench }) {
  const argv = [
    "phasecast-slm",
    new URL(".", location).href.slice(0, -1),
    "--display",
    name,
    "--screen monitor",
  ];
  const matchingPanels = findMatchingPanels(bench);
  if (matchingPanels.length)
    argv.push("--panel", matchingPanels.length > 1 ? "NAME" : matchingPanels[0].name);
  if (matchingPanels[0]?.needs_response) argv.push("--two-pi LEVEL");
  if (bench.wavelengths_nm.length > 1) argv.push("--colours HOW");
  return argv.join(" ");
}

function createDriverRow({ name, shown, frames_per_s, latency_ms, skipped, error }) {
  const row = document.createElement("tr");
  for (const value of [
    name || "unnamed",
    shown,
    frames_per_s.toFixed(1),
    latency_ms.toFixed(0),
    skipped,
  ]) {
    row.insertCell().textContent = value;
  }
  if (error)
    row.cells[0].append(
      Object.assign(document.createElement("p"), { className: "error", textContent: error }),
    );
  return row;
}

/** Return the phases of the PLM preset that matches `bench`, if the bench has none. */
const findMissingLevels = (bench) =>
  !bench.phase_levels_turns.length &&
  findMatchingPanels(bench).find((panel) => panel.phase_levels_turns.length)?.phase_levels_turns;

$("#warning button").onclick = () => {
  const { bench } = currentDisplay.state;
  const changes = { bits: Math.max(bench.bits, 8), phase_levels_turns: findMissingLevels(bench) };
  currentDisplay.sendChange("PUT", "", { bench: { ...bench, ...changes } });
};
currentDisplay.addEventListener("switch", () => {
  frameRateHistory = [];
  loadPanels().catch(() => {});
});
currentDisplay.addEventListener("update", () => {
  const { state } = currentDisplay;
  const { drivers, frames_per_s, render_ms, dropped } = state.activity;
  const [statusLabel, health] = getConnectionStatus(state);
  $("#link").dataset.state = health;
  setText("#link", statusLabel);
  setText("#notice", state.notice ?? "");
  $("#notice").hidden = !state.notice;
  setText("#warning span", state.warning ?? "");
  $("#warning").hidden = !state.warning;
  $("#warning button").hidden = !findMissingLevels(state.bench);
  setText("#rate", frames_per_s.toFixed(1));
  const maxLatencyMs = Math.max(0, ...drivers.map((driver) => driver.latency_ms));
  setText("#latency", maxLatencyMs ? maxLatencyMs.toFixed(0) : "–");
  setText("#render", render_ms ? render_ms.toFixed(0) : "–");
  setText("#dropped", dropped);
  setText("#seq", state.seq);
  frameRateHistory = [...frameRateHistory, frames_per_s].slice(-HISTORY_LENGTH);
  const maxRate = Math.max(1, ...frameRateHistory);
  const points = frameRateHistory.map(
    (rate, index) =>
      `${HISTORY_LENGTH - frameRateHistory.length + index},${30 - (30 * rate) / maxRate}`,
  );
  $("#trace").setAttribute("points", points.join(" "));
  $("#no-driver").hidden = drivers.length > 0;
  $("#driver-table").hidden = !drivers.length;
  setText("#command", buildDriverCommand(state));
  $("#driver-table tbody").replaceChildren(...drivers.map(createDriverRow));
});
