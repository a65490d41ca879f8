// Charts over the learning rate: where the runs end, and how soon they get there.
const isStable = (seeds) => seeds.every((row) => trials.stable[row]);

// Calls `drawPanel` with each panel's series. A series has the seeds at each of its rates.
function seriesPanels(section, drawPanel) {
  const axis = section.axisMenu("a line for each", LINE_AXES, mainAxis);
  const keys = section.seriesKeys(axis);
  section.facets(ratedRows, axesBesides(axis), 6, (rows, title) => {
    const series = byAxis(rows, axis).map((own) => ({
      label: seriesName(axis, codeOf(axis, own[0])),
      line: seriesLine(codeOf(axis, own[0])),
      rates: byRate(own),
    }));
    drawPanel(series, title, keys);
  });
}

// A series' line. It breaks at each rate whose height is null.
function rateTrace({ label, line, rates }, y, text) {
  const marker = { size: rates.length > 40 ? 4 : 7 };
  return {
    x: rates.map(([row]) => rate(row)),
    y,
    text,
    hoverinfo: "text",
    legendgroup: label,
    mode: "lines+markers",
    line,
    marker,
  };
}

// What "Where each rate ends" can show. `ofAll` measures mean something for an unstable run too.
const MEASURES = Object.fromEntries(
  [
    ["final loss", { name: "final_loss" }],
    ["final gap", { name: "gap", title: "gap (relative height above the floor)", lowest: 1e-16 }],
    ...HELD_OUT.map((name) => [heldOutName(name), { name, isLinear: name !== "validation_loss" }]),
    ["highest loss", { name: "peak_loss", ofAll: true }],
    ["spikes", { name: "spikes", ofAll: true, isLinear: true }],
  ]
    .filter(([, { name }]) => trials[name]?.some(Boolean))
    .map(([label, measure]) => [label, { label, title: label, ...measure }]),
);

function endsFigure(series, measure, keys, theme) {
  const valuesAt = (seeds) => seeds.map((row) => value(measure.name, row) ?? NaN).sort((a, b) => a - b);
  const rows = series.flatMap(({ rates }) => rates.flat());
  // A blow-up would flatten the rest of the chart.
  const ceiling =
    measure.name === "peak_loss"
      ? 1e6 * most(rows.map((row) => Math.abs(value("start_loss", row)))) || Infinity
      : Infinity;
  const isDrawn = (seeds) => (measure.ofAll || isStable(seeds)) && valuesAt(seeds).every((x) => x < ceiling);
  const drawn = series.flatMap(({ rates }) => rates.filter(isDrawn).flatMap(valuesAt));
  const isLog = !measure.isLinear && (measure.lowest || (least(drawn) >= 0 && most(drawn) > 10 * least(drawn)));
  // Zero has no place on a log axis.
  const floor = isLog ? (measure.lowest ?? least(drawn.filter(Boolean))) : -Infinity;
  const lines = series.map((one) => {
    const spreads = one.rates.map((seeds) => (isDrawn(seeds) ? valuesAt(seeds).map((x) => Math.max(x, floor)) : null));
    const y = spreads.map((values) => values && (values[(values.length - 1) >> 1] + values[values.length >> 1]) / 2);
    const text = one.rates.map((seeds, i) => {
      const values = valuesAt(seeds).map((x) => short(x, measure.name === "gap" ? 3 : 6));
      const range =
        spreads[i] && seeds.length > 1
          ? [`${literal(measure.label)} over the seeds: ${values[0]} to ${values.at(-1)}`]
          : [];
      return [...seedsLines(seeds), ...range].join("<br>");
    });
    const bars = {
      array: spreads.map((values, i) => values && values.at(-1) - y[i]),
      arrayminus: spreads.map((values, i) => values && y[i] - values[0]),
    };
    const trace = rateTrace(one, y, text);
    trace.marker.symbol = one.rates.map((seeds) => (isStable(seeds) ? "circle" : "x"));
    return {
      ...trace,
      error_y: { ...bars, thickness: 1, width: 2, visible: one.rates.some((seeds) => seeds.length > 1) },
    };
  });
  const crosses = series.map(({ label, line, rates }, index) => {
    const failed = rates.filter((seeds) => !isStable(seeds) && !isDrawn(seeds));
    const symbol = failed.map((seeds) => (seeds.some((row) => trials.stable[row]) ? "x-open" : "x"));
    const text = failed.map((seeds) => seedsLines(seeds).join("<br>"));
    return {
      x: failed.map(([row]) => rate(row)),
      y: failed.map(() => index),
      yaxis: "y2",
      text,
      hoverinfo: "text",
      legendgroup: label,
      mode: "markers",
      marker: { symbol, color: line.color, size: 7 },
    };
  });
  const strip = crosses.some(({ x }) => x.length) ? Math.min(0.25, 0.05 + 0.025 * series.length) : 0;
  const layout = {
    height: 330,
    xaxis: RATE_AXIS,
    yaxis: {
      type: isLog ? "log" : "linear",
      title: { text: wrapped(measure.title) },
      domain: [0, 1 - strip * 1.15],
      showticklabels: drawn.length > 0,
    },
  };
  if (!strip) return { traces: lines, layout, keys };
  layout.yaxis2 = {
    domain: [1 - strip, 1],
    range: [series.length, -1],
    tickvals: [(series.length - 1) / 2],
    ticktext: ["unstable"],
    showgrid: false,
    fixedrange: true,
  };
  layout.shapes = [
    {
      type: "rect",
      xref: "paper",
      yref: "paper",
      x0: 0,
      x1: 1,
      y0: 1 - strip,
      y1: 1,
      fillcolor: theme.grid,
      line: { width: 0 },
      layer: "below",
    },
  ];
  return { traces: [...lines, ...crosses], layout, keys };
}

if (ratedRows.length && Object.keys(MEASURES).length) {
  new Section("ends", (section) => {
    const measure = section.pick("show", MEASURES, data.has_floors ? "final gap" : "final loss");
    seriesPanels(section, (series, title, keys) =>
      plot(section.panels, title, (theme) => endsFigure(series, measure, keys, theme)),
    );
  });
}

// The columns of steps, loosest gap first. The last one's gap is the trial's own `tol`.
const LEVELS = [...Object.keys(data.levels), "steps_to_tol"];
const gapOf = (level, row) => data.levels[level] ?? ofGroup("tol", row);
const arrives = (seeds, level) => isStable(seeds) && seeds.every((row) => value(level, row) !== null);

function speedFigure(series, level, unit, keys) {
  const traces = series.map((one) => {
    const slowest = one.rates.map((seeds) =>
      arrives(seeds, level) ? seeds.reduce((a, b) => (value(level, b) > value(level, a) ? b : a)) : null,
    );
    const y = slowest.map((row) =>
      row === null || !unit.perStep(row) ? null : Math.max(value(level, row), 1) * unit.perStep(row),
    );
    const text = slowest.map((row) => {
      if (row === null) return "";
      const cost = unit.name === "steps" ? "" : `, ${short(value(level, row) * unit.perStep(row))} ${unit.name}`;
      return `${trialName(row)}<br>${whole(value(level, row))} steps${cost}`;
    });
    return rateTrace(one, y, text);
  });
  const shown = traces.flatMap(({ x, y }) => x.filter((_, i) => y[i])).map(Math.log10);
  const gaps = new Set(series.map(({ rates }) => gapOf(level, rates[0][0])));
  const best = ofGroup("floor_loss", series[0].rates[0][0]);
  const above = best === null ? "" : `<br>above the best loss, ${short(best)}`;
  const goal = gaps.size === 1 ? `a gap of ${short([...gaps][0])}${above}` : "convergence";
  return {
    traces,
    keys,
    layout: {
      xaxis: { ...RATE_AXIS, range: [least(shown) - 0.2, most(shown) + 0.2] },
      yaxis: { type: "log", ...unit.ticks, title: { text: `${unit.name} to ${goal}` } },
    },
  };
}

// Draws a section of what it costs to reach a gap, in one of `units`.
function speedSection(id, units) {
  const known = units.filter(({ perStep }) =>
    ratedRows.some((row) => perStep(row) && LEVELS.some((level) => arrives([row], level))),
  );
  if (!known.length) return;
  new Section(id, (section) => {
    const unit = section.pick("show", Object.fromEntries(known.map((one) => [one.name, one])));
    const named = Object.entries(data.levels).map(([level, gap]) => [`gap ${gap}`, [level]]);
    const offered = section.pick("target", {
      "the closest that was reached": LEVELS,
      ...Object.fromEntries(named),
      convergence: ["steps_to_tol"],
    });
    seriesPanels(section, (series, title, keys) => {
      const reaches = ({ rates }, level) => rates.some((seeds) => arrives(seeds, level) && unit.perStep(seeds[0]));
      const level = offered.findLast((candidate) => series.some((one) => reaches(one, candidate)));
      if (!level)
        return explain(
          section.panels,
          title,
          "No stable rate reached the target on every seed. “Where each rate ends” shows how far they got.",
        );
      const missing = series.filter((one) => !reaches(one, level)).map(({ label }) => label);
      const note = missing.length
        ? `Not reached by ${missing.slice(0, 8).join("; ")}${missing.length > 8 ? ` and ${missing.length - 8} more` : ""}.`
        : "";
      plot(section.panels, title, () => speedFigure(series, level, unit, keys), { note });
    });
  });
}

const STEPS = { name: "steps", perStep: () => 1 };
const PASSES = { name: "passes over the data", perStep: (row) => ofGroup("passes_per_step", row) };
speedSection("steps", data.groups.passes_per_step.some((passes) => passes && passes !== 1) ? [PASSES, STEPS] : [STEPS]);
speedSection("time", [
  { name: "seconds", ticks: { tickformat: "~s", ticksuffix: "s" }, perStep: (row) => ofGroup("seconds_per_step", row) },
]);
