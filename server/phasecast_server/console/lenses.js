// The lens panel: submits lens design jobs, shows a lens's report and decodes captures.

import { $, callApi, currentDisplay, buildFormData, showMessage, reportErrors } from "./api.js";

const form = $("#lens");
const POLL_INTERVAL_MS = 1000;
let lenses = [];

async function selectLens(name) {
  const lens = lenses.find((candidate) => candidate.name === name) ?? lenses[0];
  $("#lens-report").hidden = !lens;
  form.stored.hidden = !lens;
  $("#lens-decoded").hidden = true;
  $("#lens-state").textContent = "";
  if (!lens) return;
  form.lens.value = lens.name;
  const scores = Object.entries(lens.report.scores).map(
    ([system, score]) => `${system} ${score.toPrecision(3)}`,
  );
  $("#lens-state").textContent = `Simulated ${lens.report.metric}: ${scores.join(", ")}.`;
  const filesPath = `lenses/${lens.name}/files`;
  $("#lens-report").src = `v1/${filesPath}/report.png?${lens.id}`;
  const createLink = (fileName) =>
    Object.assign(document.createElement("a"), {
      href: `v1/${filesPath}/${fileName}`,
      download: fileName,
      textContent: fileName,
    });
  const fileNames = await callApi("GET", filesPath).catch(() => []);
  $("#lens-files").replaceChildren(...fileNames.flatMap((fileName) => [createLink(fileName), " "]));
}

export async function refreshLenses(selectedName = form.lens.value) {
  const latestLenses = await callApi("GET", "lenses").catch(() => lenses);
  if (String(latestLenses.map(({ id }) => id)) === String(lenses.map(({ id }) => id))) return;
  lenses = latestLenses;
  form.lens.replaceChildren(...lenses.map(({ name }) => new Option(name)));
  await selectLens(selectedName);
}

async function decodeCapture(capture) {
  const image =
    capture &&
    (await reportErrors(
      callApi(
        "POST",
        `lenses/${form.lens.value}/decode`,
        buildFormData({ capture, format: "png" }),
      ),
    ));
  if (!image) return;
  URL.revokeObjectURL($("#lens-decoded").src);
  Object.assign($("#lens-decoded"), { src: URL.createObjectURL(image), hidden: false });
}

async function followDesignJob(job) {
  while (job && ["queued", "running"].includes(job.state)) {
    $("#lens-state").textContent =
      `Designing ${job.options.name}: ${job.steps ? `step ${job.step} of ${job.steps}` : job.state}.`;
    await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
    job = await callApi("GET", `jobs/${job.id}`).catch(() => null);
  }
  if (job?.result.lens) await refreshLenses(job.result.lens);
  else if (job) $("#lens-state").textContent = `The design is ${job.state}. ${job.error ?? ""}`;
}

form.onsubmit = async (event) => {
  event.preventDefault();
  const request = {
    kind: "lens",
    task: form.task.value,
    name: form.save_as.value || null,
    steps: form.steps.valueAsNumber || null,
  };
  followDesignJob(await reportErrors(callApi("POST", "jobs", request)));
};
form.onchange = ({ target }) => {
  if (target === form.lens) selectLens(target.value);
  if (target !== form.capture) return;
  decodeCapture(target.files[0]);
  target.value = "";
};
form.onclick = async ({ target }) => {
  const action = target.matches("button") && target.value;
  const lensPath = `lenses/${form.lens.value}`;
  if (action === "try")
    await decodeCapture(await reportErrors(callApi("GET", `${lensPath}/files/capture.png`)));
  if (action === "show" && !currentDisplay.state) showMessage("Make a display first.");
  else if (action === "show")
    await reportErrors(
      callApi("POST", `${lensPath}/show`, buildFormData({ display: currentDisplay.state.name })),
    );
  if (action === "delete" && confirm(`Delete the lens ${form.lens.value}?`))
    await reportErrors(callApi("DELETE", lensPath)).then(() => refreshLenses());
};
form.onpointerenter = () => refreshLenses();
