// Panels: a title, a chart in the system's theme, and a button that saves it as SVG.
const VIRIDIS = [
  "#440154",
  "#482475",
  "#414487",
  "#355f8d",
  "#2a788e",
  "#21918c",
  "#22a884",
  "#44bf70",
  "#7ad151",
  "#bddf26",
  "#fde725",
];
const LIGHT = {
  ink: "#1c2430",
  muted: "#566070",
  grid: "#e9edf2",
  paper: "#ffffff",
  shade: "#d5dbe3",
  ramp: VIRIDIS.slice(0, 10),
};
const DARK = {
  ink: "#e4e8ee",
  muted: "#a3adbb",
  grid: "#2b323c",
  paper: "#14181e",
  shade: "#3b4450",
  ramp: VIRIDIS.slice(2),
};
const darkness = matchMedia("(prefers-color-scheme: dark)");
const screenTheme = () => (darkness.matches ? DARK : LIGHT);
// Under a finger, a swipe must scroll the page and not zoom the chart.
const isTouch = matchMedia("(any-pointer: coarse)").matches;

// Okabe and Ito's colours, then Tol's: safe for colour-blind readers, on white and on black.
const SERIES = ["#0b7fc2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#888888", "#999933", "#aa4499"];
const CSS_DASHES = { solid: "solid", dash: "dashed", dot: "dotted" };
const seriesLine = (index) => ({
  color: SERIES[index % SERIES.length],
  dash: Object.keys(CSS_DASHES)[Math.floor(index / SERIES.length) % 3],
  width: 2,
});
// A key is an entry of a legend. That of a line hides and shows the traces whose `legendgroup` is its label.
const lineKey = (label, line) => ({ label, line });
const RATE_AXIS = { type: "log", title: { text: "learning rate" } };

function add(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

// Fills a legend. Its keys act on all the charts in the legend's parent.
function showKeys(legend, keys) {
  for (const { label, line, color, glyph } of keys) {
    const entry = add(legend, line ? "button" : "span");
    const sample = add(entry, "i", glyph);
    entry.append(label);
    if (color) sample.style.background = color;
    if (!line) continue;
    sample.style.borderTop = `3px ${CSS_DASHES[line.dash]} ${line.color}`;
    entry.setAttribute("aria-pressed", true);
    entry.onclick = () => {
      const visible = entry.getAttribute("aria-pressed") !== "true";
      entry.setAttribute("aria-pressed", visible);
      for (const chart of legend.parentElement.querySelectorAll(".js-plotly-plot")) {
        const own = chart.data.flatMap((trace, index) => (trace.legendgroup === label ? [index] : []));
        if (own.length) Plotly.restyle(chart, { visible }, own);
      }
    };
  }
}

// On a log axis of a few decades Plotly would label every digit, and the labels would collide.
function logTicks(axis, values) {
  const decades = axis.range ?? values.filter((x) => x > 0).map(Math.log10);
  const span = most(decades) - least(decades);
  const isFew = axis.type === "log" && (span === 0 || (span > 0.6 && span < 5));
  return isFew ? { dtick: span < 2.5 ? "D2" : 1 } : {};
}

function styled({ traces, layout }, theme) {
  const usual = { automargin: true, zeroline: false, gridcolor: theme.grid, tickformat: "~g", fixedrange: isTouch };
  const valuesOn = (letter) => traces.flatMap((trace) => (trace.yaxis && letter === "y" ? [] : trace[letter]));
  const axis = (own, letter) => ({
    ...usual,
    ...logTicks(own, valuesOn(letter)),
    ...own,
    title: { standoff: 8, ...own.title },
  });
  return {
    height: 300,
    margin: { l: 10, r: 10, t: 10, b: 48 },
    font: { family: "Helvetica, Arial, sans-serif", size: 12, color: theme.ink },
    paper_bgcolor: theme.paper,
    plot_bgcolor: theme.paper,
    hoverlabel: { align: "left", bgcolor: theme.paper, bordercolor: theme.muted, font: { color: theme.ink, size: 12 } },
    showlegend: false,
    hovermode: "closest",
    dragmode: isTouch ? false : "zoom",
    ...layout,
    xaxis: axis(layout.xaxis, "x"),
    yaxis: axis(layout.yaxis, "y"),
    ...(layout.yaxis2 && { yaxis2: axis(layout.yaxis2, "y") }),
  };
}

// Plotly saves a heatmap as pixels, and bars as vectors. Neighbours of one colour make one bar.
function asBars({ x, z, colorscale, zmin, zmax, ygap }) {
  const bars = z
    .flatMap((line, y) => {
      const starts = [...line.keys()].filter((i) => line[i] !== line[i - 1]);
      return starts.map((start, i) => ({
        y,
        shade: line[start],
        left: x[start],
        right: x[starts[i + 1] ?? line.length],
      }));
    })
    .filter(({ shade }) => shade !== null);
  const marker = { color: bars.map(({ shade }) => shade), colorscale, cmin: zmin, cmax: zmax, line: { width: 0 } };
  return {
    type: "bar",
    orientation: "h",
    width: ygap ? 0.9 : 1,
    marker,
    y: bars.map(({ y }) => y),
    base: bars.map(({ left }) => left),
    x: bars.map(({ left, right }) => right - left),
  };
}

// The chart as it stands, for print: on white, with its title and its legend.
async function saveSvg(chart, title, figure) {
  const { traces, layout, keys = [] } = figure(LIGHT);
  const shown = traces
    .filter((_, index) => chart.data[index].visible !== false)
    .map((trace) => (trace.type === "heatmap" ? asBars(trace) : trace));
  const legend = keys
    .filter(
      ({ label, line }) =>
        !line || shown.some((trace) => trace.legendgroup === label && trace.y.some((y) => y !== null)),
    )
    .map(({ label, line, color, marker = { symbol: "square", size: 12, color } }) => ({
      x: [null],
      y: [null],
      name: wrapped(label, 32),
      showlegend: true,
      ...(line ? { mode: "lines", line } : { mode: "markers", marker }),
    }));
  const page = styled({ traces, layout }, LIGHT);
  for (const axis of ["xaxis", "yaxis"]) page[axis].range = chart.layout[axis].range;
  const heading = { text: wrapped(title, 80), font: { size: 14 } };
  const top = 24 + 18 * linesOf(title, 80).length;
  const image = await Plotly.toImage(
    {
      data: [...shown.map((trace) => ({ ...trace, showlegend: false })), ...legend],
      layout: { ...page, title: heading, margin: { l: 80, r: 20, b: 56, t: top }, showlegend: true },
    },
    { format: "svg", width: 760, height: top + Math.max(page.height, 70 + 21 * legend.length) },
  );
  const name = `${chart.closest("section").id} ${title}`.replace(/[^\p{L}\p{N}=.]+/gu, "-").slice(0, 100);
  Object.assign(document.createElement("a"), { href: image, download: `${name}.svg` }).click();
}

// Adds a panel. `figure` takes a theme, and gives the chart's traces, layout and keys.
function plot(parent, title, figure, { ownLegend = false, note = "" } = {}) {
  const { traces, layout, keys = [] } = figure(screenTheme());
  const panel = add(parent, "figure");
  const caption = add(panel, "figcaption");
  add(caption, "h3", title);
  const button = add(caption, "button", "Save SVG", "save");
  if (ownLegend) showKeys(add(panel, "div", "", "legend"), keys);
  const chart = add(panel, "div");
  const page = styled({ traces, layout }, screenTheme());
  chart.style.height = `${page.height}px`;
  if (note) add(panel, "p", note, "note");
  button.onclick = () => saveSvg(chart, title, figure);
  // Drawn once all the panels are in place, when each has its final width.
  queueMicrotask(() => Plotly.newPlot(chart, traces, page, { responsive: true, displayModeBar: false }));
}

// Adds a panel that says why it has no chart.
function explain(parent, title, text) {
  const panel = add(parent, "figure");
  add(add(panel, "figcaption"), "h3", title);
  add(panel, "p", text, "note");
}

function clearPanels(parent) {
  parent.querySelectorAll(".js-plotly-plot").forEach((chart) => Plotly.purge(chart));
  parent.replaceChildren();
}
