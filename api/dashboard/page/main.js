// Polls /status for as long as the page is open, and asks for the API key when the node does.

import { fetchStatus, hasKey, Refusal, setKey } from "./api.js";
import { offerModels } from "./chat.js";
import { showCluster } from "./cluster.js";
import { byId, show } from "./elements.js";
import { History } from "./history.js";
import { showLinks } from "./links.js";
import { showPlots } from "./plots.js";

const POLL_MS = 1000;

const cluster = byId("cluster", HTMLElement);
const outage = byId("outage", HTMLElement);
const history = new History();
/** @type {Date | null} */
let lastHeard = null;

/**
 * @param {string} text
 * @param {string} look
 */
function showConnection(text, look) {
  const connection = byId("connection", HTMLElement);
  connection.className = `state ${look}`;
  show(connection, [text]);
  outage.hidden = look !== "bad";
  cluster.classList.toggle("stale", look !== "good");
}

async function askForKey() {
  const form = byId("unlock", HTMLFormElement);
  const field = byId("key", HTMLInputElement);
  showConnection("Locked", "");
  byId("key-refused", HTMLElement).hidden = !hasKey();
  setKey("");
  cluster.hidden = true;
  form.hidden = false;
  field.focus();
  await new Promise((submitted) => {
    form.onsubmit = (event) => {
      event.preventDefault();
      submitted(null);
    };
  });
  setKey(field.value.trim());
  form.reset();
  form.hidden = true;
}

/** @param {unknown} error */
function showOutage(error) {
  showConnection("Offline", "bad");
  const cause =
    error instanceof Refusal ? `The node says: ${error.message}` : "No answer from the node.";
  const age = lastHeard ? ` What you see is from ${lastHeard.toLocaleTimeString()}.` : "";
  show(outage, [`${cause}${age} Trying again.`]);
}

async function refresh() {
  const status = await fetchStatus();
  // Unlike performance.now(), this runs on while the computer sleeps, as the counters do.
  lastHeard = new Date();
  const now = lastHeard.getTime() / 1000;
  history.add(now, status);
  showCluster(status);
  showLinks(status);
  showPlots(history.samples, now);
  offerModels(status.services);
  cluster.hidden = false;
  showConnection("Live", "good");
}

async function poll() {
  let wait = POLL_MS;
  try {
    await refresh();
  } catch (error) {
    history.interrupt();
    if (error instanceof Refusal && error.status === 401) {
      await askForKey();
      wait = 0;
    } else showOutage(error);
  }
  setTimeout(poll, wait);
}

poll();
