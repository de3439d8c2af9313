// A live line plot. Its readout shows the latest values, or those under the pointer.

import { element, span } from "./show.js";

const SHORTEST = 30; // Seconds across, growing to the longest as samples come.
const LONGEST = 300;

function shape(tag, className) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  made.setAttribute("class", className);
  return made;
}

/** The smallest round number that is at least `value`. */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 4, 6, 8, 10].find((step) => step * unit >= value);
}

export class Plot {
  #samples = [];
  #pointer = null; // From 0 at the left to 1 at the right.

  /** `lines` maps each line's label to its tint, and `format` words a value. */
  constructor(section, lines, format) {
    this.format = format;
    this.lines = Object.entries(lines).map(([label, tint]) => ({
      key: element("span", `key quiet ${tint}`, label),
      figure: element("span", "figure", "–"),
      area: shape("path", `area ${tint}`),
      trace: shape("path", `trace ${tint}`),
    }));
    this.top = element("span", "top quiet");
    this.since = element("span", "");
    this.cursor = shape("path", "cursor");
    const grid = shape("path", "grid");
    grid.setAttribute("d", "M0 0H1M0 .5H1M0 1H1");
    const svg = shape("svg", "");
    svg.setAttribute("viewBox", "0 0 1 1");
    svg.setAttribute("preserveAspectRatio", "none");
    svg.setAttribute("aria-hidden", "true");
    svg.append(grid, ...this.lines.flatMap(({ area, trace }) => [trace, area]).reverse(), this.cursor);
    svg.onpointermove = ({ offsetX }) => this.#point(offsetX / svg.clientWidth);
    svg.onpointerleave = () => this.#point(null);
    section.append(
      element("div", "readout", ...this.lines.map(({ figure, key }) => element("div", "", figure, key))),
      element("div", "plot", svg, this.top),
      element("div", "axis line quiet", this.since, element("span", "", "now")),
    );
  }

  /** Add a value for each line. A null, or no value, leaves a gap. */
  add(values) {
    const at = performance.now() / 1000;
    this.#samples = [...this.#samples.filter((old) => at - old.at <= LONGEST), { at, values }];
    this.#draw();
  }

  #point(pointer) {
    this.#pointer = pointer;
    if (this.#samples.length) this.#draw();
  }

  #draw() {
    const samples = this.#samples;
    const now = samples.at(-1).at;
    const across = Math.max(now - samples[0].at, SHORTEST);
    const top = ceiling(Math.max(1, ...samples.flatMap(({ values }) => values)));
    const x = ({ at }) => 1 - (now - at) / across;
    const distance = (sample) => Math.abs(x(sample) - (this.#pointer ?? 1));
    const shown = samples.reduce((best, sample) => (distance(sample) < distance(best) ? sample : best));
    this.lines.forEach(({ figure, area, trace }, index) => {
      let runs = [[]];
      for (const sample of samples) {
        const value = sample.values[index] ?? null;
        if (value === null) runs.push([]);
        else runs.at(-1).push([x(sample), 1 - value / top]);
      }
      runs = runs.filter((run) => run.length);
      trace.setAttribute("d", runs.map((run) => `M${run[0]}L${run}`).join(""));
      area.setAttribute("d", runs.map((run) => `M${run[0][0]},1L${run}V1Z`).join(""));
      const value = shown.values[index] ?? null;
      figure.textContent = value === null ? "–" : this.format(value);
    });
    this.cursor.setAttribute("d", this.#pointer === null ? "" : `M${x(shown)} 0V1`);
    this.top.textContent = this.format(top);
    this.since.textContent = `${span(across)} ago`;
  }
}
