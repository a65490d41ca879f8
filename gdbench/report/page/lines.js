// Charts with a line for each series: speed, seeds, loss curves and the performance profile.
const LEVELS = { "steps_to_1e-1": 1e-1, "steps_to_1e-2": 1e-2, "steps_to_1e-3": 1e-3, "steps_to_1e-4": 1e-4, steps_to_tol: null };
const levelOf = (name, row) => LEVELS[name] ?? data.tol[trials.group[row]];
const RATE_AXIS = { type: "log", title: { text: "learning rate" } };
const stableRows = allRows.filter((row) => trials.stable[row]);

function seriesPanels(section, rows, drawPanel) {
  const axis = section.axisMenu("lines", AXES, mainAxis);
  section.seriesKeys(axis);
  section.facets(rows, AXES.filter((other) => other !== axis), 4, (facet, title) => {
    const series = byAxis(facet, axis).map((line) => ({
      name: literal(labelOf(axis, line[0])),
      line: { ...style(codeOf(axis, line[0])), width: 2 },
      rates: byRate(line),
    }));
    drawPanel(series, title, facet);
  });
}

function speedSection(id, rows, measures) {
  new Section(id, (section) => {
    if (!rows.length) return false;
    const measure = Object.keys(measures)[section.menu("measure", Object.keys(measures))];
    const names = Object.keys(LEVELS);
    const picked = section.menu("gap", ["tightest reached", "0.1", "0.01", "0.001", "0.0001", "tol"]);
    seriesPanels(section, allRows, (series, title, facet) => {
      const reached = names.filter((name) => levelOf(name, facet[0]) >= levelOf("steps_to_tol", facet[0]) && facet.some((row) => trials.stable[row] && trials[name][row] !== null));
      const name = picked ? names[picked - 1] : reached.at(-1);
      const cost = (row) => {
        if (!trials.stable[row]) return NaN;
        if (!name) return unlog(trials.gap[row]) ?? NaN;
        return trials[name][row] === null ? NaN : Math.max(trials[name][row], 1) * measures[measure](row);
      };
      const traces = series.map(({ name: label, line, rates }) => ({
        x: rates.map((seeds) => rate(seeds[0])),
        y: rates.map((seeds) => Math.max(...seeds.map(cost)) || null),
        hovertemplate: "lr %{x:.3g}: %{y:.3g}",
        name: label,
        line,
        mode: "lines+markers",
        marker: { size: rates.length > 40 ? 3 : 7 },
      }));
      const shown = traces.flatMap(({ x, y }) => x.filter((_, i) => y[i])).map(Math.log10);
      const range = shown.length ? [shown.reduce((a, b) => Math.min(a, b)) - 0.2, shown.reduce((a, b) => Math.max(a, b)) + 0.2] : undefined;
      const text = name ? `${measure} to gap ${short(levelOf(name, facet[0]))}` : "final gap (none reached 0.1)";
      plot(section.panels, title, traces, { xaxis: { ...RATE_AXIS, range }, yaxis: { type: "log", title: { text } } });
    });
  });
}

const passesOf = (row) => unlog(data.passes[trials.group[row]]);
const usesBatches = data.passes.some((passes) => passes !== 0 && passes !== null);
speedSection("steps", stableRows, usesBatches ? { passes: passesOf, steps: () => 1 } : { steps: () => 1 });
const arrivals = stableRows.filter((row) => trials["steps_to_1e-1"][row] !== null);
speedSection("time", arrivals, { seconds: (row) => unlog(trials.step_time[row]) });

new Section("seeds", (section) => {
  const repeated = groupBy(allRows, (row) => `${trials.group[row]} ${trials.lr.codes[row]}`).filter((seeds) => seeds.length > 1);
  if (!repeated.length) return false;
  seriesPanels(section, repeated.flat(), (series, title) => {
    const traces = series.map(({ name, line, rates }) => {
      const points = rates
        .map((seeds) => ({ seeds, gaps: seeds.filter((row) => trials.stable[row] && trials.gap[row] !== null).map((row) => Math.max(unlog(trials.gap[row]), 1e-16)).sort((a, b) => a - b) }))
        .filter(({ gaps }) => gaps.length);
      const y = points.map(({ gaps }) => gaps[gaps.length >> 1]);
      return {
        x: points.map(({ seeds }) => rate(seeds[0])),
        y,
        error_y: { array: points.map(({ gaps }, i) => gaps.at(-1) - y[i]), arrayminus: points.map(({ gaps }, i) => y[i] - gaps[0]), thickness: 1, width: 2 },
        text: points.map(({ seeds, gaps }) => `${name}, lr ${short(rate(seeds[0]))}<br>stable on ${gaps.length} of ${seeds.length} seeds<br>gap ${short(gaps[0])} to ${short(gaps.at(-1))}`),
        hoverinfo: "text",
        mode: "lines+markers",
        marker: { symbol: points.map(({ seeds, gaps }) => (gaps.length < seeds.length ? "circle-open" : "circle")), size: 7 },
        line,
      };
    });
    plot(section.panels, title, traces, { xaxis: RATE_AXIS, yaxis: { type: "log", title: { text: "final gap" } } });
  });
});

const VIRIDIS = ["#440154", "#482475", "#414487", "#355f8d", "#2a788e", "#21918c", "#22a884", "#44bf70", "#7ad151", "#bddf26", "#e8d51c"];

function curveTraces(curves, heights, ceiling) {
  return curves.flatMap(({ row, steps }, index) => {
    const color = VIRIDIS[Math.round((index / Math.max(1, curves.length - 1)) * (VIRIDIS.length - 1))];
    const events = [trials.non_finite_step[row], trials.nan_step[row]].filter((step) => step !== null);
    const common = { text: describe(row), hoverinfo: "text" };
    const line = { color, width: rate(row) === ofGroup("recommended_lr", row) ? 4 : 1.5 };
    const x = steps.map((step) => step || 0.7);
    const y = heights[index].map((height) => height && Math.min(height, ceiling * 1e30));
    const marks = { ...common, x: events, y: events.map(() => ceiling), mode: "markers", marker: { symbol: "x", size: 8, color } };
    return [{ ...common, x, y, line, mode: "lines" }, marks];
  });
}

new Section("curves", (section) => {
  const byRow = new Map(data.curves.map((curve) => [curve.row, curve]));
  if (!byRow.size) return false;
  const canBeLogged = data.curves.every((curve) => curve.floor >= 0);
  const whole = section.menu("show", ["loss above its floor", ...(canBeLogged ? ["loss"] : [])]) === 1;
  section.facets([...byRow.keys()], AXES, 6, (rows, title) => {
    const curves = rows.map((row) => byRow.get(row));
    const start = Math.max(...curves.map((curve) => unlog(curve.excess[0]) + Math.abs(curve.floor))) || 1;
    const heights = curves.map(({ excess, floor }) => excess.map((value) => (value === null ? null : Math.max(unlog(value) + (whole ? floor : 0), start * 1e-16))));
    const known = heights.flat().filter(Boolean);
    const broke = rows.some((row) => trials.non_finite_step[row] !== null);
    const ceiling = broke ? start * 1e4 : Math.min(start * 1e4, Math.max(...known));
    plot(section.panels, title, curveTraces(curves, heights, ceiling), {
      xaxis: { type: "log", dtick: 1, title: { text: "step" } },
      yaxis: { type: "log", range: [Math.log10(Math.min(...known)) - 0.3, Math.log10(ceiling) + 0.6], title: { text: whole ? "loss" : "loss − floor" } },
    });
  });
});

new Section("profile", (section) => {
  const { problems, ratios } = data.profile;
  const every = Object.values(ratios).flat();
  if (Object.keys(ratios).length < 2 || !every.length) return false;
  const end = 2 * Math.max(2, ...every);
  section.seriesKeys("optimizer");
  const traces = Object.entries(ratios).map(([name, own]) => ({
    x: [1, ...own, end],
    y: [0, ...own.map((_, i) => (i + 1) / problems), own.length / problems],
    name: literal(name),
    hovertemplate: "%{y:.0%} within %{x:.3g}×",
    mode: "lines",
    line: { ...style(labels.optimizer.indexOf(name)), shape: "hv", width: 2 },
  }));
  plot(section.panels, `${problems} problem${problems > 1 ? "s" : ""}`, traces, {
    xaxis: { type: "log", title: { text: "factor of the best optimizer's cost" } },
    yaxis: { range: [-0.03, 1.03], tickformat: ".0%", title: { text: "problems solved" } },
  });
});
