// The entry point: handles sign-in and display selection, and polls the display's state.

import { $, callApi, currentDisplay, showMessage } from "./api.js";
import "./alignment.js";
import "./calibration.js";
import "./ghost.js";
import "./jobs.js";
import { refreshLenses } from "./lenses.js";
import "./meters.js";
import "./previews.js";
import { openSetupDialog } from "./setup.js";
import { refreshMethods } from "./source.js";

const POLL_INTERVAL_MS = 250;
let isInitialised = false;
let hasPollFailed = false;
let pollCount = 0;

async function refreshDisplays() {
  const initialChangeCount = currentDisplay.changeCount;
  const states = (await callApi("GET", "displays")).filter(({ server }) => !server);
  if (!isInitialised) {
    const { version, device } = await callApi("GET", "status");
    $("#device").textContent = `${version} on ${device}`;
    await Promise.all([refreshMethods(), refreshLenses()]);
    isInitialised = true;
  }
  if (initialChangeCount !== currentDisplay.changeCount) return;
  const names = states.map(({ name }) => name);
  const displaySelect = $("#displays");
  if (String(names) !== String([...displaySelect.options].map(({ value }) => value))) {
    displaySelect.replaceChildren(...names.map((name) => new Option(name)));
  }
  const state = states.find(({ name }) => `#${name}` === location.hash) ?? states[0];
  if (state && displaySelect.value !== state.name) displaySelect.value = state.name;
  for (const element of [displaySelect, $("#edit"), $("#workspace")]) element.hidden = !state;
  $("#welcome").hidden = Boolean(state);
  currentDisplay.setState(state);
  if (state && pollCount++ % (1000 / POLL_INTERVAL_MS) === 0)
    currentDisplay.dispatchEvent(new Event("second"));
}

async function pollServer() {
  try {
    if (!document.hidden && !$("#sign-in").open) await refreshDisplays();
    if (hasPollFailed) showMessage("");
    hasPollFailed = false;
  } catch (error) {
    isInitialised = false;
    if (error.status === 401) $("#sign-in").showModal();
    else showMessage(error.message);
    hasPollFailed = true;
    $("#link").textContent = "No server";
    $("#link").dataset.state = "bad";
  }
  setTimeout(pollServer, POLL_INTERVAL_MS);
}

/** Exchange a token or a sign-in code for a cookie. Shows `rejectionMessage` if it gets a 401. */
async function signIn(credential, rejectionMessage) {
  const form = $("#sign-in form");
  try {
    await callApi("POST", "session", null, { Authorization: `Bearer ${credential}` });
    $("#sign-in").close();
    localStorage.signedIn = "yes";
    $("#sign-out").hidden = false;
    form.reset();
    $(".error", form).textContent = "";
  } catch (error) {
    $(".error", form).textContent = error.status === 401 ? rejectionMessage : error.message;
  }
}

/** Redeem the code of a sign-in link, and remove it from the address bar. */
async function signInFromLink() {
  const code = location.hash.match(/^#sign-in=([\w-]+)$/)?.[1];
  if (!code) return;
  history.replaceState(null, "", location.pathname);
  await signIn(code, 'That link is used or expired. "phasecast tokens link" prints a new one.');
}

$("#sign-in form").onsubmit = (event) => {
  event.preventDefault();
  signIn(event.target.token.value.trim(), "That is not the token.");
};
addEventListener("hashchange", signInFromLink);
$("#sign-out").hidden = !localStorage.signedIn;
$("#sign-out").onclick = async () => {
  await callApi("DELETE", "session");
  delete localStorage.signedIn;
  location.reload();
};
$("#displays").onchange = ({ target }) => (location.hash = target.value);
$("#add").onclick = () => openSetupDialog(null);
$("#add-first").onclick = () => openSetupDialog(null);
$("#edit").onclick = () => openSetupDialog(currentDisplay.state);
$("#message").onclick = () => showMessage("");
signInFromLink().then(pollServer);
