"use strict";
// The trials' columns, and the menus and panels that every section is made of.
const data = JSON.parse(document.getElementById("data").textContent);
const trials = data.trials;
const allRows = trials.group.map((_, row) => row);
const AXES = Object.keys(data.axes);
// Okabe and Ito's colours, then Tol's: both are safe for colour-blind readers.
const SERIES = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000", "#999933", "#882255"];
const DASHES = ["solid", "dash", "dot"];

const rate = (row) => trials.lr.values[trials.lr.codes[row]];
const ofGroup = (name, row) => data.groups[name][trials.group[row]];
const unlog = (value) => (value === null ? null : 10 ** (value / 1000));
const short = (x) => {
  if (x === null) return "none";
  const rounded = Number(x.toPrecision(3));
  return x !== 0 && (Math.abs(x) < 1e-4 || Math.abs(x) >= 1e6) ? rounded.toExponential() : String(rounded);
};
// Plotly reads tags in its labels.
const literal = (text) => String(text).replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");
const codeOf = (axis, row) => (axis === "lr" ? trials.lr.codes[row] : data.axes[axis].codes[trials.group[row]]);
const labelsOf = (axis) => (axis === "lr" ? trials.lr.values.map(short) : data.axes[axis].values.map((v) => v || "none"));
const labels = Object.fromEntries([...AXES, "lr"].map((axis) => [axis, labelsOf(axis)]));
const labelOf = (axis, row) => labels[axis][codeOf(axis, row)];
const style = (index) => ({ color: SERIES[index % SERIES.length], dash: DASHES[Math.floor(index / SERIES.length) % 3] });

// The setting to compare by default: the optimizer, unless a number was swept more finely.
const mainAxis = AXES.filter((axis) => !["dataset", "iterations"].includes(axis)).reduce(
  (best, axis) => (labels.optimizer.length <= 3 && labels[axis].length > labels[best].length ? axis : best),
  "optimizer",
);

function groupBy(rows, keyOf) {
  const groups = new Map();
  for (const row of rows) {
    const key = keyOf(row);
    if (groups.has(key)) groups.get(key).push(row);
    else groups.set(key, [row]);
  }
  return [...groups.values()];
}

const byRate = (rows) => groupBy(rows, rate).sort((a, b) => rate(a[0]) - rate(b[0]));
const byAxis = (rows, axis) => groupBy(rows, (row) => codeOf(axis, row)).sort((a, b) => codeOf(axis, a[0]) - codeOf(axis, b[0]));

function add(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

function plot(parent, title, traces, layout) {
  const panel = add(parent, "div");
  add(panel, "h3", title);
  const holder = add(panel, "div");
  const axis = { automargin: true, zeroline: false, gridcolor: "#e9edf2", exponentformat: "power" };
  const whole = {
    height: 290,
    margin: { l: 10, r: 10, t: 10, b: 10 },
    font: { family: "system-ui, sans-serif", size: 12, color: "#1c2430" },
    showlegend: false,
    hovermode: "closest",
    ...layout,
    xaxis: { ...axis, ...layout.xaxis },
    yaxis: { ...axis, ...layout.yaxis },
  };
  // Drawn once all the panels are in place, when each has its final width.
  queueMicrotask(() => Plotly.newPlot(holder, traces, whole, { responsive: true, displayModeBar: false }));
}

class Section {
  constructor(id, draw) {
    this.element = document.getElementById(id);
    [this.controls, this.legend, this.panels] = ["controls", "legend", "panels"].map((name) => this.element.querySelector(`.${name}`));
    this.chosen = {};
    this.draw = draw;
    this.refresh();
  }

  refresh() {
    this.panels.querySelectorAll(".js-plotly-plot").forEach((chart) => Plotly.purge(chart));
    for (const part of [this.controls, this.legend, this.panels]) part.replaceChildren();
    this.element.hidden = this.draw(this) === false;
  }

  // Returns the index of the chosen option.
  menu(name, options, initial = 0) {
    const index = options.includes(this.chosen[name]) ? options.indexOf(this.chosen[name]) : initial;
    if (options.length > 1) {
      const select = add(add(this.controls, "label", name), "select");
      options.forEach((option) => add(select, "option", option));
      select.selectedIndex = index;
      select.onchange = () => {
        this.chosen[name] = options[select.selectedIndex];
        this.refresh();
      };
    }
    return index;
  }

  axisMenu(name, axes, initial) {
    const varying = axes.filter((axis) => labels[axis].length > 1 || axis === initial);
    return varying[this.menu(name, varying, Math.max(0, varying.indexOf(initial)))];
  }

  key(text, colour, symbol = "") {
    const entry = add(this.legend, "span");
    add(entry, "i", symbol).style[symbol ? "color" : "background"] = colour;
    entry.append(text);
  }

  seriesKeys(axis) {
    if (labels[axis].length > 30) return;
    labels[axis].forEach((label, index) => {
      const { color, dash } = style(index);
      this.key(label, color, { solid: "━", dash: "╍", dot: "┅" }[dash]);
    });
  }

  // A panel for each combination of the settings that the chart itself does not show.
  facets(rows, axes, most, drawPanel) {
    const varying = axes.filter((axis) => labels[axis].length > 1);
    for (const axis of varying) {
      const code = this.menu(axis, ["all", ...labels[axis]]) - 1;
      if (code >= 0) rows = rows.filter((row) => codeOf(axis, row) === code);
    }
    const facets = groupBy(rows, (row) => varying.map((axis) => codeOf(axis, row)).join());
    for (const facet of facets.slice(0, most)) {
      const named = axes.filter((axis) => axis === "dataset" || axis === "optimizer" || varying.includes(axis));
      const words = named.map((axis) => (["dataset", "optimizer"].includes(axis) ? "" : `${axis}=`) + labelOf(axis, facet[0]));
      drawPanel(facet, words.join(", "));
    }
    if (facets.length > most) add(this.panels, "p", `${most} of ${facets.length} panels. The menus choose others.`, "note");
    if (!facets.length) add(this.panels, "p", "No trial has these settings.", "note");
  }
}

function describe(row) {
  const lines = [`lr ${short(rate(row))}: ${data.outcomes[trials.outcome[row]]}`];
  const steps = { steps_to_tol: "within tol from", relapse_step: "relapses at", non_finite_step: "overflows at", nan_step: "NaN at" };
  for (const [name, text] of Object.entries(steps)) {
    if (trials[name][row] !== null) lines.push(`${text} step ${trials[name][row].toLocaleString("en")}`);
  }
  if (trials.gap[row] !== null) lines.push(`final gap ${trials.gap[row] < -300000 ? 0 : short(unlog(trials.gap[row]))}`);
  return lines.join("<br>");
}
