// The jobs panel: uploads datasets, submits training jobs, and shows each job's progress and curves.

import { $, callApi, currentDisplay, buildFormData, reportErrors } from "./api.js";

const form = $("#training");
const TERMINAL_STATES = ["done", "failed", "cancelled"];
const RECENT_JOB_COUNT = 8;
const MAX_EVENT_STREAMS = 3;
const cardsByJobId = new Map();
let ghostDecoderNames = [];

function renderCard(card) {
  const { job, element, points } = card;
  const { kind, options, state, step, steps, error, result } = job;
  $("strong", element).textContent = {
    train: `Train ${options.name}`,
    calibrate: `Calibrate ${options.display}`,
    render: `Render for ${options.display ?? "a bench"}`,
    lens: `Design ${options.name}`,
  }[kind];
  $(".state", element).textContent =
    TERMINAL_STATES.includes(state) || !steps ? state : `${state}, ${step} of ${steps}`;
  Object.assign($("progress", element), { max: steps || 1, value: step, hidden: state === "done" });
  $(".error", element).textContent = error ?? "";
  const availableActions = {
    cancel: !TERMINAL_STATES.includes(state),
    resume: ["failed", "cancelled"].includes(state),
    use: Boolean(result.method) && !ghostDecoderNames.includes(options.network),
    delete: TERMINAL_STATES.includes(state),
  };
  for (const button of element.querySelectorAll("button"))
    button.hidden = !availableActions[button.value];
  const curve = [...points.values()].sort((a, b) => a.step - b.step);
  $(".curves", element).hidden = !curve.length;
  if (!curve.length) return;
  for (const key of ["loss", "db"]) {
    const values = curve.map((point) => point[key]);
    const minValue = Math.min(...values);
    const maxValue = Math.max(...values);
    const lastStep = Math.max(steps, curve.at(-1).step);
    const polylinePoints = curve.map(
      (point) =>
        `${(100 * point.step) / lastStep},${30 - (30 * (point[key] - minValue)) / (maxValue - minValue || 1)}`,
    );
    $(`.${key} polyline`, element).setAttribute("points", polylinePoints.join(" "));
    $(`.${key} output`, element).textContent = values.at(-1).toPrecision(3);
  }
}

function updateCard(card, job) {
  card.job = job;
  for (const point of job.curve) card.points.set(point.step, point);
  renderCard(card);
}

// Browsers limit the connections per server, so only active jobs get an event stream.
function subscribeToJob(card) {
  const eventSource = new EventSource(`v1/jobs/${card.job.id}/events`);
  card.eventSource = eventSource;
  const closeStream = () => {
    eventSource.close();
    card.eventSource = null;
  };
  eventSource.onerror = closeStream;
  eventSource.onmessage = ({ data }) => {
    updateCard(card, JSON.parse(data));
    if (TERMINAL_STATES.includes(card.job.state)) closeStream();
  };
}

function addCard(job) {
  const element = $("#job").content.firstElementChild.cloneNode(true);
  const card = { element, job, points: new Map(), eventSource: null };
  element.onclick = async ({ target: { value } }) => {
    if (value === "use")
      await currentDisplay.sendChange("PATCH", "", { method: card.job.result.method });
    if (value === "delete") await reportErrors(callApi("DELETE", `jobs/${job.id}`));
    if (value === "cancel" || value === "resume")
      await reportErrors(callApi("POST", `jobs/${job.id}/${value}`));
    if (value) refreshJobs();
  };
  $("#job-list").prepend(element);
  cardsByJobId.set(job.id, card);
  return card;
}

export async function refreshJobs() {
  const allJobs = await callApi("GET", "jobs").catch(() => null);
  if (!allJobs) return;
  const jobs = allJobs.filter(
    (job, index) =>
      index >= allJobs.length - RECENT_JOB_COUNT || !TERMINAL_STATES.includes(job.state),
  );
  for (const [id, card] of cardsByJobId) {
    if (jobs.some((job) => job.id === id)) continue;
    card.element.remove();
    card.eventSource?.close();
    cardsByJobId.delete(id);
  }
  for (const job of jobs) {
    const isNew = !cardsByJobId.has(job.id);
    const card = cardsByJobId.get(job.id) ?? addCard(job);
    if (card.eventSource) continue;
    const hasStateChanged = isNew || card.job.state !== job.state;
    updateCard(card, job);
    const streamCount = [...cardsByJobId.values()].filter(({ eventSource }) => eventSource).length;
    if (["capturing", "running"].includes(job.state) && streamCount < MAX_EVENT_STREAMS)
      subscribeToJob(card);
    else if (hasStateChanged)
      callApi("GET", `jobs/${job.id}`).then(
        (jobDetails) => card.eventSource || updateCard(card, jobDetails),
        () => {},
      );
  }
  $("#jobs").hidden = !jobs.length;
}

async function refreshTrainingOptions(selectedDataset = form.dataset_name.value) {
  const [networks, datasets] = await Promise.all([
    callApi("GET", "networks"),
    callApi("GET", "datasets"),
  ]);
  ghostDecoderNames = networks.filter(({ takes_mask }) => takes_mask).map(({ name }) => name);
  if (!form.network.length) form.network.append(...networks.map(({ name }) => new Option(name)));
  const options = datasets.map(({ name, pictures }) => new Option(`${name} (${pictures})`, name));
  form.dataset_name.replaceChildren(new Option("drawn pictures", ""), ...options);
  form.dataset_name.value = datasets.some(({ name }) => name === selectedDataset)
    ? selectedDataset
    : "";
}

form.files.onchange = async ({ target }) => {
  const files = [...target.files];
  target.value = "";
  const defaultName = files[0]?.name.replace(/\.[^.]*$/, "").replace(/[^\w.-]+/g, "-");
  const name = files.length && prompt("Name this dataset", defaultName);
  if (!name) return;
  const body = buildFormData({ name });
  for (const file of files) body.append("files", file);
  const dataset = await reportErrors(callApi("POST", "datasets", body));
  if (!dataset) return;
  const skippedFiles = Object.keys(dataset.skipped);
  $("#skipped").textContent = skippedFiles.length
    ? `Skipped ${skippedFiles.length}: ${skippedFiles.slice(0, 12).join(", ")}`
    : "";
  await refreshTrainingOptions(name);
};
form.onsubmit = async (event) => {
  event.preventDefault();
  await reportErrors(
    callApi("POST", "jobs", {
      kind: "train",
      network: form.network.value,
      name: form.model.value || null,
      dataset: form.dataset_name.value || null,
      display:
        form.own.checked && !ghostDecoderNames.includes(form.network.value)
          ? currentDisplay.state.name
          : null,
      start_from: form.tune.checked ? "shipped" : null,
      steps: form.steps.valueAsNumber || null,
    }),
  );
  refreshJobs();
};
form.onpointerenter = () => refreshTrainingOptions().catch(() => {});
currentDisplay.addEventListener("switch", form.onpointerenter);
currentDisplay.addEventListener("second", refreshJobs);
