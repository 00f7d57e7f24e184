// The page's requests. Their URLs are relative, so that a proxy may serve the node under a prefix.

/**
 * @typedef {{counts: number[]}} Histogram
 *
 * @typedef {object} Service
 * @property {string} name
 * @property {"model" | "upstream" | "function"} kind
 * @property {string} fingerprint
 * @property {number} layers
 * @property {boolean} chat
 * @property {string | null} problem
 * @property {Record<string, number>} requests
 * @property {number} open_requests
 * @property {number} failovers
 * @property {Histogram} first_token_s
 * @property {Histogram} token_gap_s
 * @property {Histogram} request_s
 *
 * @typedef {object} Instance
 * @property {string} id
 * @property {string} node
 * @property {string} service
 * @property {string} fingerprint
 * @property {string} device
 * @property {[number, number]} layers
 * @property {string} role
 * @property {string} state
 * @property {string | null} reason
 * @property {number} running
 * @property {number} waiting
 * @property {number} served
 * @property {number | null} tokens_per_s
 * @property {number | null} prompt_tokens_per_s
 * @property {number} generated_tokens
 * @property {number} kv_used_tokens
 * @property {number} kv_total_tokens
 * @property {number} kv_total_bytes
 * @property {number} window_bytes_per_token
 * @property {number} state_bytes
 *
 * @typedef {object} Link
 * @property {boolean | null} reachable
 * @property {number | null} round_trip_s
 * @property {number | null} bytes_per_s
 *
 * @typedef {object} Status
 * @property {{name: string, address: string | null}[]} nodes
 * @property {Link[]} links
 * @property {Service[]} services
 * @property {Instance[]} instances
 * @property {string[]} problems
 * @property {number[]} latency_bounds_s
 *
 * @typedef {object} ChatChunk
 * @property {{delta?: {content?: string, reasoning_content?: string}}[]} [choices]
 * @property {string[]} [nodes]
 * @property {{completion_tokens: number} | null} [usage]
 * @property {{message?: string}} [error]
 */

const STATUS_TIMEOUT_MS = 5000;
const KEY_ITEM = "troupe-api-key";

/** The node answered, with an error. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** A browser that blocks cookies throws here; the key then lasts until the page is reloaded. */
function tabStorage() {
  try {
    return window.sessionStorage;
  } catch {
    return null;
  }
}

let apiKey = tabStorage()?.getItem(KEY_ITEM) ?? "";

export function hasKey() {
  return apiKey !== "";
}

/** @param {string} key */
export function setKey(key) {
  apiKey = key;
  tabStorage()?.setItem(KEY_ITEM, key);
}

/**
 * Sends a GET, or a POST of `body`.
 * @param {string} path
 * @param {AbortSignal} signal
 * @param {object} [body]
 */
async function request(path, signal, body) {
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    headers: {
      ...(body && { "Content-Type": "application/json" }),
      ...(hasKey() && { Authorization: `Bearer ${apiKey}` }),
    },
    body: body && JSON.stringify(body),
    cache: "no-store",
    signal,
  });
  if (response.ok) return response;
  const page = await response.json().catch(() => null);
  throw new Refusal(response.status, page?.error?.message ?? `HTTP ${response.status}.`);
}

/** @returns {Promise<Status>} */
export async function fetchStatus() {
  const timeout = new AbortController();
  setTimeout(() => timeout.abort(), STATUS_TIMEOUT_MS);
  return (await request("status", timeout.signal)).json();
}

/**
 * Throws if the reply ends in an error, or is cut short.
 * @param {object} body
 * @param {AbortSignal} signal
 * @param {(chunk: ChatChunk) => void} onChunk
 */
export async function streamChat(body, signal, onChunk) {
  const response = await request("v1/chat/completions", signal, { ...body, stream: true });
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  while (reader) {
    const { value, done } = await reader.read();
    if (done) break;
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop() ?? "";
    for (const line of lines.filter((each) => each.startsWith("data:"))) {
      const data = line.slice("data:".length).trim();
      if (data === "[DONE]") return;
      /** @type {ChatChunk} */
      const chunk = JSON.parse(data);
      if (chunk.error) throw new Refusal(response.status, chunk.error.message ?? data);
      onChunk(chunk);
    }
  }
  throw new Error("The stream ended early.");
}
