// Rates and percentiles, from the differences between polls of /status.

/**
 * @typedef {import("./api.js").Status} Status
 * @typedef {import("./api.js").Service} Service
 * @typedef {"first_token_s" | "token_gap_s" | "request_s"} Latency
 * @typedef {{median: number | null, p95: number | null}} Percentiles
 *
 * @typedef {object} Interval What happened between two polls.
 * @property {number} start
 * @property {number} end
 * @property {number} tokens
 * @property {number} succeeded
 * @property {number} lost
 * @property {Record<Latency, number[]>} buckets
 *
 * @typedef {object} Sample
 * @property {number} time In seconds.
 * @property {boolean} continues False for the first after a break in contact.
 * @property {number} tokens A second, as are the next two.
 * @property {number} succeeded
 * @property {number} lost Shed or failed.
 * @property {Percentiles} firstToken
 * @property {Percentiles} tokenGap
 * @property {Percentiles} request
 */

export const HISTORY_S = 180;
const WINDOW_S = 10;
export const SHED = ["queue_full", "too_late", "fallback"];
export const FAILED = ["unavailable", "failed"];

/** @param {number[]} values */
export function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}

/**
 * @param {Service} service
 * @param {string[]} outcomes
 */
export function requestCount(service, outcomes) {
  return sum(outcomes.map((outcome) => service.requests[outcome] ?? 0));
}

/**
 * Interpolates within a bucket, as Prometheus does. Beyond the last bound, it gives that bound.
 * @param {number[]} counts
 * @param {number[]} bounds
 * @param {number} share
 */
function percentile(counts, bounds, share) {
  let rank = share * sum(counts);
  if (rank === 0) return null;
  for (const [bucket, upper] of bounds.entries()) {
    const lower = bounds[bucket - 1] ?? 0;
    if (rank <= counts[bucket]) return lower + ((upper - lower) * rank) / counts[bucket];
    rank -= counts[bucket];
  }
  return bounds[bounds.length - 1];
}

/**
 * Returns a function that sums a counter's growth over the entries. One that is new to this node
 * may have been counting for long, and one that restarted has fallen, so neither adds anything.
 * @template Entry
 * @param {Entry[]} before
 * @param {Entry[]} after
 * @param {(entry: Entry) => string} keyOf
 * @returns {(counter: (entry: Entry) => number) => number}
 */
function growth(before, after, keyOf) {
  const earlier = new Map(before.map((entry) => [keyOf(entry), entry]));
  return (counter) =>
    sum(after.map((now) => Math.max(0, counter(now) - counter(earlier.get(keyOf(now)) ?? now))));
}

/**
 * @param {{time: number, status: Status}} before
 * @param {{time: number, status: Status}} after
 * @returns {Interval}
 */
function intervalBetween({ time: start, status: before }, { time: end, status: after }) {
  const ofInstances = growth(before.instances, after.instances, (each) => each.id + each.service);
  const ofServices = growth(before.services, after.services, (each) => each.name);
  /** @param {Latency} latency */
  const buckets = (latency) =>
    [...after.latency_bounds_s, Infinity].map((_, bucket) =>
      ofServices((each) => each[latency].counts[bucket]),
    );
  return {
    start,
    end,
    tokens: ofInstances((each) => each.generated_tokens),
    succeeded: ofServices((each) => requestCount(each, ["ok"])),
    lost: ofServices((each) => requestCount(each, [...SHED, ...FAILED])),
    buckets: {
      first_token_s: buckets("first_token_s"),
      token_gap_s: buckets("token_gap_s"),
      request_s: buckets("request_s"),
    },
  };
}

export class History {
  constructor() {
    /** @type {Sample[]} */
    this.samples = [];
    /** @type {Interval[]} */
    this.recent = [];
    /** @type {{time: number, status: Status} | null} */
    this.last = null;
  }

  /**
   * @param {number} time
   * @param {Status} status
   */
  add(time, status) {
    const before = this.last;
    this.last = { time, status };
    if (!before || time <= before.time) return;
    const continues = this.recent.length > 0;
    this.recent = [...this.recent, intervalBetween(before, this.last)].filter(
      (each) => each.end > time - WINDOW_S,
    );
    /** @param {"tokens" | "succeeded" | "lost"} counter */
    const rate = (counter) =>
      sum(this.recent.map((each) => each[counter])) / (time - this.recent[0].start);
    /** @param {Latency} latency */
    const percentiles = (latency) => {
      const counts = this.recent[0].buckets[latency].map((_, bucket) =>
        sum(this.recent.map((each) => each.buckets[latency][bucket])),
      );
      const bounds = status.latency_bounds_s;
      return { median: percentile(counts, bounds, 0.5), p95: percentile(counts, bounds, 0.95) };
    };
    this.samples = this.samples.filter((each) => each.time >= time - HISTORY_S);
    this.samples.push({
      time,
      continues,
      tokens: rate("tokens"),
      succeeded: rate("succeeded"),
      lost: rate("lost"),
      firstToken: percentiles("first_token_s"),
      tokenGap: percentiles("token_gap_s"),
      request: percentiles("request_s"),
    });
  }

  /** Contact is lost. The node may come back as another process, with other counters. */
  interrupt() {
    this.last = null;
    this.recent = [];
  }
}
