import { Refusal, streamChat } from "./api.js";
import { byId, counted, duration, element, figure, nodeLabel, show } from "./elements.js";

/**
 * @typedef {import("./api.js").Service} Service
 * @typedef {import("./api.js").ChatChunk} ChatChunk
 */

const choice = byId("chat-model", HTMLSelectElement);
const transcript = byId("transcript", HTMLElement);
const compose = byId("compose", HTMLFormElement);
const prompt = byId("prompt", HTMLTextAreaElement);
const sendButton = byId("send", HTMLButtonElement);
const stopButton = byId("stop", HTMLButtonElement);

/** @type {Service[]} */
let models = [];
/** @type {{role: string, content: string}[]} */
let conversation = [];
/** @type {AbortController | null} */
let running = null;
let measuredThisFrame = false;

/**
 * Keeps the transcript's end in view, unless the reader has scrolled away from it.
 * @param {() => void} change
 */
function following(change) {
  // Measuring lays out the whole reply, which is too slow to do for each token.
  if (!measuredThisFrame) {
    measuredThisFrame = true;
    const atEnd = transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight < 24;
    requestAnimationFrame(() => {
      measuredThisFrame = false;
      if (atEnd) transcript.scrollTop = transcript.scrollHeight;
    });
  }
  change();
}

/** One reply in the transcript. */
class Reply {
  /** @param {Service} model */
  constructor(model) {
    this.reasoning = new Text();
    this.content = new Text();
    this.servedBy = element("span", "served-by");
    if (model.kind === "upstream") this.servedBy.append("Served by an upstream engine");
    this.footer = element("div", "details quiet", this.servedBy);
    this.view = element(
      "div",
      "reply writing",
      element("div", "reasoning quiet", this.reasoning),
      element("div", "content", this.content),
      this.footer,
    );
    this.sent = performance.now();
    this.firstText = 0;
    this.tokens = 0;
  }

  /** @param {ChatChunk} chunk */
  add({ choices, nodes, usage }) {
    const delta = choices?.[0]?.delta;
    this.reasoning.appendData(delta?.reasoning_content ?? "");
    this.content.appendData(delta?.content ?? "");
    if (!this.firstText && this.reasoning.length + this.content.length > 0)
      this.firstText = performance.now();
    if (nodes) show(this.servedBy, ["Served by", ...nodes.map(nodeLabel)]);
    this.tokens = usage?.completion_tokens ?? this.tokens;
  }

  timing() {
    if (!this.firstText) return "No text";
    const first = `first token in ${duration((this.firstText - this.sent) / 1000)}`;
    const writing = (performance.now() - this.firstText) / 1000;
    if (this.tokens < 2 || writing === 0) return first;
    return `${counted(this.tokens, "token")} at ${figure((this.tokens - 1) / writing)}/s, ${first}`;
  }

  /**
   * @param {string} look
   * @param {string} note
   */
  end(look, note) {
    this.view.classList.remove("writing");
    this.footer.append(element("span", look, note));
  }
}

function updateControls() {
  sendButton.hidden = running !== null;
  stopButton.hidden = running === null;
  choice.hidden = sendButton.disabled = models.length === 0;
  prompt.placeholder = models.length > 0 ? "Write a message" : "No model here can chat";
}

/**
 * @param {Service} model
 * @param {string} text
 */
async function send(model, text) {
  // Clear starts another list, so a reply that it cuts short cannot reach the next conversation.
  const messages = conversation;
  const question = { role: "user", content: text };
  const reply = new Reply(model);
  transcript.append(element("div", "question", text), reply.view);
  transcript.scrollTop = transcript.scrollHeight;
  running = new AbortController();
  const { signal } = running;
  updateControls();
  const request = {
    model: model.name,
    messages: [...messages, question],
    stream_options: { include_usage: true },
    // An upstream engine gets the body as it is, and may refuse a field that it does not know.
    ...(model.kind === "model" && { return_nodes: true }),
  };
  try {
    await streamChat(request, signal, (chunk) => following(() => reply.add(chunk)));
    following(() => reply.end("timing", reply.timing()));
  } catch (error) {
    const cause = error instanceof Refusal ? error.message : "The connection to the node was lost.";
    following(() => (signal.aborted ? reply.end("timing", "Stopped") : reply.end("error", cause)));
    if (reply.content.length === 0 && !signal.aborted && !prompt.value) prompt.value = text;
  }
  // Some templates insist that the turns alternate, so a question goes only with its answer.
  if (reply.content.length > 0)
    messages.push(question, { role: "assistant", content: reply.content.data });
  running.abort(); // After an error, the request may still be open.
  running = null;
  updateControls();
}

/** @param {Service[]} services */
export function offerModels(services) {
  const chosen = choice.value;
  models = services.filter((service) => service.chat);
  show(
    choice,
    models.map(({ name }) => new Option(name, name)),
  );
  if (models.some(({ name }) => name === chosen) && choice.value !== chosen) choice.value = chosen;
  updateControls();
}

compose.addEventListener("submit", (event) => {
  event.preventDefault();
  const model = models.find(({ name }) => name === choice.value);
  const text = prompt.value.trim();
  if (running || !model || !text) return;
  prompt.value = "";
  send(model, text);
});

prompt.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  compose.requestSubmit();
});

stopButton.addEventListener("click", () => running?.abort());

byId("clear", HTMLButtonElement).addEventListener("click", () => {
  running?.abort();
  conversation = [];
  transcript.replaceChildren();
});
