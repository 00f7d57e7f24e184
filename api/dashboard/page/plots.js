import { byId, duration, element, figure, show } from "./elements.js";
import { HISTORY_S } from "./history.js";

/**
 * @typedef {import("./history.js").Sample} Sample
 * @typedef {{name: string, look: string, read: (sample: Sample) => number | null}} Series
 * @typedef {{title: string, format: (value: number | null) => string, series: Series[]}} Plot
 */

/**
 * @param {string} title
 * @param {"firstToken" | "tokenGap" | "request"} latency
 * @returns {Plot}
 */
function latencyPlot(title, latency) {
  return {
    title,
    format: duration,
    series: [
      { name: "median", look: "main", read: (sample) => sample[latency].median },
      { name: "p95", look: "tail", read: (sample) => sample[latency].p95 },
    ],
  };
}

/** @type {Plot[]} */
const PLOTS = [
  {
    title: "Output tokens/s",
    format: figure,
    series: [{ name: "all nodes", look: "main", read: (sample) => sample.tokens }],
  },
  {
    title: "Requests/s",
    format: figure,
    series: [
      { name: "ok", look: "main", read: (sample) => sample.succeeded },
      { name: "shed or failed", look: "lost", read: (sample) => sample.lost },
    ],
  },
  latencyPlot("First token", "firstToken"),
  latencyPlot("Token gap", "tokenGap"),
  latencyPlot("Whole request", "request"),
];

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Record<string, string>} attributes
 * @param {Node[]} children
 */
function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/**
 * The least round number that is not below `value`.
 * @param {number} value
 */
function axisTop(value) {
  if (value <= 0) return 1;
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 1.5, 2, 3, 4, 5, 6, 8].find((step) => step * power >= value) ?? 10);
}

/**
 * The unbroken runs of a series, as points [seconds before now, value].
 * @param {Series} series
 * @param {Sample[]} samples
 * @param {number} now
 */
function runsOf(series, samples, now) {
  /** @type {[number, number][][]} */
  const runs = [[]];
  for (const sample of samples) {
    const value = series.read(sample);
    if (value === null || !sample.continues) runs.push([]);
    if (value !== null) runs[runs.length - 1].push([now - sample.time, value]);
  }
  return runs.filter((run) => run.length > 0);
}

/**
 * @param {Plot} plot
 * @param {Sample[]} samples
 * @param {number} now
 * @param {Sample | null} current
 */
function draw({ title, format, series }, samples, now, current) {
  const top = axisTop(
    Math.max(0, ...series.flatMap(({ read }) => samples.map((sample) => read(sample) ?? 0))),
  );
  const minutes = Math.min(Math.ceil((now - (samples[0]?.time ?? now) + 1) / 60), HISTORY_S / 60);
  /** @param {number} age */
  const x = (age) => (100 - (100 * age) / (60 * minutes)).toFixed(2);
  /** @param {number} value */
  const y = (value) => (100 - (100 * value) / top).toFixed(2);
  const paths = series.flatMap((each) =>
    runsOf(each, samples, now).flatMap((run) => {
      // "h0" makes a dot of a run of one point.
      const line = `M${run.map(([age, value]) => `${x(age)},${y(value)}`).join("L")}h0`;
      const area = `${line}V100H${x(run[0][0])}Z`;
      return [
        ...(each.look === "main" ? [shape("path", { class: "area", d: area })] : []),
        shape("path", { class: `line ${each.look}`, d: line }),
      ];
    }),
  );
  const readings = series.map(({ name, look, read }) =>
    element(
      "span",
      `reading ${look}`,
      element("b", "", format(current && read(current))),
      element("span", "", ` ${name}`),
    ),
  );
  return element(
    "figure",
    "card plot",
    element("h2", "", title),
    element("figcaption", "", ...readings),
    element("span", "axis", format(top)),
    shape("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, ...paths.reverse()),
    element("span", "axis", element("span", "", `−${minutes} min`), element("span", "", "now")),
  );
}

/**
 * @param {Sample[]} samples
 * @param {number} now
 */
export function showPlots(samples, now) {
  const current = samples.find((sample) => sample.time === now) ?? null;
  show(
    byId("plots", HTMLElement),
    PLOTS.map((plot) => draw(plot, samples, now, current)),
  );
}
