// The charts that come with an answer, and the performance profile.
function evidenceFigure(chart, theme) {
  const isBars = chart.kind === "bars";
  const keys = chart.series.map(({ name, dashed }, index) =>
    lineKey(name, { ...seriesLine(index), ...(dashed && { dash: "dash" }) }),
  );
  const isNamed = chart.series.some(({ x }) => typeof x[0] === "string");
  const traces = chart.series.map(({ name, x, y }, index) => ({
    x: isNamed ? x.map(literal) : x,
    y,
    hovertext: x.map(
      (at, i) => `${wrapped(name)}<br>${wrapped(`${chart.x_title} ${isNamed ? at : short(at, 7)}`)}: ${short(y[i], 4)}`,
    ),
    hoverinfo: "text",
    legendgroup: name,
    ...(isBars
      ? { type: "bar", marker: { color: keys[index].line.color } }
      : { mode: x.length > 30 ? "lines" : "lines+markers", line: keys[index].line }),
  }));
  const marks = Object.entries(chart.marks);
  const every = chart.series.flatMap(({ x }) => x);
  const middle = isNamed ? new Set(every).size / 2 : (least(every) + most(every)) / 2;
  const layout = {
    // Long names stand upright under the axis.
    height: 300 + (isNamed ? 6 * Math.min(60, most(every.map((name) => name.length))) : 0),
    xaxis: { type: isNamed ? "category" : "linear", tickformat: "", title: { text: wrapped(chart.x_title) } },
    yaxis: { type: chart.log_y ? "log" : "linear", title: { text: wrapped(chart.y_title) } },
    shapes: marks.map(([, x]) => ({
      type: "line",
      x0: x,
      x1: x,
      yref: "paper",
      y0: 0,
      y1: 1,
      line: { color: theme.muted, width: 1, dash: "dot" },
    })),
    annotations: marks.map(([name, x], index) => ({
      text: wrapped(name, 24),
      x,
      yref: "paper",
      y: 1 - 0.09 * index,
      yanchor: "top",
      xanchor: x > middle ? "right" : "left",
      showarrow: false,
    })),
  };
  // A bar of 0 has no place on a log axis, and would look like one that was not measured.
  const zeros = isBars && chart.log_y ? traces.flatMap(({ x, y }) => x.filter((_, i) => y[i] === 0)) : [];
  const placeOf = (x) => (isNamed ? [...new Set(every)].map(literal).indexOf(x) : x);
  layout.annotations.push(...zeros.map((x) => ({ text: "0", x: placeOf(x), yref: "paper", y: 0, showarrow: false })));
  return { traces, layout, keys };
}

document.querySelectorAll("details.answer").forEach((answer, index) => {
  const panels = answer.querySelector(".panels");
  // A closed answer has no width to draw in.
  const draw = () => {
    clearPanels(panels);
    for (const chart of answer.open ? data.evidence[index] : [])
      plot(panels, chart.title, (theme) => evidenceFigure(chart, theme), { ownLegend: chart.series.length > 1 });
  };
  answer.addEventListener("toggle", draw);
  darkness.addEventListener("change", draw);
  draw();
});

function profileFigure({ problems, ratios }, keys) {
  const end = 2 * Math.max(2, most(Object.values(ratios).flat()));
  const traces = Object.entries(ratios).map(([name, own]) => {
    const x = [1, ...own, end];
    const solved = x.map((factor) => own.filter((ratio) => ratio <= factor).length);
    return {
      x,
      y: solved.map((count) => count / problems),
      text: x.map(
        (factor, i) => `${wrapped(name)}<br>${solved[i]} of ${problems} within ${short(factor)} times the best cost`,
      ),
      hoverinfo: "text",
      legendgroup: name,
      mode: "lines",
      line: { ...seriesLine(labels.optimizer.indexOf(name)), shape: "hv" },
    };
  });
  const layout = {
    xaxis: { type: "log", title: { text: "times the best optimizer's cost" } },
    yaxis: { range: [-0.03, 1.03], tickformat: ".0%", title: { text: "problems solved" } },
  };
  return { traces, layout, keys };
}

if (Object.keys(data.profile.ratios).length > 1 && Object.values(data.profile.ratios).flat().length) {
  new Section("profile", (section) => {
    const keys = section.seriesKeys("optimizer");
    plot(section.panels, `${data.profile.problems} problem${data.profile.problems > 1 ? "s" : ""}`, () =>
      profileFigure(data.profile, keys),
    );
  });
}
