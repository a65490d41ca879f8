// Charts over the steps: the loss, and the gradient's norm.
const curveSteps = data.curves.steps.map(numbersIn);
const curves = new Map(
  data.curves.trials.map(({ row, steps, loss, excess, gradient_norm }) => [
    row,
    {
      steps: curveSteps[steps],
      loss: numbersIn(loss),
      excess: numbersIn(excess),
      gradient_norm: numbersIn(gradient_norm),
    },
  ]),
);
// `heights` is the list that is drawn, and `told` the one that a tooltip gives.
const LOSS = { heights: "loss", told: "loss", name: "loss", title: "loss" };
const EXCESS = { ...LOSS, heights: "excess", title: "loss − floor" };
const GRADIENT = { heights: "gradient_norm", told: "gradient_norm", name: "gradient norm", title: "gradient norm" };
const bestRate = (row) => ofGroup("recommended_lr", row) ?? ofGroup("fastest_lr", row);

// The part of the y axis to show: all of the stable runs, and the start of a blow-up.
function frame(rows, measure) {
  const heightsOf = (some) => some.flatMap((row) => curves.get(row)[measure.heights]).filter(Number.isFinite);
  const starts = rows.map((row) => curves.get(row)[measure.heights][0]).filter(Number.isFinite);
  const [every, calm] = [heightsOf(rows), [...starts, ...heightsOf(rows.filter((row) => trials.stable[row]))]];
  if (measure !== EXCESS && least(every) < 0) {
    const room = most(calm) - least(calm) || Math.abs(calm[0]) || 1;
    return { isLog: false, low: least(calm) - room / 20, high: most(calm) + room / 2 };
  }
  const top = most(calm) > 0 ? most(calm) : Math.max(most(every), 1);
  const breaks = rows.some((row) => value("non_finite_step", row) !== null);
  const low = Math.min(top, Math.max(least(every.filter((height) => height > 0)), top * 1e-16));
  const high = breaks ? top * 30 : Math.max(top, Math.min(top * 30, most(every)));
  const margin = Math.max(1.05, (high / low) ** 0.04);
  return { isLog: true, low: low / margin, high: high * margin };
}

function curveTraces({ row, label, line }, measure, { isLog, low, high }, logSteps) {
  const curve = curves.get(row);
  const heading = `${trialName(row)}<br><b>${verdictText(row)}</b>`;
  const top = isLog ? high * 1e30 : high + 1e3 * (high - low);
  const place = (step) => (logSteps ? step || 0.7 : step);
  const path = {
    x: curve.steps.map(place),
    y: curve[measure.heights].map((height) =>
      Number.isFinite(height) ? Math.min(isLog ? Math.max(height, low * 1e-30) : height, top) : null,
    ),
    text: curve.steps.map(
      (step, i) => `${heading}<br>step ${whole(step)}: ${measure.name} ${short(curve[measure.told][i], 6)}`,
    ),
    mode: "lines",
    line,
  };
  const broke = value("non_finite_step", row) ?? value("nan_step", row);
  const near = isLog ? high / (high / low) ** 0.03 : high - 0.03 * (high - low);
  const cross = {
    x: [place(broke)],
    y: [near],
    text: [trialLines(row).join("<br>")],
    mode: "markers",
    marker: { symbol: "x", size: 8, color: line.color },
  };
  return [path, ...(broke === null ? [] : [cross])].map((trace) => ({
    ...trace,
    hoverinfo: "text",
    legendgroup: label,
  }));
}

// `shown` has each curve's row, label and line.
function curvesFigure(shown, measure, logSteps) {
  const view = frame(
    shown.map(({ row }) => row),
    measure,
  );
  const range = [view.low, view.high].map((end) => (view.isLog ? Math.log10(end) : end));
  const last = most(shown.map(({ row }) => curves.get(row).steps.at(-1)));
  return {
    traces: shown.flatMap((one) => curveTraces(one, measure, view, logSteps)),
    keys: shown.map(({ label, line }) => lineKey(label, line)),
    layout: {
      xaxis: { ...(logSteps && { type: "log", dtick: last >= 30 ? 1 : "D2" }), title: { text: "step" } },
      yaxis: { type: view.isLog ? "log" : "linear", range, title: { text: measure.title } },
    },
  };
}

function eachRate(rows, theme) {
  const names = toldApart(rows.map(rate));
  return rows.map((row, index) => {
    const isRecommended = rate(row) !== null && rate(row) === ofGroup("recommended_lr", row);
    const color = theme.ramp[Math.round((index / Math.max(1, rows.length - 1)) * (theme.ramp.length - 1))];
    const name = rate(row) === null ? decoded("run_name", row) : `lr ${names[index]}`;
    return {
      row,
      label: name + (isRecommended ? " ☆" : ""),
      line: { color, width: isRecommended ? 4 : 1.8, dash: trials.stable[row] ? "solid" : "dot" },
    };
  });
}

// For each value of an axis, the curve at its best rate; at its lowest, where none is any good.
function eachValue(rows, axis) {
  return byAxis(rows, axis).map((own) => {
    const row = own.find((candidate) => rate(candidate) === bestRate(candidate)) ?? own[0];
    const label = seriesName(axis, codeOf(axis, row)) + (rate(row) === null ? "" : `, lr ${short(rate(row))}`);
    return { row, label, line: seriesLine(codeOf(axis, row)) };
  });
}

function curvesSection(id, measures) {
  const [{ told }] = Object.values(measures);
  const rows = [...curves.keys()].filter((row) => curves.get(row)[told].some(Number.isFinite));
  if (!rows.length) return;
  new Section(id, (section) => {
    const chosen = section.pick("show", measures);
    const overlays = LINE_AXES.filter((axis) => labels[axis].length > 1).map((axis) => [
      `${axis}, at its best rate`,
      axis,
    ]);
    const axis = section.pick("a line for each", { rate: "lr", ...Object.fromEntries(overlays) });
    const logSteps = section.pick("steps", { logarithmic: true, linear: false });
    section.facets(rows, axesBesides(axis), 6, (own, title) => {
      const measure = own.every((row) => curves.get(row)[chosen.heights].length) ? chosen : LOSS;
      const figure = (theme) =>
        curvesFigure(axis === "lr" ? eachRate(own, theme) : eachValue(own, axis), measure, logSteps);
      plot(section.panels, title, figure, { ownLegend: true });
    });
  });
}

curvesSection("curves", { loss: LOSS, ...(data.has_floors && { "loss above its floor": EXCESS }) });
curvesSection("gradients", { "gradient norm": GRADIENT });
